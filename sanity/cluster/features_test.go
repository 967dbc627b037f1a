//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// sizes gives the bytes that the pod sees in each device or filesystem.
func (p *pod) sizes() map[string]int64 {
	p.t.Helper()
	var paths []string
	for _, c := range p.claims {
		paths = append(paths, c.path())
	}
	sizes := map[string]int64{}
	for name, text := range p.byClaim(p.sh(`for v; do
		if [ -b "$v" ]; then blockdev --getsize64 "$v"; else echo $(($(stat -fc '%b*%S' "$v"))); fi; done`, paths...)) {
		sizes[name], _ = strconv.ParseInt(text, 10, 64)
	}
	return sizes
}

// wantSize allows a filesystem a quarter for itself.
func (p *pod) wantSize(size string) {
	p.t.Helper()
	want, have := new(resource.MustParse(size)).Value(), p.sizes()
	for _, c := range p.claims {
		if got := have[c.name]; got > want || got < want*3/4 || c.block && got != want {
			p.t.Errorf("%s has %d bytes, want %s", c.name, got, size)
		}
	}
}

func (x *tenant) request(size string, claims ...claim) {
	x.t.Helper()
	args := []string{"patch", "--patch", fmt.Sprintf(`{"spec": {"resources": {"requests": {"storage": %q}}}}`, size)}
	for _, c := range claims {
		args = append(args, "pvc/"+c.name)
	}
	x.kubectl(args...)
}

// grow asks for a size, and waits until the claims have it.
func (x *tenant) grow(size string, claims ...claim) {
	x.t.Helper()
	x.request(size, claims...)
	x.eventually("the claims have grown", func() error {
		for _, c := range claims {
			if status := x.claimObject(c).Status; status.Capacity.Storage().String() != size {
				return fmt.Errorf("%s has %s and %v", c.name, status.Capacity.Storage(), status.Conditions)
			}
		}
		return nil
	})
}

// Local claims are on both nodes, where only the owner may act.
func TestClaimsGrowUnderRunningPods(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	a := x.startPod("a", x.A, claim{name: "a-ext4", class: "local-ext4"}, claim{name: "a-lvm", class: "lvm"},
		claim{name: "nfs-xfs", class: "nfs-xfs", size: xfsSize}, claim{name: "nfs-block", class: nfsImageClass, block: true})
	b := x.runPod("b", x.B, claim{name: "b-block", class: localClass, block: true}, claim{name: "b-encrypted", class: "local-encrypted"})
	a.waitRunning()
	inA, inB := a.fill(), b.fill()

	claims := slices.Concat(a.claims, b.claims)
	x.grow("512Mi", claims...)
	a.wantSize("512Mi")
	b.wantSize("512Mi")
	a.wantChecksums(inA)
	b.wantChecksums(inB)
	for _, c := range claims {
		for _, e := range x.events(x.namespace, c.name) {
			if strings.Contains(e.Reason, "ResizeFailed") {
				t.Errorf("%s has the event %s: %s", c.name, e.Reason, e.Message)
			}
		}
	}
}

func TestAClaimRaisedPastThePoolsRoomStillStartsItsPod(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	claims := []claim{{name: "local", class: localImageClass}, {name: "nfs", class: nfsImageClass, block: true}}
	before := x.runPod("before", x.B, claims...)
	filled := before.fill()

	const tooLarge = "10Ti"
	x.request(tooLarge, claims...)
	x.eventually("the resizer has passed the request on", func() error {
		for _, c := range claims {
			if size := x.bound(c).Spec.Capacity.Storage().String(); size != tooLarge {
				return fmt.Errorf("the PV of %s has %s", c.name, size)
			}
		}
		return nil
	})
	before.stop()
	after := x.runPod("after", x.B, claims...)
	after.wantSize("64Mi")
	after.wantChecksums(filled)

	server, err := x.Client.Discovery().ServerVersionWithContext(x.ctx)
	x.check(err)
	if version.MustParse(server.GitVersion).LessThan(version.MajorMinor(1, 32)) {
		return // a request cannot be lowered yet
	}
	x.request("128Mi", claims...)
	after.stop()
	lowered := x.runPod("lowered", x.B, claims...)
	x.grow("128Mi", claims...)
	lowered.wantSize("128Mi")
	lowered.wantChecksums(filled)
}

// snapshot takes one of each claim, under the claim's name.
func (x *tenant) snapshot(claims ...claim) {
	x.t.Helper()
	var manifest string
	for _, c := range claims {
		class := nfsClass
		if strings.HasPrefix(x.bound(c).Spec.CSI.Driver, "local") {
			class = localClass
		}
		manifest += fmt.Sprintf(`---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata: {name: %[1]s, namespace: NAMESPACE}
spec: {volumeSnapshotClassName: %s, source: {persistentVolumeClaimName: %[1]s}}
`, c.name, class)
	}
	x.apply("%s", manifest)
	x.waitSnapshots(len(claims))
}

// retainedSnapshot takes the tenant's one snapshot, of a claim on NFS, with the policy Retain.
func (x *tenant) retainedSnapshot(name string, of claim) {
	x.t.Helper()
	x.apply(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: NAMESPACE}, driver: nfs.csi.cleanslate.io, deletionPolicy: Retain}`)
	x.t.Cleanup(func() { x.kubectl("delete", "volumesnapshotclass", x.namespace) })
	x.apply(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s, namespace: NAMESPACE},
  spec: {volumeSnapshotClassName: NAMESPACE, source: {persistentVolumeClaimName: %s}}}`, name, of.name)
	x.waitSnapshots(1)
}

func (x *tenant) waitSnapshots(count int) {
	x.t.Helper()
	x.eventually("the snapshots are ready", func() error {
		list, err := x.Client.Discovery().RESTClient().Get().
			AbsPath("/apis/snapshot.storage.k8s.io/v1/namespaces", x.namespace, "volumesnapshots").DoRaw(x.ctx)
		if err == nil && strings.Count(string(list), `"readyToUse":true`) != count {
			err = errors.New(x.kubectl("get", "volumesnapshots", "--output=jsonpath={.items[*].status}"))
		}
		return err
	})
}

func TestRestoresAndClonesMountBesideTheirSources(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	directory, ext4 := claim{name: "directory", class: nfsClass}, claim{name: "ext4", class: "local-ext4"}
	xfs := claim{name: "xfs", class: "nfs-xfs", size: xfsSize}
	first := x.runPod("first", x.B, directory, ext4, xfs)
	filled := first.fill()
	first.stop()

	x.snapshot(directory, ext4)
	larger := claim{name: "ext4-restored", class: ext4.class, restoreOf: ext4.name, size: "128Mi"}
	second := x.runPod("second", x.B, directory, ext4, xfs, larger,
		claim{name: "directory-restored", class: directory.class, restoreOf: directory.name},
		claim{name: "ext4-clone", class: ext4.class, cloneOf: ext4.name},
		claim{name: "xfs-clone", class: xfs.class, cloneOf: xfs.name, size: xfsSize})
	second.wantChecksums(filled)
	(&pod{x, second.name, x.B, []claim{larger}}).wantSize(larger.size)

	pvs := x.allBound(second.claims...)
	x.leave()
	x.waitGone(pvs...)
	x.wantScrubbed(pvs...)
	x.eventually("both snapshots have certificates", func() error {
		all := slices.DeleteFunc(x.certificates(), func(c certificate.Certificate) bool {
			return c.Kind != "snapshot" || c.Outcome != certificate.Scrubbed
		})
		if len(all) != 2 {
			return fmt.Errorf("there are %+v", all)
		}
		return nil
	})
}

func TestEncryptedLVMAndEphemeralVolumesWorkAndAreScrubbed(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	p := x.runPod("pod", x.A,
		claim{name: "encrypted", class: "nfs-encrypted"},
		claim{name: "encrypted-block", class: "local-encrypted", block: true},
		claim{name: "lvm", class: "lvm"},
		claim{name: "lvm-block", class: "lvm", block: true},
		claim{name: "scratch", class: "local-ext4", ephemeral: true})
	p.wantSize("64Mi")
	p.wantChecksums(p.fill())
	claims := p.claims[:4]
	pvs, scratch := x.allBound(claims...), x.bound(claim{name: "pod-scratch"})
	if n := x.canaries("/export1"); n > 0 {
		t.Errorf("the server's disk has %d canaries of an encrypted volume", n)
	}
	hasKey := func(pv string) bool {
		_, err := x.Client.CoreV1().Secrets(keysNamespace).Get(x.ctx, pv, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			x.check(err)
		}
		return err == nil
	}
	for _, pv := range pvs[:2] {
		if !hasKey(pv.Name) {
			t.Errorf("%s has no key", pv.Spec.ClaimRef.Name)
		}
	}

	p.stop()
	x.waitGone(scratch)
	x.wantScrubbed(scratch)

	x.deleteClaims(claims...)
	x.waitGone(pvs...)
	for i, c := range x.wantScrubbed(pvs...) {
		if encrypted := i < 2; c.KeyDestroyed != encrypted || hasKey(c.Volume) || !encrypted && c.Assurance != certificate.Device {
			t.Errorf("claim %s has a key: %t, and the certificate %+v", c.Claim, hasKey(c.Volume), c)
		}
	}
	x.waitNodeClean(x.A, append(pvs, scratch)...)
}

func TestARestoreThatIsScheduledAwayFromItsSnapshotGoesToThatNode(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	db, restored := claim{name: "db", class: localClass}, claim{name: "restored", class: localClass, restoreOf: "db"}
	source := x.bindWithoutPod(db)
	x.snapshot(db)
	x.createClaims(restored)
	x.kubectl("annotate", "pvc", restored.name, selectedNode+"="+x.B.Name)
	if got, want := x.bound(restored).Spec.NodeAffinity.String(), source.Spec.NodeAffinity.String(); got != want {
		t.Errorf("its PV is tied to %s", got)
	}
}
