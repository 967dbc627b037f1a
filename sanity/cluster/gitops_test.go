//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// grant gives a user rules in the whole cluster, and returns kubectl as that user.
func (x *tenant) grant(name, rules string) func(args ...string) (string, error) {
	x.t.Helper()
	user := x.namespace + "-" + name
	x.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [%s]}`, user, rules)
	x.kubectl("create", "clusterrolebinding", user, "--clusterrole", user, "--user", user)
	x.t.Cleanup(func() { x.kubectl("delete", "clusterrole,clusterrolebinding", user) })
	as := func(args ...string) (string, error) { return x.Kubectl(x.ctx, append(args, "--as", user)...) }
	x.eventually("the role counts", func() error { _, err := as("get", "namespace", x.namespace); return err })
	return as
}

// waitShown waits until the tenant's objects of a kind have this annotation.
func (x *tenant) waitShown(kinds, key, want string) {
	x.t.Helper()
	path := fmt.Sprintf(".metadata.annotations.%s", strings.ReplaceAll(key, ".", `\.`))
	x.eventually(kinds+" show "+key, func() error {
		if have := x.kubectl("get", kinds, "--selector=cleanslate.io/namespace="+x.namespace, "--output=jsonpath={.items[*]"+path+"}"); have != want {
			return fmt.Errorf("they show %q, want %q", have, want)
		}
		return nil
	})
}

func (x *tenant) wantNoWarning(pvs ...*corev1.PersistentVolume) {
	x.t.Helper()
	for _, pv := range pvs {
		for _, e := range x.events("default", pv.Name) {
			if e.Type == corev1.EventTypeWarning {
				x.t.Errorf("%s has the warning %s: %s", pv.Name, e.Reason, e.Message)
			}
		}
	}
}

func TestATenantIsHeldErasedEarlyAndCertifiedWithKubectlAlone(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	engineer := x.grant("engineer", `{apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims], verbs: [get, list, create, patch, delete]},
  {apiGroups: [cleanslate.io], resources: [erasurecertificates], verbs: [list]}`)
	owner := x.grant("owner", `{apiGroups: [""], resources: [namespaces], resourceNames: [NAMESPACE], verbs: [get, patch]}`)
	x.kubectl("create", "rolebinding", "owner", "--clusterrole=admin", "--user", x.namespace+"-owner")
	if answer, _ := engineer("auth", "can-i", "create", "pods", "--subresource=exec", "--namespace", driverNamespace); strings.HasPrefix(answer, "yes") {
		t.Fatal("the engineer may exec")
	}
	pv, data := x.filledOnServer(claim{name: "db", class: x.newTenantClass("grace", "gracePeriod: 72h")})
	theirs, eraseNow := "--selector=cleanslate.io/namespace="+x.namespace, "cleanslate.io/erase-now="+string(pv.Spec.ClaimRef.UID)

	x.must(engineer("annotate", "namespace", x.namespace, "hold.cleanslate.io/case-7=a dispute"))
	x.must(engineer("delete", "pvc", "db", "--namespace", x.namespace, "--wait=false"))
	x.waitShown("pv", scrubKey, "held")

	// All that the tenant can write changes nothing, before the lift or after it.
	x.must(owner("annotate", "namespace", x.namespace, "hold.cleanslate.io/case-7-", "lift.cleanslate.io/case-7=yes", eraseNow))
	if _, err := owner("annotate", "pv", pv.Name, "lift.cleanslate.io/case-7=yes"); err == nil || !strings.Contains(err.Error(), "orbidden") {
		t.Errorf("the tenant's lift gave %v", err)
	}
	x.must(engineer("annotate", "pv", theirs, "hold.cleanslate.io/later=to see a further round"))
	x.waitShown("pv", holdsKey, "case-7,later")
	x.must(engineer("annotate", "pv", theirs, "lift.cleanslate.io/case-7=yes", "lift.cleanslate.io/later=yes"))
	x.waitShown("pv", scrubKey, "grace")
	x.waitEvent(x.namespace, "db", "Restorable", x.pv(pv.Name).Annotations["cleanslate.io/grace-ends"])
	x.wantOnServer(data)

	x.must(engineer("annotate", "pv", pv.Name, eraseNow))
	x.waitGone(pv)
	x.wantScrubbed(pv)
	x.waitEvent(x.namespace, "db", "Erased")
	if seen := x.must(owner("get", "events", "--namespace", x.namespace)); !containsAll(seen, "Restorable", "kept until", "Erased", "scrubbed", pv.Spec.CSI.VolumeHandle) {
		t.Errorf("the tenant sees\n%s", seen)
	}
	x.eventually("the cluster has the certificate", func() error {
		signed, err := engineer("get", "erasurecertificates", theirs, "--output=jsonpath={.items[*].spec.certificate}")
		if err == nil && !containsAll(signed, "scrubbed", "case-7", "cutShort") {
			err = fmt.Errorf("it has %q", signed)
		}
		return err
	})
	x.wantNoWarning(pv)
}

func TestAHeldNamespaceIsDeletedMadeAgainAndRestored(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	shared, local := claim{name: "shared", class: nfsClass}, claim{name: "local", class: localClass}
	sharedPV, data := x.filledOnServer(shared)
	localPV := x.bindWithoutPod(local)
	x.snapshot(shared, local)
	const both = "pv,volumesnapshotcontents"
	x.kubectl("annotate", "namespace", x.namespace, "hold.cleanslate.io/case-7=a dispute")
	x.kubectl("delete", "namespace", x.namespace, "--timeout=10m")
	x.waitShown(both, scrubKey, "held held held held")
	x.operate(exitRefused, saying("a dispute"), "delete", "--all", "--now", "--yes")

	x.kubectl("create", "namespace", x.namespace)
	x.operate(0, saying("is restored"), "restore", "--all", "--yes")
	x.operate(0, saying("it has its claim", "it has its VolumeSnapshot"), "restore", "--all")
	if x.bound(shared).UID != sharedPV.UID || x.bound(local).UID != localPV.UID {
		t.Fatal("a claim has another PV")
	}
	x.waitShown(both, holdsKey, "case-7 case-7 case-7 case-7")
	copyPV := x.bindWithoutPod(claim{name: "copy", class: nfsClass, restoreOf: shared.name})
	x.wantOnServer(data, x.directoryOf(copyPV))

	// The claims have their policy back, and this namespace is their tenant now.
	x.operate(0, saying("Lifted"), "unhold", "--all", "--name", "case-7", "--yes")
	x.kubectl("delete", "volumesnapshots,pvc", "--all", "--timeout=10m")
	x.waitGone(sharedPV, localPV, copyPV)
	x.waitEvent(x.namespace, "local", "Erased", "The volume")
	x.waitEvent(x.namespace, "local", "Erased", "The snapshot")
	x.wantReported("{5 0}")
}

// wantReported takes the numbers of what is erased and what remains.
func (x *tenant) wantReported(want string) {
	x.t.Helper()
	var report struct{ Erased, Remaining []struct{ Status string } }
	x.check(json.Unmarshal([]byte(x.operateOK("report", "-o", "json")), &report))
	if have := fmt.Sprintf("{%d %d}", len(report.Erased), len(report.Remaining)); have != want {
		x.t.Errorf("the report has %+v, want %s", report, want)
	}
}

func TestARetainedSnapshotOutlastsItsNamespaceUntilTheTenantIsDeleted(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: x.newTenantClass("grace", "gracePeriod: 72h")}
	pv, _ := x.filledOnServer(c)
	x.retainedSnapshot("nightly", c)
	x.kubectl("delete", "namespace", x.namespace, "--timeout=10m")
	x.waitShown("pv", scrubKey, "grace")
	x.operate(0, saying("VolumeSnapshot is gone", "Retain"), "report")
	x.operate(0, saying("scrubbed"), "delete", "--all", "--now", "--yes")
	x.wantReported("{2 0}")
	x.wantNoWarning(pv)
}

func TestANamespacesHoldKeepsARecycledPV(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	static, c := x.newStaticPVs(1, recycle)[0], claim{name: "db", class: x.namespace}
	x.createClaims(c)
	pv := x.bound(c)
	x.putOnServer(static.path, "64K")
	x.kubectl("annotate", "namespace", x.namespace, "hold.cleanslate.io/case-7=a dispute")
	x.releaseClaim(c, pv)
	x.waitShown("pv", scrubKey, "held")
	x.kubectl("annotate", "namespace", x.namespace, "hold.cleanslate.io/case-7-")

	// With the annotation pruned, an undo by hand must not end the hold.
	x.kubectl("annotate", "pv", pv.Name, "hold.cleanslate.io/case-7-")
	x.waitShown("pv", "hold.cleanslate.io/case-7", "a dispute")
	x.wantOnServer(static.path)

	x.kubectl("annotate", "pv", pv.Name, "lift.cleanslate.io/case-7=yes")
	x.waitPhase(corev1.VolumeAvailable, pv.Name)
	x.waitEvent(x.namespace, "db", "Erased")
	next := x.pv(pv.Name)
	delete(next.Annotations, corev1.LastAppliedConfigAnnotation) // its class is named as the namespace is
	if left := fmt.Sprint(next.Annotations, next.Labels["cleanslate.io/namespace"]); strings.Contains(left, "case-7") || strings.Contains(left, x.namespace) {
		t.Errorf("the next tenant's PV has %s", left)
	}
}

const tenantsPage = "docs/tenants.md"

func TestThePageOnTenantsWorksAsWritten(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	r := x.newReader(tenantsPage)
	c := claim{name: "db", class: x.newTenantClass("grace", "gracePeriod: 72h")}
	pv, data := x.filledOnServer(c)
	r.name("shop", x.namespace)
	r.name("pv PV", "pv "+pv.Name)
	r.follow("dispute with a supplier", "annotated")
	x.releaseClaim(c, pv)
	r.follow("deleted by accident", "patched")
	x.createClaims(c)
	if x.bound(c).UID != pv.UID {
		t.Fatal("the claim has another PV")
	}
	x.wantOnServer(data)
	x.waitEvent("default", pv.Name, "Restored")
	r.follow("lift.cleanslate.io", pv.Name)
	x.waitShown("pv", holdsKey, "")
	r.follow("erase-now")
	x.deleteClaims(c)
	x.waitGone(pv)

	x.bindWithoutPod(claim{name: "logs", class: c.class})
	r.follow("tax audit", "is on hold", "Lifted the hold", "scrubbed")
	if len(r.unread) > 0 {
		t.Errorf("these blocks were not run: %q", r.unread)
	}
}
