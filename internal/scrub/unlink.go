package scrub

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

// unlinkAll unlinks the entries that are still as they were seen.
func (t *tree) unlinkAll(ctx context.Context, entries []*entry) error {
	if err := t.refreshDirectories(ctx, entries); err != nil {
		return err
	}
	if err := t.all(ctx, interleave(entries), func(_ context.Context, e *entry) error {
		e.err = t.unlinkUnchanged(e)
		return nil
	}); err != nil {
		return err
	}
	var last *entry
	var open []int
	for _, e := range entries {
		if e.err != nil {
			continue
		}
		t.advanced, last = true, e
		if fd := e.detach(); fd >= 0 {
			open = append(open, fd)
		}
	}
	defer t.closeInBackground(open)
	if last == nil || t.fs.network || !t.overwriting {
		return nil
	}
	// The next checkpoint forgets these files, so a power cut must not bring
	// them back. A journal commits in order; a server has committed already.
	l, err := last.dir.List(last.dir.Force)
	if err == nil {
		defer l.Close()
		err = walk.RetryEINTR(func() error { return unix.Fsync(l.FD) })
	}
	if err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("flush %q: %w", last.dir.path(""), err)
	}
	return nil
}

func (t *tree) unlinkUnchanged(e *entry) error {
	freshness := unix.AT_STATX_FORCE_SYNC
	if t.top.CloseToOpen && e.file != nil {
		e.close() // whose reply brings the size and the times
		freshness = unix.AT_STATX_SYNC_AS_STAT
	}
	var now unix.Statx_t
	if err := e.dir.Force(func() (err error) {
		now, err = walk.StatChanges(e.dir.FD, e.name, freshness)
		return err
	}); err != nil {
		return err
	}
	if !unchanged(&e.seen, &now) {
		return errChanging
	}
	if e.Frozen() && e.FD >= 0 {
		_, _ = e.Thaw() // the unlink reports a failure
	}
	if t.takesRoom() {
		// NFS would keep an open file, and the next overwrite may need its blocks.
		e.close()
	}
	return t.unlink(e.dir, e.Node, e.name, 0)
}

// unchanged reports whether two stat results show the same file with the same content.
func unchanged(a, b *unix.Statx_t) bool {
	if a.Ino != b.Ino || a.Dev_major != b.Dev_major || a.Dev_minor != b.Dev_minor || walk.Kind(a) != walk.Kind(b) {
		return false
	}
	// The other kinds have no content, and may be losing their links in parallel.
	return walk.Kind(a) != unix.S_IFREG || a.Size == b.Size && a.Ctime == b.Ctime && a.Mtime == b.Mtime && a.Nlink == b.Nlink
}

// closeInBackground closes unlinked files while the next are overwritten. Closing
// frees their blocks, which with a discard takes longer than their scrub.
func (t *tree) closeInBackground(fds []int) {
	if len(fds) == 0 {
		return
	}
	t.closing.Wait()
	for share := range slices.Chunk(fds, len(fds)/fileWidth+1) {
		t.closing.Go(func() {
			for _, fd := range share {
				unix.Close(fd)
			}
		})
	}
}

// interleave takes an entry from each directory in turn. The kernel unlinks one name
// at a time in a directory, on NFS for a whole round trip.
func interleave(entries []*entry) []*entry {
	var rounds [][]*entry
	taken := map[*directory]int{}
	for _, e := range entries {
		round := taken[e.dir]
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], e)
		taken[e.dir]++
	}
	return slices.Concat(rounds...)
}
