package scrub

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// maxDepth is how far a scrub descends. Deeper directories are moved to the top, so
// that descriptors and memory stay bounded.
const maxDepth = 24

// Tree empties dir: each file is overwritten, flushed, read back and counted in
// a checkpoint before it is unlinked. Only server snapshots stay, with their
// caveat. dir may be an O_PATH descriptor; the caller removes it.
func Tree(ctx context.Context, dir *os.File, o Options) (record.Checkpoint, error) {
	return empty(ctx, dir, o, true)
}

// Remove empties dir with the guards of Tree, but overwrites and counts nothing.
func Remove(ctx context.Context, dir *os.File, o Options) (record.Checkpoint, error) {
	return empty(ctx, dir, o, false)
}

// tree walks a directory in passes, until one finds nothing more to do.
type tree struct {
	*run
	top         *directory
	overwriting bool
	descriptors int // how many a batch may hold; two can be open

	batch    []*entry
	closing  sync.WaitGroup // unlinked files of the batch before
	openDirs int            // how many directories are open
	links    links
	// recounting maps inode to size for the files that the checkpoint counted. It is set
	// only during the pass that looks for those that were not unlinked.
	recounting map[uint64]int64
	// placed is the checkpoint's Placed, without the files that have been seen since.
	placed map[uint64]int64

	left     leftovers // of this pass
	advanced bool      // this pass changed something
}

// directory is an open directory. It is removed when its last reference is dropped.
type directory struct {
	*walk.Node
	parent       *directory
	name         string
	depth        int
	refs         int
	nonEmpty     bool // something in it is known to stay for now
	snapshotName bool // it is named like a server's directory of snapshots
}

func (d *directory) path(name string) string {
	for ; d != nil; d = d.parent {
		name = d.name + "/" + name
	}
	return name
}

func empty(ctx context.Context, dir *os.File, o Options, overwriting bool) (record.Checkpoint, error) {
	return start(dir, o, func(r *run) error { return r.empty(ctx, dir, overwriting) })
}

func (r *run) empty(ctx context.Context, dir *os.File, overwriting bool) error {
	root, err := walk.Borrow(dir, r.fs.network)
	if err != nil {
		return err
	}
	root.CloseToOpen = r.fs.network && isNFS4(r.fd)
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	t := &tree{
		run: r, top: &directory{Node: root, name: dir.Name()}, overwriting: overwriting,
		descriptors: int(min(max(limit.Cur/32, 8), maxBatch)), links: newLinks(maxLinks),
	}
	defer t.closing.Wait()
	if root.Frozen() {
		root.Loosen()
	}
	if overwriting {
		r.noteFilesystem()
		t.placed = decodePairs(r.cp.Placed)
		if err := t.prepare(ctx); err != nil {
			return err
		}
	}
	if err := t.passes(ctx); err != nil {
		return err
	}
	r.cp.Total, r.cp.Placed = r.cp.Bytes, nil
	r.showTotals()
	return nil
}

// prepare estimates the work, and takes the files that were counted but not
// unlinked out of the totals: they are scrubbed again like any other.
func (t *tree) prepare(ctx context.Context) error {
	if t.cp.Total == 0 {
		// If the estimate fails, the scrub itself will report the error.
		if found, err := t.survey(ctx, t.top.Node); err == nil {
			t.cp.Total = t.cp.Bytes + found.Bytes
		}
	}
	if len(t.cp.Counted) > 0 {
		before := t.cp
		t.recounting = decodePairs(t.cp.Counted)
		if err := t.pass(ctx); err != nil {
			t.cp = before
			return err
		}
		t.recounting, t.cp.Counted = nil, nil
	}
	t.showTotals()
	return nil
}

func (t *tree) passes(ctx context.Context) error {
	for idle, advanced := 0, false; ; {
		if err := t.pass(ctx); err != nil {
			return err
		}
		// The pass did not meet the cursor's file, so that is unlinked.
		advanced = advanced || t.advanced || t.cp.Cursor != record.Cursor{}
		t.cp.Cursor = record.Cursor{}
		switch {
		case t.links.advance():
		case advanced:
			idle, advanced = 0, false
		case t.left.transient && idle < maxRounds:
			if err := sleep(ctx, 50*time.Millisecond<<idle); err != nil {
				return err
			}
			idle++
		default:
			return t.left.err()
		}
	}
}

func (t *tree) pass(ctx context.Context) error {
	t.left, t.advanced = leftovers{}, false
	err := t.walk(ctx, t.top)
	if err == nil {
		return t.drain(ctx)
	}
	return errors.Join(err, t.release(true))
}

func (t *tree) walk(ctx context.Context, d *directory) error {
	if err := t.throttle(ctx, 0); err != nil {
		return err
	}
	l, err := d.List(d.Force)
	if err != nil {
		return t.leave(d, "", err)
	}
	defer l.Close()
	for {
		name, maybeDir, err := l.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return t.leave(d, "", err)
		case maybeDir:
			err = t.descend(ctx, d, name)
		default:
			err = t.enqueue(ctx, d, name)
		}
		if err != nil {
			return err
		}
	}
}

func (t *tree) descend(ctx context.Context, d *directory, name string) error {
	n, err := d.Child(name, d.Force)
	if err != nil {
		return t.leave(d, name, err)
	}
	if n.Kind() != unix.S_IFDIR {
		n.Close()
		return t.enqueue(ctx, d, name)
	}
	switch {
	case (walk.SnapshotName(name) || d.snapshotName) && walk.ProbeSnapshots(d.Node, n, name, workingName()):
		n.Close()
		t.note(record.ServerSnapshots)
		d.nonEmpty = true
		return nil
	case n.MountedIn(d.Node):
		n.Close()
		return t.leave(d, name, errMounted)
	case d.depth == maxDepth:
		defer n.Close()
		d.nonEmpty = true
		if t.recounting != nil {
			return nil
		}
		err := t.withReserve(func() error { return walk.Move(d.Node, n, name, t.top.Node, workingName()) })
		t.advanced = t.advanced || err == nil
		return t.leave(d, name, err)
	}
	if n.Frozen() {
		n.Loosen()
	}
	sub := &directory{Node: n, parent: d, name: name, depth: d.depth + 1, refs: 1, snapshotName: walk.SnapshotName(name)}
	d.refs++
	t.openDirs++
	err = t.walk(ctx, sub)
	return errors.Join(err, t.drop(sub, err != nil))
}

// drop releases a reference to d. With the last one it removes d, unless failed is set.
func (t *tree) drop(d *directory, failed bool) error {
	if d.refs--; d.refs > 0 || d.parent == nil {
		return nil
	}
	d.Close()
	t.openDirs--
	var err error
	if !failed && t.recounting == nil {
		// Try even if entries remain: a server may not count snapshots as content.
		err = t.unlink(d.parent, d.Node, d.name, unix.AT_REMOVEDIR)
		t.advanced = t.advanced || err == nil
		if d.nonEmpty && err != nil {
			d.parent.nonEmpty, err = true, nil
		}
		err = t.leave(d.parent, d.name, err)
	}
	return errors.Join(err, t.drop(d.parent, failed || err != nil))
}

// unlink removes a name of n. On NFS, n must be closed.
func (t *tree) unlink(d *directory, n *walk.Node, name string, flags int) error {
	return t.withReserve(func() error {
		return d.Change(n, func() error { return unix.Unlinkat(d.FD, name, flags) })
	})
}

// leave records that err keeps an entry in place for now. It returns an error only if
// the scrub must stop.
func (t *tree) leave(d *directory, name string, err error) error {
	if err == nil {
		return nil
	}
	d.nonEmpty = true
	return t.left.add(d.path(name), err)
}

// id identifies a file within the tree. Device numbers change with a remount, so they
// are used only where one mount has several, as on btrfs.
func (t *tree) id(n *walk.Node) uint64 {
	if n.Stat.Dev_major == t.top.Stat.Dev_major && n.Stat.Dev_minor == t.top.Stat.Dev_minor {
		return n.Stat.Ino
	}
	return n.Stat.Ino ^ unix.Mkdev(n.Stat.Dev_major, n.Stat.Dev_minor)<<40
}
