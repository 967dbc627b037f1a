package sparse

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// copyInto copies a file of each content into dir, and syncs none at the end.
func copyInto(t *testing.T, dir string, contents ...[]byte) (copies []*os.File) {
	c, err := NewCopier(Pace{})
	check(t, err)
	defer c.Close()
	source := filepath.Join(t.TempDir(), "source")
	for i, content := range contents {
		check(t, os.WriteFile(source, content, 0o600))
		from, err := os.Open(source)
		check(t, err)
		defer from.Close()
		to, err := os.Create(filepath.Join(dir, strconv.Itoa(i)))
		check(t, err)
		t.Cleanup(func() { to.Close() })
		check(t, to.Truncate(int64(len(content))))
		check(t, c.File(t.Context(), Destination{File: to, As: fsuid.Identity{}.Do}, from, int64(len(content))))
		copies = append(copies, to)
	}
	check(t, c.Flush(t.Context()))
	return copies
}

func TestInvariant1AScrubFindsAllThatACopyWroteBeforeThePowerFailed(t *testing.T) {
	canary := []byte(rand.Text() + "-tenant")[:32]
	data := func(size int) []byte { return bytes.Repeat(canary, size/len(canary)) }
	for name, contents := range map[string][][]byte{
		"one file":        {data(1 << 20)},
		"many files":      {data(5000), data(100), data(70000)},
		"several batches": {data(batchSize + 1<<20)},
	} {
		t.Run(name, func(t *testing.T) {
			// Within the test, only a sync commits the journal.
			o := testenv.DiskOptions{FSType: "ext4", Size: 48 << 20, Mkfs: []string{"-b", "4096"}, Mount: "commit=600"}
			running, rebooted := testenv.NewDisk(t, o), testenv.NewDisk(t, o)
			rebooted.Unmount()
			for _, f := range copyInto(t, running.Dir, contents...) {
				// The data reaches the disk, as by writeback, and no metadata does.
				check(t, unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
			}
			testenv.Run(t, "cp", running.Image, rebooted.Image)
			if testenv.Count(t, rebooted.Image, canary) == 0 {
				t.Fatal("no data had reached the disk")
			}

			rebooted.Mount()
			root, err := os.Open(rebooted.Dir)
			check(t, err)
			_, err = scrub.Tree(t.Context(), root, scrub.Options{})
			root.Close()
			check(t, err)
			rebooted.Unmount()
			if n := testenv.Count(t, rebooted.Image, canary); n > 0 {
				t.Errorf("%d bytes of the copy are still on the disk", n*len(canary))
			}
		})
	}
}

func TestACopyIsEqualAndItsZerosAreHoles(t *testing.T) {
	random := func(size int) []byte {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		return data
	}
	const block = extent.BlockSize
	zeros := make([]byte, 3<<20)
	contents := [][]byte{random(10), slices.Concat(zeros, random(block), zeros[:block], random(2*block), zeros), zeros, random(batchSize + 10)}
	want := []int64{block, 3 * block, 0, batchSize + block}
	// Without extents, ext4 has no fallocate.
	for _, features := range []string{"extent", "^extent,^64bit"} {
		t.Run(features, func(t *testing.T) {
			disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 48 << 20, Mkfs: []string{"-b", "4096", "-O", features}})
			for i, f := range copyInto(t, disk.Dir, contents...) {
				check(t, f.Sync())
				var takes int64
				for r, err := range extent.Allocated(int(f.Fd()), 0) {
					check(t, err)
					takes += r.Length
				}
				got, err := os.ReadFile(f.Name())
				if check(t, err); !bytes.Equal(got, contents[i]) || takes != want[i] {
					t.Errorf("file %d: equal is %t, and it takes %d bytes, want %d", i, bytes.Equal(got, contents[i]), takes, want[i])
				}
			}
		})
	}
}
