//go:build cluster

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

const exitRefused = 4

// operate runs the plugin in the tenant's namespace, wants this exit code and
// these words, and returns its standard output.
func (x *tenant) operate(code int, words []string, args ...string) string {
	x.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := x.Command(x.ctx, x.pluginPath(), append(args, "--namespace", x.namespace)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if all := stdout.String() + stderr.String(); cmd.ProcessState.ExitCode() != code || !containsAll(all, words...) {
		x.t.Fatalf("kubectl cleanslate %q: want exit code %d and %q, got %v:\n%s", args, code, words, err, all)
	}
	return stdout.String()
}

func (x *tenant) operateOK(args ...string) string { x.t.Helper(); return x.operate(0, nil, args...) }

func saying(words ...string) []string { return words }

type operatorFinding struct{ Level, Code, Subject, Text, Fix string }

func (x *tenant) wantFinding(printed, code string, words ...string) {
	x.t.Helper()
	var all []operatorFinding
	x.check(json.Unmarshal([]byte(printed), &all))
	if !slices.ContainsFunc(all, func(f operatorFinding) bool { return f.Code == code && containsAll(fmt.Sprint(f), words...) }) {
		x.t.Errorf("want a finding %s with %q among\n%s", code, words, printed)
	}
}

func (x *tenant) wantExplained(name, code string, words ...string) {
	x.t.Helper()
	x.wantFinding(x.operateOK("explain", name, "-o", "json"), code, words...)
}

// newTenantClass makes a class of NFS directories for this tenant alone.
func (x *tenant) newTenantClass(suffix, parameters string) string {
	x.t.Helper()
	name := x.namespace + "-" + suffix
	x.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: nfs.csi.cleanslate.io, parameters: {pool: nfs, %s}}`, name, parameters)
	x.t.Cleanup(func() { x.kubectl("delete", "storageclass", name) })
	return name
}

func (x *tenant) retain(pv *corev1.PersistentVolume) {
	x.t.Helper()
	x.kubectl("patch", "pv", pv.Name, "--patch", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
}

// filledOnServer binds a claim on NFS and gives it data, and returns its directory.
func (x *tenant) filledOnServer(c claim) (*corev1.PersistentVolume, string) {
	x.t.Helper()
	pv := x.bindWithoutPod(c)
	x.putOnServer(x.directoryOf(pv), "64K")
	return pv, x.directoryOf(pv)
}

func (x *tenant) directoryOf(pv *corev1.PersistentVolume) string {
	id := pv.Spec.CSI.VolumeHandle
	return fmt.Sprintf("%s/cleanslate-volumes/%s_%s_%s", kube.NFSShare, x.namespace, pv.Spec.ClaimRef.Name, id[strings.LastIndex(id, "-")+1:])
}

func (x *tenant) wantOnServer(directories ...string) {
	x.t.Helper()
	x.must(x.NFS.Shell(x.ctx, `c=$1; shift; for d; do yes "$c" | head -c 64K | cmp - "$d/data"; done`, append([]string{x.canary()}, directories...)...))
}

func TestOffboardingReportSaysWhatIsGoneAndWhatRemains(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	local, image := x.bindWithoutPod(claim{name: "local", class: localClass}), x.bindWithoutPod(claim{name: "image", class: nfsImageClass})
	shared, _ := x.filledOnServer(claim{name: "shared", class: nfsClass})
	retained, retainedData := x.filledOnServer(claim{name: "retained", class: nfsClass})
	held, heldData := x.filledOnServer(claim{name: "held", class: nfsClass})
	x.retain(retained)
	x.operateOK("hold", "held", "--reason", "case 7")
	x.operate(exitRefused, saying("bound to claim"), "delete", retained.Name, "--yes")

	x.leave()
	x.waitGone(local, image, shared)
	x.waitPhase(corev1.VolumeReleased, retained.Name, held.Name)
	var report struct {
		Erased, NotErased []struct{ Claim, Outcome string }
		Remaining         []struct{ Claim, Status string }
		Gaps              []string
	}
	x.check(json.Unmarshal([]byte(x.operateOK("report", "-o", "json")), &report))
	slices.SortFunc(report.Erased, func(a, b struct{ Claim, Outcome string }) int { return strings.Compare(a.Claim, b.Claim) })
	if have, want := fmt.Sprint(report), "{[{image scrubbed} {local scrubbed} {shared scrubbed}] [] [{held held} {retained retained}] []}"; have != want {
		t.Errorf("the report is\n%s, want\n%s", have, want)
	}
	x.wantOnServer(retainedData, heldData)

	dir := t.TempDir()
	x.operateOK("certificates", "export", "--file", filepath.Join(dir, "bundle.tar.gz"))
	x.check(os.WriteFile(filepath.Join(dir, "key.pem"), []byte(x.operateOK("keys", "show")), 0o600))
	auditor := exec.Command(x.pluginPath(), "certificates", "verify", "bundle.tar.gz", "--key", "key.pem")
	auditor.Dir, auditor.Env = dir, []string{"KUBECONFIG=" + os.DevNull}
	if out, err := auditor.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("3 of 3")) {
		t.Errorf("away from the cluster: %v\n%s", err, out)
	}

	x.operateOK("unhold", held.Name)
	x.operate(0, saying("scrubbed"), "delete", retained.Name, "--yes")
	x.waitGone(held, retained)
	x.wantScrubbed(held, retained)
}

func TestDeletedClaimComesBackInPlaceOfAnEmptyOneAndNeverOfOneWithData(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: x.newTenantClass("grace", "gracePeriod: 1h")}
	pv, data := x.filledOnServer(c)
	x.deleteClaims(c)
	x.waitEvent("default", pv.Name, "grace period")

	usurper, itsData := x.filledOnServer(c) // as GitOps would
	x.operate(exitRefused, saying("may hold data", "--claim"), "restore", "db")
	x.wantOnServer(data, itsData)
	x.must(x.NFS.Run(x.ctx, "rm", itsData+"/data"))
	x.operate(0, saying("is empty"), "restore", "db")
	if now := x.bound(c); now.UID != pv.UID || now.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		t.Fatalf("the claim is bound to %+v", now)
	}
	x.operateOK("delete", usurper.Name, "--now", "--yes")
	x.wantOnServer(data)

	x.releaseClaim(c, pv) // a later delete has a whole grace period again
	x.operate(exitRefused, saying("grace period"), "delete", pv.Name, "--yes")
	x.wantOnServer(data)
	x.operate(0, saying("scrubbed", "64 KiB"), "delete", pv.Name, "--now", "--yes")
}

func TestUserWithoutExecGetsNothingAndChangesNothing(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: nfsClass}
	pv, data := x.filledOnServer(c)
	x.operateOK("hold", "db", "--reason", "case 7")
	x.releaseClaim(c, pv)
	// The second may do all that an abandon needs, but for the exec.
	nobody, clerk := x.namespace+"-nobody", x.namespace+"-clerk"
	x.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: NAMESPACE}, rules: [
  {apiGroups: ["", snapshot.storage.k8s.io], verbs: ["*"], resources: [pods, persistentvolumes, persistentvolumeclaims, configmaps, secrets, volumesnapshots, volumesnapshotcontents]}]}`)
	x.kubectl("create", "clusterrolebinding", x.namespace, "--clusterrole", x.namespace, "--user", clerk)
	t.Cleanup(func() { x.kubectl("delete", "clusterrole,clusterrolebinding", x.namespace) })
	x.eventually("the role counts", func() error { _, err := x.Kubectl(x.ctx, "get", "pv", "--as", clerk); return err })

	for user, denied := range map[string]string{nobody: "list the driver's pods", clerk: "pods/exec"} {
		for _, args := range [][]string{
			{"volumes"}, {"certificates", "list"}, {"report"}, {"doctor"},
			{"unhold", pv.Name}, {"abandon", pv.Name, "--reason", "mine", "--yes"}, {"delete", pv.Name, "--now", "--yes"},
		} {
			if out := x.operate(exitRefused, saying("denies", denied), append(args, "--as", user)...); out != "" {
				t.Errorf("%s got from %q:\n%s", user, args, out)
			}
		}
	}
	x.wantExplained(pv.Name, "held", "case 7", "kubectl cleanslate unhold "+pv.Name)
	x.wantOnServer(data)
	x.operateOK("unhold", pv.Name)
	x.waitGone(pv)
}

// It does not run in parallel, since other tests make PVs that the doctor objects to.
func TestDoctorPassesTheClusterAndFindsDangerousPVs(t *testing.T) {
	x := newTenant(t)
	for name, rest := range map[string]string{"root": "persistentVolumeReclaimPolicy: Retain, nfs: {server: %s, path: /export1}", "old": "persistentVolumeReclaimPolicy: Recycle, nfs: {server: %s, path: /export3/NAMESPACE}"} {
		x.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: NAMESPACE-`+name+`}, spec: {storageClassName: NAMESPACE, capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], `+rest+`}}`, kube.NFSAddress)
		t.Cleanup(func() { x.kubectl("delete", "pv", x.namespace+"-"+name) })
	}
	// A new controller is ready before it has reached its exports.
	x.eventually("the controller has pinned its pools", func() error {
		pins, err := x.Kubectl(x.ctx, "get", "configmap/cleanslate-pins", "--namespace", driverNamespace, "-o", "jsonpath={.data}")
		if err == nil && !containsAll(pins, "nfs", "slow") {
			err = fmt.Errorf("the pins are %s", pins)
		}
		return err
	})
	found := x.operate(1, saying("cleanslate: 1 of "), "doctor", "-o", "json")
	x.wantFinding(found, "pool-exposed", "failure", x.namespace+"-root", "a directory beside")
	x.wantFinding(found, "recycle-policy", "warning", "kubectl cleanslate reclaim recycle "+x.namespace+"-old")
	x.wantFinding(found, "locks", "{ok", "pool nfs on "+x.B.Name, "node "+x.A.Name+" holds")
	x.wantFinding(found, "squash", "{ok", "root_squash")
	x.wantFinding(found, "nfs-version", "{ok", "NFS 4.2 with a lease of")
	x.wantFinding(found, "assurance", "pool nfs", "gives logical")
	x.wantFinding(found, "assurance", "pool local", "gives in-place")
	for _, code := range []string{"reachable", "writable", "loop", "kubelet-dir", "nfs-identity"} {
		x.wantFinding(found, code, "{ok")
	}
}
