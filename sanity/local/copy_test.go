package local

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestOnlyTheOwningNodeGrowsOrRestoresAVolume(t *testing.T) {
	parallel(t)
	a, b := rig.Start(t, rig.Options{}), rig.Start(t, rig.Options{Node: "node-b"})
	for _, nodes := range [][2]*rig.Driver{{a, b}, {b, a}} {
		owner, other := nodes[0], nodes[1]
		v := owner.MustCreate(t, rig.Block, 0)
		snapshot, target := owner.MustSnapshot(t, v), owner.MustPublish(t, v)
		_, err := other.Expand(rig.Context(t), v, target, 2*v.Size)
		if rig.WantCode(t, err, codes.FailedPrecondition, other.Node); rig.SizeAt(t, v, target) != v.Size {
			t.Error("the volume grew on another node's word")
		}
		if _, err = owner.Expand(rig.Context(t), v, target, 2*v.Size); err != nil || rig.SizeAt(t, v, target) != 2*v.Size {
			t.Errorf("the volume did not grow on its own node: %v", err)
		}
		owner.MustUnpublish(t, v, target)

		// Only this code has the claim scheduled again.
		_, err = other.Create(rig.Context(t), rig.Request{Kind: rig.Block, FromSnapshot: snapshot})
		rig.WantCode(t, err, codes.ResourceExhausted, "source's node")
		elsewhere := rig.Request{Kind: rig.Block}.CSI()
		elsewhere.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: []*csi.Topology{{Segments: map[string]string{kube.TopologyKey: owner.Node}}}}
		_, err = other.Controller.CreateVolume(rig.Context(t), elsewhere)
		rig.WantCode(t, err, codes.ResourceExhausted)
	}
}

func TestASnapshotRestoredIntoMoreRoomHasTheNewSizeAndStaysSparse(t *testing.T) {
	parallel(t)
	d := rig.Start(t, rig.Options{Settings: "overcommit: 100"})
	v, data := d.MustCreate(t, rig.Ext4, rig.GiB), rig.Random(rig.MiB)
	d.Fill(t, v, data)
	restored := d.MustCreateFrom(t, rig.Request{Kind: rig.Ext4, Size: 2 * rig.GiB, FromSnapshot: d.MustSnapshot(t, v)})
	if has, had := allocated(t, d.Pool().DataPath(t, restored.ID)), allocated(t, d.Pool().DataPath(t, v.ID)); has > had+rig.MiB {
		t.Errorf("the copy takes %d bytes, and its source %d", has, had)
	}
	target := d.MustPublish(t, restored)
	if size := rig.SizeAt(t, restored, target); size < 2*rig.GiB*9/10 {
		t.Errorf("the filesystem has %d bytes", size)
	}
	rig.WantData(t, restored, target, data)
	d.MustUnpublish(t, restored, target)
}

func TestACopyOfADirectoryKeepsTimesOwnersLinksAndAttributes(t *testing.T) {
	parallel(t)
	d := rig.Start(t, rig.Options{})
	v := d.MustCreate(t, rig.Directory, 0)
	root := d.MustPublish(t, v)
	old := time.Date(1999, 1, 2, 3, 4, 5, 678, time.UTC)
	rig.Check(t, errors.Join(
		os.Mkdir(root+"/dir", 0o750), os.WriteFile(root+"/dir/file", []byte("text"), 0o640), os.Link(root+"/dir/file", root+"/link"),
		rig.WriteAt(root+"/sparse", []byte("end"), 1<<32), os.Symlink("../outside", root+"/symlink"), unix.Mkfifo(root+"/fifo", 0o600),
		os.Chown(root+"/dir", 1000, 2000), os.Chown(root+"/link", 3000, 4000), os.Lchown(root+"/symlink", 5000, 6000), os.Chown(root, 7000, 8000),
		unix.Chmod(root+"/link", 0o4751), unix.Chmod(root, 0o1775),
		unix.Setxattr(root+"/link", "user.note", []byte("file"), 0), unix.Setxattr(root+"/dir", "user.note", []byte("dir"), 0),
		os.Chtimes(root+"/link", old, old), os.Chtimes(root+"/dir", old, old), os.Chtimes(root, old, old),
	))
	want := describeTree(t, root)
	d.MustUnpublish(t, v, root)

	for _, r := range []rig.Request{{FromVolume: v.ID}, {FromSnapshot: d.MustSnapshot(t, v)}} {
		copied := d.MustCreateFrom(t, r)
		target := d.MustPublish(t, copied)
		if got := describeTree(t, target); got != want {
			t.Errorf("the copy is\n%s\nand its source\n%s", got, want)
		}
		if size := allocated(t, target+"/sparse"); size > rig.MiB {
			t.Errorf("the sparse file takes %d bytes", size)
		}
		d.MustUnpublish(t, copied, target)
	}
}

func describeTree(t *testing.T, root string) string {
	t.Helper()
	var text strings.Builder
	rig.Check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		st, note := info.Sys().(*syscall.Stat_t), make([]byte, 16)
		n, _ := unix.Lgetxattr(path, "user.note", note)
		link, _ := os.Readlink(path)
		fmt.Fprintln(&text, "."+strings.TrimPrefix(path, root), info.Mode(), st.Uid, st.Gid, st.Nlink, info.ModTime().UTC(), link, string(note[:max(n, 0)]))
		if info.Mode().IsRegular() {
			fmt.Fprintf(&text, "\t%d bytes that end in %q\n", info.Size(), rig.ReadAt(t, path, 3, info.Size()-3))
		}
		return nil
	}))
	return text.String()
}

func TestACopyGoesOnBehindCallsThatTimeOutAndSurvivesAKill(t *testing.T) {
	eachKind(t, backings, func(t *testing.T, k rig.Kind) {
		d := rig.Start(t, rig.Options{})
		v, data := d.MustCreate(t, k, 0), rig.Random(32*rig.MiB)
		d.Fill(t, v, data)
		request := rig.Request{Name: rig.NewName(), Kind: k, FromVolume: v.ID}
		rig.Eventually(t, "the copy has begun", func() bool {
			_, _ = d.Create(rig.Within(t, 10*time.Millisecond), request)
			entries, _ := os.ReadDir(d.Pool().DataDir())
			return len(entries) > 1
		})
		d.Restart()
		clone := d.MustCreateFrom(t, request)
		d.WantFilled(t, clone, data)
		d.MustDelete(t, clone)
		d.MustDelete(t, v)
		wantEmpty(t, d)
	})
}

func TestClonesOfOneVolumeWaitForEachOtherAndNeedNoRetry(t *testing.T) {
	t.Parallel()
	d := rig.Start(t, rig.Options{})
	source := d.MustCreate(t, rig.Directory, 0)
	for i := range 200 {
		rig.Check(t, os.WriteFile(filepath.Join(d.Pool().DataPath(t, source.ID), fmt.Sprint(i)), []byte("data"), 0o600))
	}
	var clones sync.WaitGroup
	for range 5 {
		clones.Go(func() {
			if _, err := d.Create(rig.Context(t), rig.Request{Name: rig.NewName(), Kind: rig.Directory, FromVolume: source.ID}); err != nil {
				t.Error(err)
			}
		})
	}
	clones.Wait()
}
