//go:build cluster

package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/released"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const checkout = "../.."

// The steps share one API server, and each builds on the one before.
func TestOnABareAPIServerCopiesOutliveTheirPoolAndHoldUpNoDelete(t *testing.T) {
	b := newBare(t)
	first := b.upgradeInstallsTheCRDAndCopiesCatchUp()
	b.refusedWritesHoldUpNoDelete()
	b.theAuditorReadsAndChangesNothing(first)
	b.differencesAreReported(first)
	b.aMissingCRDHoldsUpNoDelete()
	b.aStatementHasTheCertificatesOfAPoolThatIsGone()
	b.aPoolThatOnlyACopyKnowsIsAGap()
	b.onlyCopiesWithAnOriginalExpire(first)
	b.copiesOutliveAnUninstall()
}

func (b *bare) upgradeInstallsTheCRDAndCopiesCatchUp() certificate.Certificate {
	source, err := released.Source(b.t.Context())
	released.Require(b.t, err)
	b.Binary, err = released.Binary(b.t.Context())
	released.Require(b.t, err)
	b.install(source)
	b.Start()
	c := b.MustDelete(b.t, b.newVolume("shop", "a"))
	b.MustDelete(b.t, b.newVolume("bank", "b"))

	b.install(checkout, "--reuse-values")
	b.Binary = ""
	b.Restart()
	b.waitCopies("a b")
	b.waitMetric(`certificate_copies_failing{pool="default"} 0`)
	filed, err := os.ReadFile(b.Pool().CertificatePath(c.ID))
	rig.Check(b.t, err)
	for _, selector := range []string{"--selector=cleanslate.io/namespace=shop", "--field-selector=spec.namespace=shop"} {
		if strings.HasPrefix(selector, "--field") && strings.Contains(b.kubectl("get", "--raw=/version"), `"minor": "30"`) {
			continue
		}
		if copied := b.kubectl("get", "erasurecertificates", selector, "--output=jsonpath={.items[*].spec.certificate}"); copied != string(filed) {
			b.t.Errorf("%s gives\n%s", selector, copied)
		}
	}
	b.want(0, saying("CLAIM", "OUTCOME", "shop", "scrubbed", c.Finished.Format(time.RFC3339)), "admin", "kubectl", "get", "erasurecertificates")
	b.want(1, saying("never changes"), "admin", "kubectl", "patch", b.copyOf("a"), "--type=merge", `--patch={"spec": {"outcome": "removed"}}`)
	return c
}

func (b *bare) copyOf(claim string) string {
	return "erasurecertificate/" + b.kubectl("get", "erasurecertificates", `--output=jsonpath={.items[?(@.spec.claim=="`+claim+`")].metadata.name}`)
}

// refuseCopies is an admission policy under which no copy can be made.
const refuseCopies = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: no-copies}, spec: {validations: [{expression: "false"}],
  matchConstraints: {resourceRules: [{apiGroups: [cleanslate.io], apiVersions: [v1], operations: [CREATE], resources: [erasurecertificates]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: no-copies}, spec: {policyName: no-copies, validationActions: [Deny]}}`

const trialCopy = `{"apiVersion": "cleanslate.io/v1", "kind": "ErasureCertificate", "metadata": {"name": "trial"}, "spec": {"id": "trial", "certificate": "none"}}`

func (b *bare) refusedWritesHoldUpNoDelete() {
	b.apply(refuseCopies)
	rig.Eventually(b.t, "the policy counts", func() bool {
		return strings.Contains(b.as("admin", trialCopy, "kubectl", "create", "--dry-run=server", "--validate=false", "--filename=-").Stderr, "no-copies")
	})
	c := b.MustDelete(b.t, b.newVolume("shop", "c"))
	b.waitMetric(`certificate_copies_failing{pool="default"} 1`)
	b.wantMismatches(2, c.ID+" is in pool default on node node-a, and has no copy")
	b.kubectl("delete", "validatingadmissionpolicybinding", "no-copies")
	b.waitCopies("a b c")
	b.wantMismatches(2)
}

// wantMismatches wants shop's report to have no gap, and one mismatch for each phrase.
func (b *bare) wantMismatches(erased int, phrases ...string) {
	b.t.Helper()
	r, _, err := b.operator().Report(b.t.Context(), "shop", "")
	if err != nil || len(r.Erased) != erased || len(r.Gaps) > 0 || len(r.Mismatches) != len(phrases) || !containsAll(fmt.Sprint(r.Mismatches), phrases...) {
		b.t.Fatalf("want %d erased and the mismatches %q, got %v: %s %q %q", erased, phrases, err, r.Summary(), r.Gaps, r.Mismatches)
	}
}

func (b *bare) theAuditorReadsAndChangesNothing(c certificate.Certificate) {
	plugin, bundle := rig.Binary(b.t), b.path("auditor.tar.gz")
	key := b.write("key.pem", b.want(0, nil, "admin", plugin, "keys", "show"))
	b.want(exitRefused, saying("denies"), "auditor", plugin, "certificates", "list")
	b.kubectl("create", "clusterrolebinding", "auditor", "--clusterrole=cleanslate-auditor", "--user=auditor")
	rig.Eventually(b.t, "the role counts", func() bool { return b.as("auditor", "", "kubectl", "get", "erasurecertificates").Code == 0 })

	if out := b.want(0, saying("shop/a", "shop/c", "Only the cluster's copies"), "auditor", plugin, "certificates", "list", "-n", "shop"); strings.Contains(out, "bank") {
		b.t.Errorf("the list of shop is\n%s", out)
	}
	filed, err := os.ReadFile(b.Pool().CertificatePath(c.ID))
	rig.Check(b.t, err)
	for _, name := range []string{c.ID, c.Volume} {
		if shown := b.want(0, nil, "auditor", plugin, "certificates", "show", name, "-o", "json"); shown != string(filed) {
			b.t.Errorf("%s is shown as\n%s", name, shown)
		}
	}
	b.want(0, saying("3 of 3"), "auditor", plugin, "certificates", "verify")
	b.want(0, nil, "auditor", plugin, "certificates", "export", "-n", "shop", "--file", bundle)
	b.want(0, saying("2 of 2"), "auditor", plugin, "certificates", "verify", bundle, "--key", key)

	for _, args := range [][]string{{"certificates", "export", "--statement", "--file", bundle + "2"}, {"keys", "show"}, {"report"}, {"volumes"}} {
		b.want(exitRefused, saying("denies"), "auditor", plugin, args...)
	}
	for _, right := range []string{"create pods --subresource=exec", "get secrets", "create erasurecertificates", "patch erasurecertificates", "delete erasurecertificates"} {
		b.want(1, saying("no"), "auditor", "kubectl", strings.Fields("auth can-i --namespace "+driverNamespace+" "+right)...)
	}
}

func (b *bare) differencesAreReported(c certificate.Certificate) {
	path := b.Pool().CertificatePath(c.ID)
	filed, err := os.ReadFile(path)
	rig.Check(b.t, err)
	rig.Check(b.t, os.Truncate(path, 10))
	b.wantMismatches(2, c.ID+" has a copy in the cluster, and is missing or damaged")
	if r, _, err := b.operator().Report(b.t.Context(), "bank", ""); err != nil || len(r.Gaps)+len(r.Mismatches) > 0 {
		b.t.Errorf("the copy shows whose it is, and yet the other tenant has %v, %q and %q", err, r.Gaps, r.Mismatches)
	}
	rig.Check(b.t, os.WriteFile(path, bytes.Replace(filed, []byte(c.KeyID), []byte("0123456789abcdef"), 1), 0o644))
	b.wantMismatches(2, c.ID+" has a copy in the cluster, and is missing or damaged")
	rig.Check(b.t, os.Remove(path))
	b.wantMismatches(2, c.ID+" has a copy in the cluster, and is missing or damaged")
	rig.Check(b.t, os.WriteFile(path, filed, 0o644))
}

func (b *bare) aMissingCRDHoldsUpNoDelete() {
	b.kubectl("delete", "crd", "erasurecertificates.cleanslate.io")
	b.MustDelete(b.t, b.newVolume("bank", "d"))
	b.waitMetric(`certificate_copies_failing{pool="default"} 1`)
	b.wantMismatches(2)
	b.install(checkout)
	b.waitCopies("a b c d")
}

// hidePool takes the pool's contents away, as a dead disk would, until back is called.
func (b *bare) hidePool() (back func()) {
	rig.Check(b.t, errors.Join(os.Rename(b.PoolDir, b.PoolDir+".away"), os.Mkdir(b.PoolDir, 0o755)))
	return func() { rig.Check(b.t, errors.Join(os.Remove(b.PoolDir), os.Rename(b.PoolDir+".away", b.PoolDir))) }
}

func (b *bare) aStatementHasTheCertificatesOfAPoolThatIsGone() {
	defer b.hidePool()()
	var bundle bytes.Buffer
	_, view, err := b.operator().WriteStatement(b.t.Context(), &bundle, audit.Filter{Namespace: "shop"})
	if err != nil || !errors.Is(view.Partial(), problem.Unavailable) {
		b.t.Fatalf("the export gave %v, and misses %v", err, view.Partial())
	}
	b.want(0, saying("2 of 2", "pool default on node node-a could not be searched"), "none", rig.Binary(b.t),
		"certificates", "verify", b.write("statement.tar.gz", bundle.String()), "--key", b.path("key.pem"), "--complete")
}

// That is all that is left of a lost node once the driver's namespace has been made again.
func (b *bare) aPoolThatOnlyACopyKnowsIsAGap() {
	const identity = "0123456789abcdef"
	var o kube.Copy
	rig.Check(b.t, json.Unmarshal([]byte(b.kubectl("get", b.copyOf("a"), "--output=json")), &o))
	o.ObjectMeta, o.Spec.Pool, o.Spec.PoolIdentity = metav1.ObjectMeta{Name: "stray", Labels: map[string]string{"cleanslate.io/namespace": "shop"}}, "gone", identity
	text, err := json.Marshal(o)
	rig.Check(b.t, err)
	b.apply(string(text))
	defer b.kubectl("delete", "erasurecertificate/stray")
	if r, _, err := b.operator().Report(b.t.Context(), "shop", ""); err != nil || !containsAll(fmt.Sprint(r.Gaps), "pool gone", "declare-lost "+identity) {
		b.t.Errorf("the report has the gaps %q: %v", r.Gaps, err)
	}
	if _, err := b.operator().UnreachedPool(b.t.Context(), identity, ""); err != nil {
		b.t.Errorf("it cannot be declared lost: %v", err)
	}
}

func (b *bare) onlyCopiesWithAnOriginalExpire(c certificate.Certificate) {
	b.install(checkout, "--set=certificates.keepFor=1s")
	b.Args = append(b.Args, "--keep-certificate-copies=1s")
	rig.Check(b.t, os.Remove(b.Pool().CertificatePath(c.ID)))
	back := b.hidePool()
	b.Restart()
	b.waitMetric(`certificate_copies_failing{pool="default"} 1`)
	if left := b.copiedClaims(); left != "a b c d" {
		b.t.Fatalf("with their pool gone, the copies of %q are left", left)
	}
	back()
	b.waitCopies("a")
	b.Restart()
	b.waitMetric(`certificate_copies_failing{pool="default"} 0`)
	if left := b.copiedClaims(); left != "a" {
		b.t.Errorf("after a restart, the copies are those of %q", left)
	}
	b.wantMismatches(2, c.ID)
}

func (b *bare) copiesOutliveAnUninstall() {
	b.want(0, nil, "admin", "helm", "uninstall", release, "--namespace", driverNamespace)
	b.kubectl("delete", "pod", "driver", "--namespace", driverNamespace, "--force")
	b.want(exitUnavailable, saying("shop/a", "no pod of the driver"), "admin", rig.Binary(b.t), "certificates", "list")
	b.install(checkout)
	b.waitCopies("a")
}

func TestOnABareAPIServerTheClusterDatesADeleteAndExplainsASnapshot(t *testing.T) {
	b := newBare(t)
	b.install(checkout)
	b.Start()
	b.aDeleteIsDatedByItsPV()
	b.thePluginsDeleteRunsInTheDriver()
	b.aPendingSnapshotIsExplained()

	v := b.newVolume("shop", "last")
	rig.Check(t, b.apiServer.Signal(os.Kill))
	rig.WantCode(t, b.Delete(rig.Context(t), v.ID), codes.Unavailable)
	if out := b.Run(t, "volumes", v.ID, "-o", "json").Stdout; !strings.Contains(out, `"state": "ready"`) {
		t.Errorf("with the API server down, the volume is\n%s", out)
	}
}

func (b *bare) aDeleteIsDatedByItsPV() {
	v := b.newVolume("shop", "db")
	b.apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete,
  claimRef: {namespace: shop, name: db, uid: "7"}, csi: {driver: local.csi.cleanslate.io, volumeHandle: %s}}}`, v.Name, v.ID))
	rig.WantCode(b.t, b.Delete(rig.Context(b.t), v.ID), codes.FailedPrecondition) // a stray request
	const releasedAt = "2020-02-03T04:05:06Z"
	b.kubectl("patch", "pv", v.Name, "--subresource=status", `--patch={"status": {"phase": "Released", "lastPhaseTransitionTime": "`+releasedAt+`"}}`)
	if at := b.MustDelete(b.t, v).DeleteRequested; at.Format(time.RFC3339) != releasedAt {
		b.t.Errorf("the delete is dated %s", at)
	}
}

func (b *bare) thePluginsDeleteRunsInTheDriver() {
	orphan, adm := b.newVolume("shop", "orphan"), b.operator()
	view, err := adm.Volumes(b.t.Context())
	rig.Check(b.t, err)
	v, err := adm.Find(view, orphan.ID)
	rig.Check(b.t, err)
	_, err = adm.Delete(b.t.Context(), v, true)
	rig.Check(b.t, err)
	if line := fmt.Sprintf(`event="ScrubStarted" pool="default" volume=%q`, orphan.Name); !strings.Contains(b.Log(), line) {
		b.t.Fatalf("the driver's log lacks %s", line)
	}
	b.waitMetric(`certificates_total{outcome="scrubbed",pool="default"} 2`)
	b.waitCopies("db orphan")
	if at := b.Pool().MustCertificate(b.t, orphan.ID).DeleteRequested; !at.IsZero() {
		b.t.Errorf("no one knows when its tenant asked, and yet it is dated %s", at)
	}
}

// No controller runs here, so the test writes the statuses, to CRDs that take any field.
func (b *bare) aPendingSnapshotIsExplained() {
	for kind, scope := range map[string]string{"VolumeSnapshot": "Namespaced", "VolumeSnapshotContent": "Cluster"} {
		b.apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.snapshot.storage.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
  spec: {group: snapshot.storage.k8s.io, scope: %[3]s, names: {kind: %[2]s, plural: %[1]ss},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind), kind, scope))
	}
	b.kubectl("wait", "crd", "--all", "--for=condition=Established")
	const snapshot = `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s, namespace: default}, spec: {source: {persistentVolumeClaimName: %s}}, status: {%s}}` + "\n---\n"
	b.apply(fmt.Sprintf(snapshot+snapshot+snapshot+snapshot, "refused", "db", "boundVolumeSnapshotContentName: content", "classless", "db", "error: {message: no default class}", "early", "db", "", "misspelt", "bd", "") + `
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: content}, spec: {volumeSnapshotRef: {namespace: default, name: refused}}, status: {error: {message: it is in use}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db, namespace: default}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	adm := b.operator()
	for name, want := range map[string]string{
		"default/refused": "it is in use", "content": "it is in use", "classless": "no default class", "early": "waits for its claim db to be bound", "misspelt": "claim bd does not exist",
	} {
		if found, err := adm.Explain(b.t.Context(), name); err != nil || len(found) != 1 || !strings.Contains(found[0].Text, want) {
			b.t.Errorf("%s: want %q, got %+v, %v", name, want, found, err)
		}
	}
}
