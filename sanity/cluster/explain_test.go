//go:build cluster

package cluster

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestExplainNamesThePodAndTheNodeThatKeepADeletedClaim(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	static := x.newStaticPVs(1, recycle)[0]
	ours, foreign := claim{name: "ours", class: nfsClass}, claim{name: "foreign", class: x.namespace, pv: static.name}
	p := x.runPod("user", x.A, ours, foreign)
	pv := x.bound(ours)
	x.wantExplained("ours", "ready", "node "+x.A.Name+" uses it")

	x.deleteClaims(ours, foreign)
	x.wantExplained("ours", "claim-in-use", "stays while pod user uses it", "kubectl delete pod -n "+x.namespace+" user")

	// A refusal that was put right must not pass for the reason later.
	x.apply(`{apiVersion: v1, kind: Event, metadata: {name: NAMESPACE, namespace: default}, type: Warning, reason: RecycleRefused, message: overlaps,
  lastTimestamp: "2020-01-01T00:00:00Z", involvedObject: {kind: PersistentVolume, name: %s, uid: %s}}`, static.name, x.pv(static.name).UID)
	// As an impatient operator would.
	x.kubectl("patch", "pvc/ours", "pvc/foreign", "--patch", noFinalizers)
	x.waitPhase(corev1.VolumeReleased, pv.Name, static.name)
	x.wantExplained(pv.Name, "in-use", "node "+x.A.Name+" still uses it", "end the pod there")
	x.waitEvent("default", static.name, "still uses claim foreign")
	x.wantExplained(static.name, "recycle-due", "waits until no pod uses its claim", "kubectl cleanslate doctor")

	p.stop()
	x.waitPhase(corev1.VolumeAvailable, static.name)
	x.waitGone(pv)
}

func TestExplainKnowsWhatAnUnboundClaimWaitsFor(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	// Too large for the classless PVs of other tests.
	x.createClaims(claim{name: "classless", size: "1Pi"})
	p := &pod{x, "homeless", x.A, []claim{{name: "db", class: localClass}}}
	object := p.object()
	object.Spec.NodeSelector[corev1.LabelHostname] = "absent"
	p.create(object)
	x.waitEvent(x.namespace, p.name, "FailedScheduling", "node affinity/selector")

	x.wantExplained("classless", "no-class", "{waiting", "names no StorageClass", "storageClassName")
	found := x.operateOK("explain", "db", "-o", "json")
	x.wantFinding(found, "provisioning", "a volume of class "+localClass, "kubectl cleanslate doctor")
	x.wantFinding(found, "pod-waits", "pod homeless has not started", "node affinity/selector", "kubectl describe pod -n "+x.namespace+" homeless")
}

func TestExplainKnowsAPVThatWaitsForAClaimOrForTheSidecar(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: nfsClass}
	pv := x.bindWithoutPod(c)
	x.retain(pv)
	x.kubectl("delete", "pvc", c.name)
	x.waitPhase(corev1.VolumeReleased, pv.Name)
	// It stays reserved, so that no other test's claim takes it.
	x.kubectl("patch", "pv", pv.Name, "--patch", `{"spec": {"claimRef": {"uid": null, "resourceVersion": null}}}`)
	x.waitPhase(corev1.VolumeAvailable, pv.Name)
	x.wantExplained(pv.Name, "unclaimed", "waits for a claim", "create the claim that it is reserved for")

	c.pv = pv.Name
	x.createClaims(c)
	x.bound(c)
	// The sidecar passes over a PV of another provisioner, so its next try never comes.
	x.kubectl("patch", "pv", pv.Name, "--patch",
		`{"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/absent"}}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}}`)
	x.releaseClaim(c, pv)
	x.wantExplained(pv.Name, "delete-due", "the sidecar's next try", "kubectl cleanslate delete "+pv.Name)
	x.operate(0, saying("scrubbed"), "delete", pv.Name, "--yes")
}

func TestExplainKnowsAPVThatOutlivesItsVolume(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: nfsClass}
	pv := x.bindWithoutPod(c)
	x.kubectl("patch", "pv", pv.Name, "--patch", `{"metadata": {"finalizers": ["example.com/backup"]}}`)
	t.Cleanup(func() { x.kubectl("patch", "pv", pv.Name, "--patch", noFinalizers) })
	x.deleteClaims(c)
	x.eventually("the sidecar has deleted the PV", func() error {
		if x.pv(pv.Name).DeletionTimestamp == nil {
			return errors.New("it has not")
		}
		return nil
	})
	x.wantExplained(pv.Name, "released", "has its certificate", "only its PersistentVolume is left", "kubectl cleanslate delete "+pv.Name)
}

func TestExplainKnowsASnapshotThatOutlivesItsObjects(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "db", class: nfsClass}
	x.bindWithoutPod(c)
	x.retainedSnapshot("copy", c)
	content := x.kubectl("get", "volumesnapshot", "copy", "--output=jsonpath={.status.boundVolumeSnapshotContentName}")
	id := x.kubectl("get", "volumesnapshotcontent", content, "--output=jsonpath={.status.snapshotHandle}")
	x.kubectl("delete", "volumesnapshot", "copy")
	x.kubectl("delete", "volumesnapshotcontent", content)

	x.wantExplained(id, "orphan", "nothing in the cluster stands for it", "kubectl cleanslate delete snapshot-")
	x.operate(0, saying("scrubbed"), "delete", id, "--yes")
}

func TestExplainAndDoctorKnowPVsThatTheRecyclerWillNotTake(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	static, onNode := x.newStaticPVs(1, "")[0].name, x.namespace+"-on-node"
	x.kubectl("patch", "pv", static, "--patch", `{"spec": {"persistentVolumeReclaimPolicy": "Recycle"}}`)
	x.wantExplained(static, "recycle-policy", "overwrites nothing", "kubectl cleanslate reclaim recycle "+static)
	x.kubectl("label", "pv", static, "cleanslate.io/reclaim=recycle")
	x.wantExplained(static, "not-opted-in", "the policy Recycle", "kubectl cleanslate reclaim recycle "+static)

	x.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, labels: {tenant: NAMESPACE}}, spec: {storageClassName: NAMESPACE,
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, hostPath: {path: %s}}}`, onNode, localPool)
	x.wantExplained(onNode, "foreign", "does not scrub it }") // with no offer to opt it in
	x.wantFinding(x.operate(1, nil, "doctor", "-o", "json"), "pool-exposed", "failure", onNode, "reaches into pool local at "+localPool)
}
