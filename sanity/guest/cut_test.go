//go:build lab

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// cutter is a driver whose copies of published volumes can be held before their first read.
type cutter struct {
	*rig.Driver
	t          *testing.T
	supervisor *faults.Supervisor
	disk       func() string // the raw disk, with all that was written to it
}

func newCutter(t *testing.T, pool string) *cutter {
	c := &cutter{t: t, supervisor: faults.New(t)}
	// QEMU translates a program anew at each address.
	sh(t, `echo 0 >/proc/sys/kernel/randomize_va_space`)
	switch pool {
	case "lvm":
		c.Driver = newLVM(t, mediumDisk)
		c.disk = func() string { sh(t, `blockdev --flushbufs "$1"`, mediumDisk); return mediumDisk }
	case "nfs":
		d, export := newOnExport(t, 512*rig.MiB, "")
		image, _ := export.RawDisk()
		c.Driver, c.disk = d, func() string { sh(t, `sync -f "$1"`, export.Dir); return image }
	default:
		disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 2 * rig.GiB, Mkfs: []string{"-E", "lazy_journal_init=1"}, Mount: "noinit_itable"})
		c.Driver = rig.New(t, rig.Options{PoolDir: disk.Dir, Settings: "overcommit: 4"})
		c.disk = func() string { sh(t, `sync -f "$1"`, disk.Dir); return disk.Image }
	}
	c.Launch = c.supervisor.Exec
	c.Start()
	return c
}

// hold stops each read of a cut until release. reached waits for the first.
func (c *cutter) hold() (reached, release func()) {
	var held atomic.Bool
	gate := make(chan struct{})
	c.supervisor.Decide(func(s faults.Step) faults.Fault {
		if s.Call != faults.Read {
			return faults.Pass()
		} else if name, _ := os.ReadFile("/sys/block/" + filepath.Base(s.Path) + "/dm/name"); !bytes.HasPrefix(name, []byte("cleanslate-cut_")) {
			return faults.Pass()
		}
		held.Store(true)
		return faults.Hold(gate)
	})
	release = sync.OnceFunc(func() { c.supervisor.Decide(nil); close(gate) })
	c.t.Cleanup(release)
	return func() { rig.Eventually(c.t, "the copy begins", held.Load) }, release
}

// cut asks for a snapshot, which must not be ready yet.
func (c *cutter) cut(name string, v rig.Volume) *csi.Snapshot {
	c.t.Helper()
	asked := time.Now()
	s, err := c.BeginSnapshot(rig.Context(c.t), name, v.ID, nil)
	rig.Check(c.t, err)
	if at := s.GetCreationTime().AsTime(); s.GetReadyToUse() || at.Before(asked) || at.After(time.Now()) {
		c.t.Fatalf("asked at %s, the answer is %v", asked, s)
	}
	return s
}

// finish waits for a snapshot, which must keep its id and its time.
func (c *cutter) finish(name string, s *csi.Snapshot) {
	c.t.Helper()
	_, err := c.Snapshot(rig.Context(c.t), name, s.GetSourceVolumeId(), nil)
	rig.Check(c.t, err)
	now, err := c.BeginSnapshot(rig.Context(c.t), name, s.GetSourceVolumeId(), nil)
	if rig.Check(c.t, err); now.GetSnapshotId() != s.GetSnapshotId() || !now.GetCreationTime().AsTime().Equal(s.GetCreationTime().AsTime()) {
		c.t.Errorf("%v has become %v", s, now)
	}
}

func (c *cutter) wantFailedForGood(name string, v rig.Volume, cause string) {
	c.t.Helper()
	for range 2 {
		ctx := rig.Context(c.t)
		err := rig.UntilDone(ctx, func() error { _, err := c.Snapshot(ctx, name, v.ID, nil); return err })
		rig.WantCode(c.t, err, codes.FailedPrecondition, "is not taken again", cause)
	}
}

func (c *cutter) wantRestored(v rig.Volume, snapshot string, data []byte) {
	c.t.Helper()
	restored := c.MustCreateFrom(c.t, rig.Request{Kind: v.Kind, Size: v.Size, FromSnapshot: snapshot})
	c.WantFilled(c.t, restored, data)
	c.MustDelete(c.t, restored)
}

// wantNothingLeft is for the end of a test that has deleted all.
func (c *cutter) wantNothingLeft() {
	c.t.Helper()
	c.CheckNoLeaks(c.t)
	found, err := audit.Canaries(c.disk())
	rig.Check(c.t, err)
	keys, _ := filepath.Glob(c.StateDir + "/volume-keys/*")
	posts, _ := filepath.Glob(c.Pool().State("cut-*"))
	mappings := strings.TrimPrefix(sh(c.t, `dmsetup ls`), "No devices found")
	if left := slices.Concat(c.Pool().Contents(c.t), keys, posts); len(left)+len(found) > 0 || mappings != "" {
		c.t.Errorf("left are %q, the mappings %q and the canaries %v", left, mappings, found)
	}
	for _, got := range c.Pool().Certificates(c.t) {
		if got.Outcome != certificate.Scrubbed {
			c.t.Errorf("%s is certified as %s", got.Volume, got.Outcome)
		}
	}
}

func (c *cutter) wantPlainLinear() {
	c.t.Helper()
	rig.Eventually(c.t, "the cut's devices have gone", func() bool { return !strings.Contains(sh(c.t, `dmsetup table`), " snapshot") })
}

func canaries(size int) []byte { return audit.NewCanary().Bytes(size) }

// eachCutter runs a test on a sample of the pools and kinds, or with the build tag slow on all.
func eachCutter(t *testing.T, sample []string, test func(*cutter, rig.Kind)) {
	for _, pool := range []string{"local", "nfs", "lvm"} {
		for _, k := range []rig.Kind{rig.Ext4, rig.XFS, rig.Block, encrypted(rig.Ext4).Kind, encrypted(rig.Block).Kind} {
			name := pool + "/" + k.Name
			if k.Parameters != nil {
				name += "-encrypted"
			}
			if slices.Contains(sample, name) || slow && (k.FSType != "xfs" || pool == "local") {
				t.Run(name, func(t *testing.T) { test(newCutter(t, pool), k) })
			}
		}
	}
}

func TestACutKeepsItsPointInTimeThroughAllThatTheTenantDoes(t *testing.T) {
	eachCutter(t, []string{"local/xfs", "nfs/ext4-encrypted", "lvm/ext4-encrypted"}, func(c *cutter, k rig.Kind) {
		t, v := c.t, c.MustCreate(c.t, k, max(16*rig.MiB, k.SmallSize()-16*rig.MiB))
		first, second, third := canaries(2*rig.MiB), canaries(2*rig.MiB), canaries(2*rig.MiB)
		target := c.MustPublish(t, v)
		// Kept open and not synced, as by a careless tenant.
		f, err := os.OpenFile(rig.DataFile(v, target), os.O_WRONLY|os.O_CREATE, 0o644)
		rig.Check(t, err)
		_, err = f.Write(first)
		rig.Check(t, err)

		reached, release := c.hold()
		early := c.cut("early", v)
		reached()
		rig.Check(t, f.Close())
		rig.Write(t, v, target, second)
		late := c.cut("late", v)
		before := rig.SizeAt(t, v, target)
		_, err = c.Expand(rig.Context(t), v, target, v.Size+32*rig.MiB)
		if rig.Check(t, err); rig.SizeAt(t, v, target) < before+16*rig.MiB {
			t.Error("the volume did not grow during the copy")
		}
		c.MustUnpublish(t, v, target)
		rig.WantCode(t, c.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "in use")
		c.Fill(t, v, third)
		_, err = c.Create(rig.Context(t), rig.Request{Kind: k, Size: v.Size, FromSnapshot: early.GetSnapshotId()})
		rig.WantCode(t, err, codes.FailedPrecondition, "not fully made")
		found, err := audit.Canaries(c.disk())
		if rig.Check(t, err); k.Parameters == nil && len(found) != 3 || k.Parameters != nil && len(found) > 0 {
			t.Errorf("during the copy the raw disk has %d of the tenant's 3 canaries", len(found))
		}

		release()
		c.finish("early", early)
		c.finish("late", late)
		c.CheckNoLeaks(t)
		c.WantFilled(t, v, third)
		if copies := c.MustDelete(t, v).Copies; len(copies) != 2 {
			t.Errorf("the source's certificate lists the copies %v", copies)
		}
		c.wantRestored(v, early.GetSnapshotId(), first)
		c.MustDeleteSnapshot(t, early.GetSnapshotId())
		c.wantRestored(v, late.GetSnapshotId(), second)
		c.MustDeleteSnapshot(t, late.GetSnapshotId())
		c.wantNothingLeft()
	})
}

// The tenant syncs a count to one place and then to another, so a copy that is no point
// in time has the second ahead, or more than one behind.
func TestACloneOfAVolumeUnderWritesHasItsWritesInOrder(t *testing.T) {
	eachCutter(t, []string{"local/block-encrypted", "nfs/ext4"}, func(c *cutter, k rig.Kind) {
		t, v := c.t, c.MustCreate(c.t, k, 0)
		const apart = 8 * rig.MiB
		target := c.MustPublish(t, v)
		rig.Write(t, v, target, canaries(apart))
		var synced atomic.Int64
		var stop atomic.Bool
		ended := make(chan error, 1)
		go func() {
			var err error
			for n := int64(1); err == nil && !stop.Load(); n++ {
				count := fmt.Appendf(nil, "%-4096d", n)
				err = errors.Join(rig.WriteAt(rig.DataFile(v, target), count, 0), rig.WriteAt(rig.DataFile(v, target), count, apart))
				synced.Store(n)
			}
			ended <- err
		}()
		rig.Eventually(t, "the tenant writes", func() bool { return synced.Load() > 0 })
		least := synced.Load()
		clone := c.MustCreateFrom(t, rig.Request{Kind: k, FromVolume: v.ID})
		stop.Store(true)
		rig.Check(t, <-ended)
		c.wantPlainLinear()

		beside := c.MustPublish(t, clone)
		var first, second int64
		_, err := fmt.Sscan(string(rig.ReadAt(t, rig.DataFile(v, beside), 20, 0))+string(rig.ReadAt(t, rig.DataFile(v, beside), 20, apart)), &first, &second)
		if rig.Check(t, err); second < least || first != second && first != second+1 || first >= synced.Load() {
			t.Errorf("the clone has the counts %d and %d; the tenant went from %d to %d meanwhile", first, second, least, synced.Load())
		}
		c.MustUnpublish(t, clone, beside)
		c.MustUnpublish(t, v, target)
		c.MustDelete(t, clone)
		c.MustDelete(t, v)
		c.wantNothingLeft()
	})
}

// interrupted has mishap befall a copy whose source the tenant has overwritten.
func (c *cutter) interrupted(k rig.Kind, mishap func(v rig.Volume, target string, s *csi.Snapshot, release func())) {
	t, v := c.t, c.MustCreate(c.t, k, 0)
	target, later := c.MustPublish(t, v), canaries(2*rig.MiB)
	rig.Write(t, v, target, canaries(4*rig.MiB))
	reached, release := c.hold()
	s := c.cut("snapshot", v)
	reached()
	rig.Write(t, v, target, later)
	mishap(v, target, s, release)

	c.MustDeleteSnapshot(t, s.GetSnapshotId())
	c.wantPlainLinear()
	another := c.MustSnapshot(t, v)
	c.MustUnpublish(t, v, target)
	c.WantFilled(t, v, later)
	c.wantRestored(v, another, later)
	c.MustDeleteSnapshot(t, another)
	c.MustDelete(t, v)
	c.wantNothingLeft()
}

func TestACrashAfterTheCutFailsTheSnapshotForGood(t *testing.T) {
	eachCutter(t, []string{"nfs/block", "lvm/block"}, func(c *cutter, k rig.Kind) {
		c.interrupted(k, func(v rig.Volume, _ string, _ *csi.Snapshot, release func()) {
			c.Kill()
			release()
			c.Start()
			c.wantFailedForGood("snapshot", v, "its driver was restarted")
		})
	})
}

func TestASnapshotCanBeDeletedDuringItsCopy(t *testing.T) {
	eachCutter(t, []string{"local/ext4"}, func(c *cutter, k rig.Kind) {
		c.interrupted(k, func(_ rig.Volume, _ string, s *csi.Snapshot, release func()) {
			rig.WantCode(c.t, c.DeleteSnapshot(rig.Within(c.t, 5*time.Second), s.GetSnapshotId()), codes.Aborted)
			if len(c.Pool().Certificates(c.t)) > 0 {
				c.t.Error("something was released while the node could still write to it")
			}
			release()
		})
	})
}

func TestAPoolThatFillsFailsTheSnapshotAndNotTheTenant(t *testing.T) {
	c := newCutter(t, "local")
	c.interrupted(rig.Block, func(v rig.Volume, target string, _ *csi.Snapshot, release func()) {
		filler := filepath.Join(c.PoolDir, "filler")
		sh(t, `for size in 1024 64 4 1; do while fallocate -o "$(stat -c %s "$1" 2>/dev/null || echo 0)" -l ${size}M "$1" 2>/dev/null; do :; done; done`, filler)
		c.wantLostTo(v, target, canaries(2*rig.MiB), release) // in blocks that the image has
		rig.Check(t, os.Remove(filler))
	})
}

func TestAStoreThatOverflowsFailsTheSnapshotAndNotTheTenant(t *testing.T) {
	c := newCutter(t, "lvm")
	v := c.MustCreate(t, rig.Block, 16*rig.MiB)
	target := c.MustPublish(t, v)
	// That leaves six extents of 4 MiB: four for the copy, and of the other two, one for the store.
	sh(t, `lvcreate --yes --name filler --zero n --extents $(($(vgs --noheadings --options vg_free_count lab) - 6)) lab`)
	reached, release := c.hold()
	s := c.cut("snapshot", v)
	reached()
	c.wantLostTo(v, target, canaries(8*rig.MiB), release)
	c.MustDeleteSnapshot(t, s.GetSnapshotId())
	c.MustUnpublish(t, v, target)
	c.MustDelete(t, v)
	sh(t, `lvremove --yes lab/filler`)
	c.wantNothingLeft()
}

// wantLostTo has the tenant write what the store has no room for, which must end the cut and reach the volume.
func (c *cutter) wantLostTo(v rig.Volume, target string, data []byte, release func()) {
	const offset = 2 * rig.MiB
	rig.Check(c.t, rig.WriteAt(target, data, offset))
	release()
	c.wantFailedForGood("snapshot", v, "the cut was lost")
	if sh(c.t, `blockdev --flushbufs "$1"`, target); !bytes.Equal(rig.ReadAt(c.t, target, len(data), offset), data) {
		c.t.Error("the write that ended the cut was lost")
	}
}

func TestOvercommitAdmitsNoCopyThatWouldFillThePool(t *testing.T) {
	disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 96 * rig.MiB})
	d := rig.Start(t, rig.Options{PoolDir: disk.Dir, Settings: "overcommit: 100"})
	v := d.MustCreate(t, rig.Block, 64*rig.MiB)
	target := d.MustPublish(t, v)
	rig.Write(t, v, target, canaries(48*rig.MiB))
	wantRefused := func() {
		_, err := d.Snapshot(rig.Context(t), rig.NewName(), v.ID, nil)
		rig.WantCode(t, err, codes.ResourceExhausted, "takes 48")
		_, err = d.Create(rig.Context(t), rig.Request{Kind: rig.Block, Size: v.Size, FromVolume: v.ID})
		rig.WantCode(t, err, codes.ResourceExhausted, "takes 48")
	}
	wantRefused()
	d.MustUnpublish(t, v, target)
	wantRefused()
}

func TestOnlyTheProcessThatPublishedALocalVolumeCutsIt(t *testing.T) {
	node := rig.Start(t, rig.Options{})
	v := node.MustCreate(t, rig.Block, 0)
	target := node.MustPublish(t, v)
	controller := rig.Start(t, rig.Options{PoolDir: node.PoolDir, StateDir: node.StateDir, Args: []string{"--role", "controller"}})
	_, err := controller.Snapshot(rig.Context(t), "snapshot", v.ID, nil)
	rig.WantCode(t, err, codes.FailedPrecondition, "another process has published it", "--role local")
	node.MustUnpublish(t, v, target)
}

// The server does here what ZFS does with zeros.
func TestAHoleThatAServerMakesAfterTheCutIsStillCopied(t *testing.T) {
	c := newCutter(t, "nfs")
	v, data := c.MustCreate(t, rig.Block, 0), slices.Concat(canaries(rig.MiB), make([]byte, 7*rig.MiB), canaries(rig.MiB))
	target := c.MustPublish(t, v)
	rig.Check(t, errors.Join(rig.WriteAt(target, data[:rig.MiB], 0), rig.WriteAt(target, data[8*rig.MiB:], 8*rig.MiB)))
	reached, release := c.hold()
	s := c.cut("snapshot", v)
	reached()
	rig.Check(t, rig.WriteAt(target, make([]byte, rig.MiB), 8*rig.MiB))
	sh(t, `fallocate --punch-hole --offset 8M --length 1M "$1"`, c.Pool().DataPath(t, v.ID))
	release()
	c.finish("snapshot", s)
	c.wantRestored(v, s.GetSnapshotId(), data)
	c.MustUnpublish(t, v, target)
}

func TestACopyUnderWayHasItsRoomReservedAndIsNoFaultAndCannotBeAbandoned(t *testing.T) {
	c := newCutter(t, "local")
	v := c.MustCreate(t, rig.Block, 0)
	target := c.MustPublish(t, v)
	rig.Write(t, v, target, canaries(8*rig.MiB))
	reserved := func() int {
		entries, err := os.ReadDir(c.Pool().State("ledger"))
		rig.Check(t, err)
		return len(entries)
	}
	reached, release := c.hold()
	s := c.cut("snapshot", v)
	if reached(); reserved() != 3 {
		t.Errorf("the volume, the copy and the store have %d reservations", reserved())
	}
	if r := c.Run(t, "explain", "snapshot"); !strings.Contains(r.Stdout, "is copying it") {
		t.Errorf("explain says %+v", r)
	}
	if r := c.Run(t, "volumes"); strings.Contains(r.Stdout+r.Stderr, "in the making") {
		t.Errorf("volumes says %+v", r)
	}
	if r := c.Run(t, "abandon", "snapshot", "--reason", "test", "--yes"); !strings.Contains(r.Stderr, "is still copying") {
		t.Errorf("abandon says %+v", r)
	}
	release()
	if c.finish("snapshot", s); reserved() != 1 {
		t.Errorf("%d reservations are left", reserved())
	}
	c.MustUnpublish(t, v, target)
}

// Backup tools freeze the filesystem in a hook before they ask.
func TestAFrozenFilesystemCanBeCut(t *testing.T) {
	c := newCutter(t, "local")
	v, data := c.MustCreate(t, rig.Ext4, 0), canaries(rig.MiB)
	target := c.MustPublish(t, v)
	rig.Write(t, v, target, data)
	sh(t, `fsfreeze --freeze "$1"`, target)
	id, err := c.Snapshot(rig.Context(t), "frozen", v.ID, nil)
	sh(t, `fsfreeze --unfreeze "$1"`, target)
	rig.Check(t, err)
	c.wantRestored(v, id, data)
	c.MustUnpublish(t, v, target)
}

func TestACopyOpensOnlyWithItsOwnKeyAtEachSectorSize(t *testing.T) {
	for _, sectorSize := range []int{512, 4096} {
		disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 256 * rig.MiB, SectorSize: sectorSize})
		d, kind := rig.Start(t, rig.Options{PoolDir: disk.Dir}), encrypted(rig.Block).Kind
		v, data := d.MustCreate(t, kind, 0), canaries(rig.MiB)
		blank := d.MustCreateFrom(t, rig.Request{Kind: kind, FromVolume: v.ID}) // of a volume that has no header yet
		d.Fill(t, blank, data)
		d.Fill(t, v, data)
		clone := d.MustCreateFrom(t, rig.Request{Kind: kind, FromVolume: v.ID})
		source, copied := d.Pool().DataPath(t, v.ID), d.Pool().DataPath(t, clone.ID)
		sh(t, `cryptsetup luksDump "$1" | grep -q "sector: $3 "; ! cryptsetup open --test-passphrase --key-file "$2" "$1"`,
			copied, filepath.Join(d.StateDir, "volume-keys", v.ID+".key"), fmt.Sprint(sectorSize))
		var st unix.Stat_t
		if rig.Check(t, unix.Stat(copied, &st)); st.Blocks*512 > 3*rig.MiB || bytes.Equal(rig.ReadAt(t, source, 512, rig.MiB), rig.ReadAt(t, copied, 512, rig.MiB)) {
			t.Errorf("the copy of 1 MiB takes %d bytes, or has its source's ciphertext", st.Blocks*512)
		}
		d.MustDelete(t, v)
		d.WantFilled(t, clone, data)
	}
}
