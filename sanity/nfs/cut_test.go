//go:build lab

package nfs

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestTheNodeThatHasAVolumeCutsItForTheController(t *testing.T) {
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	a, b := startDriver(t, nodeA, "node", e.pool()), startDriver(t, nodeB, "all", e.pool())
	v, canary := b.mustCreate("source", ext4Image), newCanary()
	w := startWriter(t, nodeA, a.mustPublish(v)+"/data", canary, unhurried)
	synced := w.last("synced")
	id, err := b.snapshot("live", v)
	lab.Require(t, err)
	equal(t, "writes that failed", w.end(), 0)
	restored := b.mustCreate("restored", class{Kind: rig.Ext4, snapshot: id})
	holdsBlocks(t, nodeB, b.mustPublish(restored)+"/data", canary, synced)

	// A node that does not answer is asked once, until it shows that it is back.
	a.signal(syscall.SIGSTOP)
	_, err = b.snapshot("unanswered", v)
	fails(t, err, codes.FailedPrecondition, "node a did not answer")
	certificates := len(e.certificates())
	_, err = b.snapshot("unanswered", v)
	fails(t, err, codes.FailedPrecondition, "node a did not answer", "check that the driver runs")
	equal(t, "certificates after a retry", len(e.certificates()), certificates)
	a.signal(syscall.SIGCONT)
	var second string
	eventually(t, "the node is asked again", func() (err error) { second, err = b.snapshot("unanswered", v); return err })

	a.mustUnpublish(v)
	b.mustUnpublish(restored)
	for _, err := range []error{b.deleteSnapshot(id), b.deleteSnapshot(second), b.delete(restored), b.delete(v)} {
		lab.Require(t, err)
	}
	equal(t, "the pool holds", e.holds(), "")
	equal(t, "canaries", e.onDisk(canary), 0)
}

// slowReads lets the driver read a volume at only 256 KiB/s, so that its copy lasts.
const slowReads = `cd /sys/fs/cgroup; echo +io >cgroup.subtree_control; mkdir -p slow
	device=$(dirname "$(grep -l "$1" /sys/block/loop*/loop/backing_file)")
	echo "$(cat "$device/../dev") rbps=262144" >slow/io.max
	for cmdline in $(grep -las "$2/csi.soc[k]" /proc/[0-9]*/cmdline); do echo "$cmdline" | cut -d/ -f3 >slow/cgroup.procs; done`

// slowCopy is a snapshot that node a is copying, of a volume that its tenant has since overwritten.
type slowCopy struct {
	export
	a, b       *driver
	source     volume
	device, id string
	old, later string
}

func beginSlowCopy(t *testing.T) slowCopy {
	c := slowCopy{old: newCanary(), later: newCanary()}
	c.export, c.a, c.b = twoNodes(t)
	c.source = c.b.mustCreate("source", class{Kind: rig.Block, size: 64 * mib})
	c.device = c.a.mustPublish(c.source)
	sh(t, nodeA, `yes "$2" | dd of="$1" bs=1M count=32 iflag=fullblock oflag=direct conv=fsync status=none`, c.device, c.old)
	fill(t, nodeA, c.device, c.old)
	sh(t, nodeA, slowReads, rig.Token(c.source.id), c.a.dir)
	s, err := c.b.client.BeginSnapshot(c.b.call(), "interrupted", c.source.id, nil)
	lab.Require(t, err)
	c.id = s.GetSnapshotId()
	fill(t, nodeA, c.device, c.later)
	c.sh(`sync -f .`)
	return c
}

func (c slowCopy) awaitFailure(t *testing.T, cause string) {
	eventually(t, "the snapshot fails for good", func() error {
		_, err := c.b.snapshot("interrupted", c.source)
		return mismatch(err, codes.FailedPrecondition, "is not taken again", cause)
	})
}

// takeOver has b publish and delete the volume of a node that is away, and then lets that node come back.
func (c slowCopy) takeOver(t *testing.T, cause string, comeBack func()) {
	a, b, v := c.a, c.b, c.source
	holdsBlocks(t, nodeB, b.mustPublish(v), c.later, slots-1)
	c.awaitFailure(t, cause)
	lab.Require(t, b.deleteSnapshot(c.id))
	b.mustUnpublish(v)
	lab.Require(t, b.delete(v))

	comeBack()
	a.awaitDropped(v)
	eventually(t, "a's devices go", func() error {
		_, err := nodeA.Shell(t.Context(), `! grep -s "$1" /sys/block/dm-*/dm/name /sys/block/loop*/loop/backing_file`, rig.Token(v.id))
		return err
	})
	c.wantNothingLeft(t)
}

func (c slowCopy) wantNothingLeft(t *testing.T) {
	equal(t, "the pool holds", c.holds(), "")
	equal(t, "canaries", c.onDisk(c.old)+c.onDisk(c.later), 0)
}

func TestAPartitionDuringACopyFailsTheSnapshotAndLeavesNothing(t *testing.T) {
	beginSlowCopy(t).takeOver(t, "node a lost its lock", cut(t, nodeA))
}

func TestAPowerCutDuringACopyFailsTheSnapshotAndLeavesNothing(t *testing.T) {
	c := beginSlowCopy(t)
	nodeA.Kill()
	c.takeOver(t, "node a lost its lock", func() {
		lab.Require(t, nodeA.Start(t.Context()))
		lab.Require(t, lab.PrepareNFSClient(t.Context(), nodeA))
		c.a.configure(c.pool())
		c.a.start()
	})
}

func TestACopyOutlastsAPartitionInWhichNoOneTakesOver(t *testing.T) {
	needKernelServer(t, "which keeps a lapsed lock until another client wants it")
	c := beginSlowCopy(t)
	restore := cut(t, nodeA)
	time.Sleep(2 * machines.Server.Lease)
	restore()
	sh(t, nodeA, `cd /sys/fs/cgroup; for pid in $(cat slow/cgroup.procs); do echo "$pid" >cgroup.procs || true; done`)
	eventually(t, "the snapshot turns ready", func() error { _, err := c.b.snapshot("interrupted", c.source); return err })

	restored := c.b.mustCreate("restored", class{Kind: rig.Block, size: 64 * mib, snapshot: c.id})
	holdsBlocks(t, nodeB, c.b.mustPublish(restored), c.old, slots-1)
	holdsBlocks(t, nodeA, c.device, c.later, slots-1)
	c.a.mustUnpublish(c.source)
	c.b.mustUnpublish(restored)
	lab.Require(t, errors.Join(c.b.deleteSnapshot(c.id), c.b.delete(restored), c.b.delete(c.source)))
	c.wantNothingLeft(t)
}
