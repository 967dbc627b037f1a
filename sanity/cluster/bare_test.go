//go:build cluster

package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// bare is etcd and an API server on loopback, with no node and no controller. The
// local driver runs beside it under the chart's RBAC. It needs no guest.
type bare struct {
	*rig.Driver
	t                         *testing.T
	dir, port, etcd, metrics  string
	driverToken, auditorToken string
	apiServer                 rig.Process
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func newBare(t *testing.T) *bare {
	testenv.NeedRoot(t)
	testenv.NeedTools(t, "etcd", "kube-apiserver", "kubectl", "helm", "openssl", "unshare")
	b := &bare{t: t, dir: t.TempDir(), port: freePort(t), etcd: "http://127.0.0.1:" + freePort(t), metrics: "127.0.0.1:" + freePort(t), driverToken: rand.Text(), auditorToken: rand.Text()}
	adminToken := rand.Text()
	b.write("tokens.csv", fmt.Sprintf("%s,admin,1,system:masters\n%s,system:serviceaccount:cleanslate:cleanslate-local,2\n%s,auditor,3\n", adminToken, b.driverToken, b.auditorToken))
	b.write("token", b.driverToken)
	for user, token := range map[string]string{"admin": adminToken, "auditor": b.auditorToken} {
		b.write(user, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}], users: [{name: c, user: {token: %s}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:%s", certificate-authority: %s}}]}`, token, b.port, b.path("ca.crt")))
	}
	testenv.Run(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bare", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", b.path("key"), "-out", b.path("ca.crt"))
	b.daemon("etcd", "--data-dir="+b.path("etcd"), "--unsafe-no-fsync", "--listen-client-urls="+b.etcd, "--advertise-client-urls="+b.etcd, "--listen-peer-urls=http://127.0.0.1:"+freePort(t))
	b.apiServer = b.daemon("kube-apiserver", "--etcd-servers="+b.etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+b.port, "--endpoint-reconciler-type=none",
		"--tls-cert-file="+b.path("ca.crt"), "--tls-private-key-file="+b.path("key"), "--token-auth-file="+b.path("tokens.csv"), "--authorization-mode=RBAC", "--allow-privileged",
		"--disable-admission-plugins=ServiceAccount,ResourceQuota", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=bare", "--service-account-key-file="+b.path("key"), "--service-account-signing-key-file="+b.path("key"))
	rig.Eventually(t, "the API server is ready", func() bool { return b.as("admin", "", "kubectl", "get", "--raw=/readyz").Code == 0 })
	b.Driver = rig.New(t, rig.Options{
		Args:   []string{"--role=local", "--namespace=" + driverNamespace, "--http-endpoint=" + b.metrics},
		Launch: func(argv []string, log io.Writer) (rig.Process, error) { return rig.Exec(b.asInPod(argv...), log) },
	})
	return b
}

func (b *bare) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bare) write(name, text string) string {
	rig.Check(b.t, os.WriteFile(b.path(name), []byte(text), 0o600))
	return b.path(name)
}

func (b *bare) daemon(argv ...string) rig.Process {
	log, err := os.Create(b.path(argv[0] + ".log"))
	rig.Check(b.t, err)
	defer log.Close()
	process, err := rig.Exec(argv, log)
	rig.Check(b.t, err)
	b.t.Cleanup(func() { _ = process.Signal(os.Kill); _ = process.Wait() })
	return process
}

// asInPod gives a program the service account's files, in a mount namespace of its own.
func (b *bare) asInPod(argv ...string) []string {
	const script = `mount -t tmpfs none /var/run; d=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $d; cp "$0/token" "$0/ca.crt" $d; exec "$@"`
	return append([]string{"env", "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=" + b.port, "unshare", "--mount", "--propagation=private", "sh", "-ec", script, b.dir}, argv...)
}

func (b *bare) as(user, input, program string, args ...string) rig.Result {
	b.t.Helper()
	return rig.RunProgram(b.t, "env", input, append([]string{"HOME=" + b.dir, "KUBECONFIG=" + b.path(user), program}, args...)...)
}

// want runs a program as a user, and returns its standard output.
func (b *bare) want(code int, words []string, user, program string, args ...string) string {
	b.t.Helper()
	r := b.as(user, "", program, args...)
	if r.Code != code || !containsAll(r.Stdout+r.Stderr, words...) {
		b.t.Fatalf("%s %q as %s: want exit code %d and %q, got %d:\n%s%s", filepath.Base(program), args, user, code, words, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

func (b *bare) kubectl(args ...string) string {
	b.t.Helper()
	return b.want(0, nil, "admin", "kubectl", args...)
}

func (b *bare) apply(manifest string) {
	b.t.Helper()
	b.kubectl("apply", "--validate=false", "--filename", b.write("manifest.yaml", "# YAML\n"+manifest))
}

func (b *bare) install(source string, args ...string) {
	b.t.Helper()
	b.want(0, nil, "admin", "helm", append([]string{"upgrade", "--install", release, filepath.Join(source, "deploy/chart"), "--create-namespace", "--namespace", driverNamespace}, args...)...)
}

func (b *bare) newVolume(namespace, claim string) rig.Volume {
	b.t.Helper()
	return b.MustCreate(b.t, rig.Directory.With("csi.storage.k8s.io/pvc/namespace", namespace).With("csi.storage.k8s.io/pvc/name", claim), 0)
}

func (b *bare) get(url string) string {
	b.t.Helper()
	response, err := http.Get(url)
	rig.Check(b.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Check(b.t, err)
	return string(text)
}

func (b *bare) waitMetric(line string) {
	b.t.Helper()
	rig.Eventually(b.t, line, func() bool { return strings.Contains(b.get("http://"+b.metrics+"/metrics"), "\ncleanslate_"+line+"\n") })
}

// copiedClaims lists the claims of the ErasureCertificates, in order.
func (b *bare) copiedClaims(args ...string) string {
	return b.as("admin", "", "kubectl", append([]string{"get", "erasurecertificates", "--sort-by=.spec.claim", "--output=jsonpath={.items[*].spec.claim}"}, args...)...).Stdout
}

func (b *bare) waitCopies(claims string) {
	b.t.Helper()
	rig.Eventually(b.t, "the copies are those of "+claims, func() bool { return b.copiedClaims() == claims })
}

// operator is the plugin's Admin. With no kubelet for pods/exec, it starts the agent itself.
func (b *bare) operator() *admin.Admin {
	b.t.Helper()
	b.announce(b.Driver)
	return b.connect("admin", b.Driver)
}

// announce gives a driver the pod by which the plugin finds it.
func (b *bare) announce(d *rig.Driver) {
	b.t.Helper()
	asJSON, err := json.Marshal(append([]string{"serve"}, d.AgentArgs()[2:]...))
	rig.Check(b.t, err)
	b.kubectl("delete", "pod", d.Node, "--namespace", driverNamespace, "--ignore-not-found", "--force")
	b.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {app.kubernetes.io/name: cleanslate, app.kubernetes.io/component: local}},
  spec: {nodeName: %[1]s, containers: [{name: cleanslate, image: none, args: %[3]s}]}}`, d.Node, driverNamespace, asJSON))
}

func (b *bare) connect(kubeconfig string, drivers ...*rig.Driver) *admin.Admin {
	b.t.Helper()
	var f client.Flags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Register(flags)
	rig.Check(b.t, flags.Parse([]string{"--kubeconfig", b.path(kubeconfig)}))
	c, err := f.Connect()
	rig.Check(b.t, err)
	adm, err := admin.InCluster(b.t.Context(), c)
	rig.Check(b.t, err)
	adm.Transport = startsAgent{adm.Transport, b, drivers}
	return adm
}

type startsAgent struct {
	admin.Transport
	bare    *bare
	drivers []*rig.Driver
}

func (s startsAgent) Call(ctx context.Context, p client.Pod, r api.Request) (api.Reply, error) {
	return api.Exchange(func(out io.Writer) error { return s.Stream(ctx, p, r.Input(), out) }, nil)
}

// Stream finds no container to run in while its driver is down.
func (s startsAgent) Stream(ctx context.Context, p client.Pod, in io.Reader, out io.Writer) error {
	for _, d := range s.drivers {
		if d.Node == p.Node && (d.Running() || len(s.drivers) == 1) {
			return cmp.Or(rig.RunAgent(ctx, s.bare.asInPod(d.AgentArgs()...), in, out), ctx.Err())
		}
	}
	return problem.Unavailable.Errorf("node %s is down", p.Node)
}
