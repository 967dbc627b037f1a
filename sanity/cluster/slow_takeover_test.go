//go:build cluster && slow

package cluster

import (
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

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
