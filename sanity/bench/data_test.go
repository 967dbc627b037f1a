//go:build bench

package bench

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	piece     = 4 * rig.MiB
	smallFile = 4 * rig.KiB
)

// spread writes held bytes of random data, in pieces at even distances between
// from and to, and flushes them.
func spread(t *testing.T, path string, from, to, held int64) {
	t.Helper()
	buf, err := unix.Mmap(-1, 0, piece, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	rig.Check(t, err)
	defer func() { _ = unix.Munmap(buf) }()
	rand.Read(buf)
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o600)
	rig.Check(t, err)
	defer f.Close()
	stride := (to - from) / held * piece
	for i := range held / piece {
		_, err := f.WriteAt(buf, from+i*stride)
		rig.Check(t, err)
	}
	rig.Check(t, f.Sync())
	settle(t, path)
}

// imageHolding makes a Block volume of this size with held bytes in its image.
func imageHolding(t *testing.T, d *rig.Driver, size, held int64) rig.Volume {
	t.Helper()
	v := d.MustCreate(t, rig.Block, size)
	spread(t, d.Pool().DataPath(t, v.ID), 0, size, held)
	return v
}

// beside is a new name on the pool's filesystem that the driver knows nothing of.
func beside(d *rig.Driver) string { return filepath.Join(string(d.Pool()), "baseline-"+rand.Text()) }

// fullFile is the like of a full image, for a baseline.
func fullFile(t *testing.T, d *rig.Driver, size int64) string {
	t.Helper()
	path := beside(d)
	spread(t, path, 0, size, size)
	return path
}

// files describes the content of a directory.
type files struct {
	count       int
	perFolder   int // 0 puts all at the top
	filledEvery int // one in this many holds 4 KiB
	// onServer is where an NFS server has the pool. Files that are written there
	// are in no cache of the client, as is so for those of another node's pod.
	onServer string
}

func (f files) bytes() int64 { return int64((f.count+f.filledEvery-1)/f.filledEvery) * smallFile }

// write fills root, which is in d's pool.
func (f files) write(t *testing.T, d *rig.Driver, root string) {
	t.Helper()
	if f.onServer != "" {
		root = f.onServer + strings.TrimPrefix(root, string(d.Pool()))
	}
	content := make([]byte, smallFile)
	rand.Read(content)
	share := cmp.Or(f.perFolder, 100)
	rig.Check(t, inParallel((f.count+share-1)/share, runtime.NumCPU(), func(n int) error {
		path := root
		if f.perFolder > 0 {
			path = fmt.Sprintf("%s/%d/%d", root, n/100, n%100)
		}
		if err := os.MkdirAll(path, 0o755); err != nil {
			return err
		}
		dir, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(dir)
		for i := n * share; i < min((n+1)*share, f.count) && err == nil; i++ {
			if i%f.filledEvery == 0 {
				err = putFile(dir, strconv.Itoa(i), content)
			} else {
				err = unix.Mknodat(dir, strconv.Itoa(i), unix.S_IFREG|0o644, 0) // a third of the calls
			}
		}
		return err
	}))
	settle(t, root)
}

func putFile(dir int, name string, content []byte) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, content)
	return errors.Join(err, unix.Close(fd))
}

// inParallel calls fn for 0 to n-1, width at a time.
func inParallel(n, width int, fn func(int) error) error {
	var group errgroup.Group
	var next atomic.Int64
	for range width {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if err := fn(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
