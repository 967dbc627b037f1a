//go:build cluster

package cluster

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// These look at the pools behind the driver's back, on the machines that hold them.

// pools gives the directories of a machine's pools.
func (x *tenant) pools(m kube.Machine) []string {
	if m == x.NFS.Machine {
		return []string{kube.NFSShare, slowShare}
	}
	return []string{localPool, lvmPool}
}

func (x *tenant) machines() []kube.Machine {
	return []kube.Machine{x.NFS.Machine, x.A.Machine, x.B.Machine}
}

// certificates returns the tenant's, each verified with the cluster's key.
func (x *tenant) certificates() []certificate.Certificate { return x.certificatesOn(x.machines()...) }

func (x *tenant) certificatesOn(machines ...kube.Machine) (all []certificate.Certificate) {
	x.t.Helper()
	keys := []ed25519.PublicKey{x.publicKey()}
	for _, m := range machines {
		out := x.must(m.Shell(x.ctx, `n=$1; shift; for pool; do grep -rlsF "\"$n\"" "$pool/.cleanslate/certificates" || :; done | xargs -r cat`,
			append([]string{x.namespace}, x.pools(m)...)...))
		for signed := range strings.SplitAfterSeq(out+"\n", "\"}\n") {
			if strings.TrimSpace(signed) != "" {
				c, err := certificate.Verify([]byte(signed), keys)
				x.check(err)
				all = append(all, c)
			}
		}
	}
	return all
}

func (x *tenant) publicKey() ed25519.PublicKey {
	x.t.Helper()
	secret, err := x.Client.CoreV1().Secrets(driverNamespace).Get(x.ctx, "cleanslate-signing-key", metav1.GetOptions{})
	x.check(err)
	block, _ := pem.Decode(secret.Data["key.pem"])
	if block == nil {
		x.t.Fatal("the signing key is not PEM")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	x.check(err)
	return key.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
}

// wantScrubbed wants for each PV, as it was while bound, one certificate of a
// scrub that names its claim. It returns them in the same order.
func (x *tenant) wantScrubbed(pvs ...*corev1.PersistentVolume) (found []certificate.Certificate) {
	x.t.Helper()
	machines := []kube.Machine{x.NFS.Machine}
	if slices.ContainsFunc(pvs, func(pv *corev1.PersistentVolume) bool { return pv.Spec.NodeAffinity != nil }) {
		machines = x.machines()
	}
	all := x.certificatesOn(machines...)
	for i, pv := range pvs {
		for _, c := range all {
			if ref := pv.Spec.ClaimRef; c.Volume == pv.Name && c.Claim == ref.Name && c.ClaimUID == string(ref.UID) {
				found = append(found, c)
			}
		}
		if len(found) != i+1 {
			x.t.Fatalf("want one certificate of %s for claim %s among %+v", pv.Name, pv.Spec.ClaimRef.Name, all)
		}
		if c := found[i]; c.Outcome != certificate.Scrubbed || c.BytesVerified != c.BytesOverwritten {
			x.t.Errorf("the certificate of claim %s is %+v", c.Claim, c)
		}
	}
	return found
}

// dataPath is where a claim on NFS has its directory or image on the server.
func (x *tenant) dataPath(c claim) string {
	x.t.Helper()
	return x.must(x.NFS.Shell(x.ctx, `ls -d /export[12]/cleanslate-volumes/"$1"_*`, x.namespace+"_"+c.name))
}

// data lists the tenant's directories and images in all pools.
func (x *tenant) data() []string { return x.dataOn(x.machines()...) }

func (x *tenant) dataOn(machines ...kube.Machine) (paths []string) {
	x.t.Helper()
	for _, m := range machines {
		paths = append(paths, strings.Fields(x.must(m.Shell(x.ctx,
			`n=$1; shift; for pool; do ls -A "$pool/cleanslate-volumes" 2>/dev/null | grep -F "${n}_" || :; done`,
			append([]string{x.namespace}, x.pools(m)...)...)))...)
	}
	return paths
}

// canaries counts the tenant's on a share's raw disk, free space included.
func (x *tenant) canaries(share string) int {
	x.t.Helper()
	n, err := x.NFS.Count(x.ctx, share, []byte(x.canary()))
	x.check(err)
	return n
}

// waitNodeClean waits until a node has no mount, loop device or mapping of these
// volumes. All bear the end of the volume's id, or the PV's name.
func (x *tenant) waitNodeClean(n kube.Node, pvs ...*corev1.PersistentVolume) {
	x.t.Helper()
	x.eventually(n.Name+" has let go of the volumes", func() error {
		tables := x.must(n.Shell(x.ctx, `cat /proc/self/mountinfo /sys/block/loop*/loop/backing_file /sys/block/dm-*/dm/name 2>/dev/null || :`))
		for line := range strings.Lines(tables) {
			for _, pv := range pvs {
				id := pv.Spec.CSI.VolumeHandle
				if strings.Contains(line, pv.Name) || strings.Contains(line, id[strings.LastIndex(id, "-")+1:]) {
					return fmt.Errorf("of claim %s it has %s", pv.Spec.ClaimRef.Name, line)
				}
			}
		}
		return nil
	})
}

// putOnServer writes canaries into a directory on NFS, and saves starting a pod.
func (x *tenant) putOnServer(directory, size string) {
	x.t.Helper()
	x.must(x.NFS.Shell(x.ctx, `yes "$3" | head -c "$2" >"$1/data"; chown nobody: "$1/data"`, directory, size, x.canary()))
}
