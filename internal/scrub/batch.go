package scrub

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

const (
	maxBatch   = 2048      // entries; it bounds descriptors and the checkpoint's size
	batchBytes = 128 << 20 // between checkpoints
)

// entry is a name in a batch, of anything but a directory.
type entry struct {
	*walk.Node
	dir  *directory
	name string
	err  error // why it stays

	file     *target
	planned  []extent.Range
	written  []extent.Range
	unsynced bool         // it relies on the batch's shared flush
	stepwise bool         // it turned out not to suit a batch
	seen     unix.Statx_t // as it was before its read-back
}

func (e *entry) close() {
	if e.file != nil {
		unix.Close(e.file.fd)
		e.file = nil
	}
	e.Close()
}

// detach hands over the one descriptor that e has open.
func (e *entry) detach() (fd int) {
	if fd, e.FD = e.FD, -1; e.file != nil {
		fd, e.file = e.file.fd, nil
	}
	return fd
}

func (t *tree) enqueue(ctx context.Context, d *directory, name string) error {
	d.refs++
	t.batch = append(t.batch, &entry{dir: d, name: name})
	if len(t.batch)+t.openDirs-d.depth < t.descriptors {
		return nil
	}
	return t.drain(ctx)
}

// drain processes the batch and releases it.
func (t *tree) drain(ctx context.Context) error {
	err := t.dispose(ctx)
	return errors.Join(err, t.release(err != nil))
}

// release ends the batch, and removes the directories that it emptied unless failed.
func (t *tree) release(failed bool) (err error) {
	for _, e := range t.batch {
		e.close()
		if !failed && err == nil {
			err = t.leave(e.dir, e.name, e.err)
		}
		err = errors.Join(err, t.drop(e.dir, failed || err != nil))
	}
	t.batch = nil
	return err
}

// all calls fn in parallel for the entries that have not failed and are not left to scrubLarge.
func (t *tree) all(ctx context.Context, entries []*entry, fn func(context.Context, *entry) error) error {
	return t.each(ctx, len(entries), fileWidth, func(ctx context.Context, i int) error {
		if entries[i].err != nil || entries[i].stepwise {
			return nil
		}
		return fn(ctx, entries[i])
	})
}

func (t *tree) dispose(ctx context.Context) error {
	if err := t.throttle(ctx, 0); err != nil {
		return err
	}
	if err := t.all(ctx, t.batch, func(_ context.Context, e *entry) error {
		e.err = t.look(e)
		return nil
	}); err != nil {
		return err
	}
	var plain, files []*entry
	met := make(map[uint64]bool, len(t.batch))
	for _, e := range t.batch {
		switch {
		case e.err != nil:
		case t.recounting != nil:
			if bytes, ok := t.recounting[t.id(e.Node)]; ok {
				delete(t.recounting, t.id(e.Node))
				t.cp.Files, t.cp.Bytes = t.cp.Files-1, t.cp.Bytes-bytes
			}
		case e.Kind() != unix.S_IFREG:
			plain = append(plain, e)
		case e.Stat.Nlink > 1:
			e.err = t.unlinkSpare(e)
		case !t.overwriting:
			plain = append(plain, e)
		case met[t.id(e.Node)]:
			e.err = errChanging // listed twice
		default:
			met[t.id(e.Node)] = true
			files = append(files, e)
		}
	}
	for _, e := range plain {
		e.seen = e.Stat
	}
	if err := t.unlinkAll(ctx, plain); err != nil {
		return err
	}
	// A listing is in hash order. Inode order is closer to that on the disk.
	slices.SortFunc(files, func(a, b *entry) int { return cmp.Compare(a.Stat.Ino, b.Stat.Ino) })
	return t.scrubFiles(ctx, files)
}

// look opens and examines an entry, and refuses a mount point or a directory.
func (t *tree) look(e *entry) (err error) {
	if t.fs.network && t.recounting == nil {
		if err := claimSillyName(e); err != nil {
			return err
		}
	}
	if e.Node, err = e.dir.Child(e.name, e.dir.Force); err != nil {
		return err
	}
	switch {
	case e.MountedIn(e.dir.Node):
		return errMounted
	case e.Kind() == unix.S_IFDIR:
		return errChanging
	case t.fs.network && !t.opensNext(e):
		return e.Examine(unix.AT_STATX_FORCE_SYNC)
	}
	return nil
}

// weight is the most that a file's scrub reads or writes.
func (t *tree) weight(e *entry) int64 {
	if t.fs.mapped {
		return int64(e.Stat.Blocks) * 512
	}
	return max(int64(e.Stat.Blocks)*512, int64(e.Stat.Size))
}

// scrubFiles takes small files in groups, and then the others one by one.
func (t *tree) scrubFiles(ctx context.Context, files []*entry) error {
	for rest := files; len(rest) > 0; {
		allowed, err := t.allowance(ctx, batchBytes)
		if err != nil {
			return err
		}
		var group []*entry
		for free := allowed; len(rest) > 0; rest = rest[1:] {
			e, weight := rest[0], t.weight(rest[0])
			if weight > min(firstStep, allowed) || t.id(e.Node) == t.cp.Cursor.Inode {
				e.stepwise = true
				continue
			}
			if free -= weight; free < 0 {
				break
			}
			group = append(group, e)
		}
		if err := t.scrubGroup(ctx, group); err != nil {
			return err
		}
	}
	for _, e := range files {
		if e.stepwise {
			if err := t.scrubLarge(ctx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// scrubGroup scrubs small files with one flush and one checkpoint for all of them.
func (t *tree) scrubGroup(ctx context.Context, group []*entry) error {
	budgeted, stream := t.takesRoom(), keyed(newStream())
	if err := t.all(ctx, group, func(_ context.Context, e *entry) error {
		return t.planEntry(e, budgeted)
	}); err != nil {
		return err
	}
	if err := t.recordPlacements(group); err != nil {
		return err
	}
	if err := t.all(ctx, group, func(ctx context.Context, e *entry) error {
		return t.overwriteSmall(ctx, e, stream)
	}); err != nil {
		return err
	}
	t.cp.Placed = encodePairs(t.placed)
	for _, e := range group {
		if e.unsynced {
			if err := e.file.flush(); err != nil {
				return err
			}
			break
		}
	}
	if err := t.all(ctx, group, func(ctx context.Context, e *entry) error {
		if e.file == nil {
			return nil
		}
		return e.file.readBack(ctx, e.written)
	}); err != nil {
		return err
	}

	var verified []*entry
	for _, e := range group {
		if e.err == nil && !e.stepwise {
			verified = append(verified, e)
			t.cp.Files, t.cp.Bytes = t.cp.Files+1, t.cp.Bytes+length(e.written)
			t.cp.Counted = appendPair(t.cp.Counted, t.id(e.Node), length(e.written))
		}
	}
	if len(verified) == 0 {
		return nil
	}
	if err := t.save(); err != nil {
		return err
	}
	if err := t.unlinkAll(ctx, verified); err != nil {
		return err
	}
	for _, e := range verified {
		if e.err != nil {
			t.cp.Files, t.cp.Bytes = t.cp.Files-1, t.cp.Bytes-length(e.written)
		}
		e.planned, e.written = nil, nil
	}
	t.cp.Counted = nil
	return nil
}

// open makes e a target, if it is still a file with this one name.
func (t *tree) open(e *entry, width int) error {
	if e.file != nil {
		e.file.width = width
		return nil
	}
	fd, flags := -1, unix.O_RDWR
	if t.top.CloseToOpen {
		flags |= unix.O_DIRECT // so the server grants no delegation, which would have to be returned
	}
	reopen := func() (err error) {
		fd, err = walk.Reopen(e.FD, flags)
		return err
	}
	err := e.Force(reopen)
	if walk.Denied(err) && t.opensNext(e) { // the cached owner or mode may be out of date
		if err = e.Examine(unix.AT_STATX_FORCE_SYNC); err == nil && e.Stat.Nlink != 1 {
			err = errChanging
		} else if err == nil {
			err = e.Force(reopen)
		}
	}
	if err != nil {
		return err
	}
	e.Close()
	e.file = &target{run: t.run, fd: fd, name: e.dir.path(e.name), width: width}
	st, err := walk.Stat(fd, "", 0)
	if err != nil {
		return err
	} else if st.Nlink != 1 {
		return errChanging
	}
	if t.top.CloseToOpen {
		e.Stat = st
	}
	e.file.goDirect(&st)
	e.file.noteJournalling()
	return nil
}

// planEntry opens and plans a small file. Unless its group was budgeted for room,
// one that turns out to need some is left to scrubLarge.
func (t *tree) planEntry(e *entry, budgeted bool) (err error) {
	if e.Stat.Size == 0 && e.Stat.Blocks == 0 {
		if e.Frozen() {
			e.Loosen()
			e.err = e.Examine(0)
		}
		e.seen = e.Stat
		return nil
	}
	if e.err = t.open(e, 1); e.err != nil {
		return nil
	}
	e.planned, err = e.file.planSmall(&e.Stat)
	shared := slices.ContainsFunc(e.planned, func(c extent.Range) bool { return c.Shared })
	e.stepwise = (shared && !budgeted) || len(e.planned) == maxChunks || t.weight(e) > firstStep
	return err
}

// overwriteSmall writes all that planEntry found.
func (t *tree) overwriteSmall(ctx context.Context, e *entry, stream pattern) (err error) {
	f, chunks := e.file, e.planned
	if f == nil {
		return nil // it is empty
	}
	f.pattern = pattern{block: stream.block, file: t.id(e.Node)}
	// The shared flush carries no file's own metadata, cached pages or COMMIT.
	shareFlush := t.fs.oneFlush && !slices.ContainsFunc(chunks, func(c extent.Range) bool { return c.Unwritten || c.Shared })
	if e.written, err = f.overwrite(ctx, chunks); durable.Full(err) {
		e.err = err
		return f.checkPlacement(placementOf(chunks))
	} else if err != nil {
		return err
	}
	if e.unsynced = shareFlush && !f.cached.Load(); !e.unsynced {
		if err := f.flush(); err != nil {
			return err
		}
	}
	if e.seen, e.err = walk.Stat(f.fd, "", unix.AT_STATX_FORCE_SYNC); e.err != nil {
		return nil
	}
	// A write between the plan and that stat shows up in a new plan.
	end := int64(0)
	if len(chunks) > 0 {
		end = chunks[len(chunks)-1].End()
	}
	if t.fs.network && int64(e.seen.Size) <= end && length(chunks) == end {
		f.noteHidden(&e.seen, length(e.written))
		return nil // no gap in which to find anything, so spare the round trips
	}
	l, err := f.layout(everything)
	if err != nil {
		return err
	}
	if t.noteIfMoved(placementOf(chunks), l.placement.digest()) && e.unsynced {
		// The shared flush would not make the file's new map durable.
		e.unsynced, err = false, f.flush()
	}
	if err == nil && (l.known+l.unknown > length(chunks) || l.unwritten) {
		// A lost write leaves the same trace, and must fail as one.
		if err = f.readBack(ctx, e.written); err == nil {
			e.err = errChanging
		}
	}
	f.noteHidden(&e.seen, length(e.written))
	return err
}
