package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// One self-signed certificate is the authority and serves the API server and
// the kubelets, and its key signs service account tokens.
const (
	certificateFile = "cluster.crt"
	keyFile         = "cluster.key"
	tokensFile      = "tokens.csv"
	kubeconfigFile  = "kubeconfig"

	admin = "admin"
)

// kubeconfig is for use inside the cluster's network.
func (r *rig) kubeconfig(user string) string { return r.path(user + ".kubeconfig") }

// writeCredentials also writes the kubeconfig for use outside, through door.
func (r *rig) writeCredentials(door string) error {
	certificate, key, err := selfSign()
	if err != nil {
		return err
	}
	write := func(path, server, token string) error {
		return clientcmd.WriteToFile(api.Config{
			Clusters:       map[string]*api.Cluster{"lab": {Server: "https://" + server, CertificateAuthorityData: certificate}},
			AuthInfos:      map[string]*api.AuthInfo{"lab": {Token: token}},
			Contexts:       map[string]*api.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
			CurrentContext: "lab",
		}, path)
	}
	token := rand.Text()
	tokens := fmt.Sprintf("%s,%s,%[2]s,system:masters\n", token, admin)
	err = errors.Join(write(r.kubeconfig(admin), apiAddress, token), write(r.path(kubeconfigFile), door, token))
	for name := range r.nodes {
		token := rand.Text()
		tokens += fmt.Sprintf("%s,system:node:%s,%[2]s,system:nodes\n", token, name)
		err = errors.Join(err, write(r.kubeconfig(name), apiAddress, token))
	}
	return errors.Join(err,
		os.WriteFile(r.path(tokensFile), []byte(tokens), 0o600),
		os.WriteFile(r.path(certificateFile), certificate, 0o600),
		os.WriteFile(r.path(keyFile), key, 0o600))
}

func selfSign() (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "cleanslate lab"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses:           []net.IP{net.ParseIP("127.0.0.1"), net.ParseIP(controlPlaneAddress), net.ParseIP(serviceAddress)},
	}
	if certificate, err = x509.CreateCertificate(rand.Reader, template, template, &private.PublicKey, private); err != nil {
		return nil, nil, err
	}
	if key, err = x509.MarshalECPrivateKey(private); err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}), nil
}
