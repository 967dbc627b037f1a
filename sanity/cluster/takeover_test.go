//go:build cluster

package cluster

import (
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// imageAndDirectory are the two kinds of ReadWriteOnce volume on NFS.
func imageAndDirectory() []claim {
	return []claim{{name: "image", class: nfsImageClass}, {name: "directory", class: nfsClass}}
}

// mend brings a node and its driver back at the end of the test.
func (x *tenant) mend(n kube.Node) {
	x.t.Cleanup(func() {
		x.check(n.Start(x.ctx))
		x.check(n.Restore(x.ctx))
	})
}

func (x *tenant) takeOverFromDeadNode(lease time.Duration) {
	claims := imageAndDirectory()
	first := x.runPod("first", x.A, claims...)
	filled := first.fill()
	first.keepWriting()
	blocks := first.waitWritten()

	// The kubelet does not sync its vol_data.json, and can never remove a target
	// whose file a power cut has emptied. An older pod's would be on the disk.
	x.must(x.A.Run(x.ctx, "sync", "--file-system", kube.DefaultKubeletDir))
	x.mend(x.A)
	killed := time.Now()
	x.check(x.A.Kill(x.ctx))
	first.forceDelete()
	x.check(x.RestartControllerManager(x.ctx))
	second := x.runPod("second", x.B, claims...)
	took := time.Since(killed).Round(time.Second)
	x.t.Logf("with a lease of %s, the second pod ran %s after the power cut", lease, took)
	if took > lease+30*time.Second {
		x.t.Errorf("that is more than the lease plus 30 s")
	}
	second.wantChecksums(filled)
	second.wantBlocks(first, blocks)

	// The node comes back with the old pod's targets on its disk.
	x.check(x.A.Start(x.ctx))
	x.eventually("the kubelet has removed the old targets", func() error {
		_, err := x.A.Shell(x.ctx, `! find "$1/pods" -name "$2" -o -name "$3" | grep . >&2`,
			kube.DefaultKubeletDir, x.bound(claims[0]).Name, x.bound(claims[1]).Name)
		return err
	})
	x.waitNodeClean(x.A, x.allBound(claims...)...)
	second.wantChecksums(filled)
}

func TestDeadNodeDoesNotHoldAVolume(t *testing.T) {
	newTenant(t).takeOverFromDeadNode(kube.DefaultLease)
}

func TestCutOffNodeComesBackWithoutHarmAndCleansUp(t *testing.T) {
	x := newTenant(t)
	// Someone force-deletes one pod. Only the driver can end the other.
	kept := claim{name: "kept", class: nfsImageClass}
	forced, stranded := x.startPod("forced", x.A, imageAndDirectory()...), x.startPod("stranded", x.A, kept)
	for _, p := range []*pod{forced, stranded} {
		p.waitRunning()
		p.fill()
		p.keepWriting()
	}

	x.mend(x.A)
	x.check(x.A.Cut(x.ctx))
	forced.forceDelete()
	heir := x.runPod("heir", x.B, append(forced.claims, kept)...)
	// The old writers have blocks in flight, for places that the heir now fills.
	images := &pod{x, heir.name, x.B, []claim{forced.claims[0], kept}}
	const checksum = `for f; do dd if="$f" bs=1M iflag=direct status=none | md5sum; done`
	images.sh(`for f; do dd if=/dev/urandom of="$f" bs=1M count=1 conv=notrunc,fsync status=none; done`, images.files()...)
	before := images.sh(checksum, images.files()...)

	x.check(x.A.Restore(x.ctx))
	x.waitEvent(x.namespace, stranded.name, "LockLost", "lost its lock")
	stranded.waitDeleted()
	x.waitNodeClean(x.A, x.allBound(heir.claims...)...)

	if after := images.sh(checksum, images.files()...); after != before {
		t.Errorf("the heir's checksums went from\n%s\nto\n%s", before, after)
	}
	heir.wantChecksums(heir.fill())
	heir.stop()
	x.waitNodeClean(x.B, x.allBound(heir.claims...)...)
	for _, c := range images.claims {
		x.must(x.NFS.Run(x.ctx, "e2fsck", "-fn", x.dataPath(c)))
	}
}
