package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// filesPerBatch share one sync, and each holds three descriptors until then.
const filesPerBatch = 512

// Builder creates each file as its owner, because chown fails under root_squash. So a
// new directory has mode 0777 until it is filled; nobody else can reach it yet.
type Builder struct {
	// links holds an extra hard link to each file that has several, so that they cost no
	// memory. It lies inside the copy, where a scrub finds it.
	links      *walk.Entry
	remote     bool
	data       *sparse.Copier
	unfinished []unfinished
	loaded     int // bytes of attributes in unfinished
}

// unfinished is a file whose data may still be buffered. Its attributes are set later,
// because a write would change them.
type unfinished struct {
	to    *walk.Entry
	model Model
	out   *os.File
}

// Options describe where a tree is built.
type Options struct {
	// Scratch names a directory that lies at the top for the time.
	Scratch string
	Remote  bool
	Pace    sparse.Pace
}

// Build has fill add to the empty directory top, makes that like its model, and syncs it all.
func Build(ctx context.Context, top *walk.Entry, model Model, o Options, fill func(*Builder) error) error {
	data, err := sparse.NewCopier(o.Pace)
	if err != nil {
		return err
	}
	defer data.Close()
	b := &Builder{remote: o.Remote, data: data}
	defer b.closeFiles()
	err = b.build(ctx, top, model, o.Scratch, fill)
	if errors.Is(err, fs.ErrPermission) {
		return problem.Refused.Errorf("%w: the storage denies this even to the file's owner; change its owner or mode, or export with no_root_squash", err)
	}
	if errors.Is(err, unix.EFBIG) {
		return problem.Refused.Errorf("%w: a file this close to the largest size cannot be copied: shorten or remove it", err)
	}
	return err
}

func (b *Builder) build(ctx context.Context, top *walk.Entry, model Model, scratch string, fill func(*Builder) error) error {
	// Opened first, so that it sees every failed write from here on.
	dir, err := top.OpenUp()
	if err != nil {
		return err
	}
	defer dir.Close()
	// Remove what an earlier attempt set, or what was inherited from the pool's directory.
	names, _ := attributeNames(top)
	for _, name := range names {
		if strings.HasPrefix(name, "system.posix_acl") || strings.HasPrefix(name, "user.") {
			_ = top.Try(func() error { return unix.Removexattr(top.ProcPath(), name) })
		}
	}
	if err := errors.Join(top.Chmod(0o777), unix.Mkdirat(top.FD, scratch, 0o700)); err != nil {
		return top.Failed("preparing", err)
	}
	if b.links, err = top.Subdirectory(scratch); err != nil {
		return err
	}
	defer b.links.Close()
	if err := unix.Chmod(b.links.ProcPath(), 0o777); err != nil {
		return b.links.Failed("preparing", err)
	}
	if err := fill(b); err != nil {
		return err
	}
	if err := b.finishFiles(ctx); err != nil {
		return err
	}
	err = b.links.Each(ctx, func(e *walk.Entry) error { return unix.Unlinkat(b.links.FD, e.Name, 0) })
	if err == nil {
		err = unix.Unlinkat(top.FD, scratch, unix.AT_REMOVEDIR)
	}
	if err != nil {
		return b.links.Failed("removing", err)
	}
	if err := model.apply(top); err != nil {
		return err
	}
	return top.Failed("syncing", unix.Syncfs(int(dir.Fd())))
}

// Content fills a new file. Only the function for its kind is called.
type Content struct {
	Directory func(*walk.Entry) error
	Data      func(*sparse.Copier, sparse.Destination) error
}

// Add makes a file in parent. The names that are added with one link, if it is not
// empty, become one file.
func (b *Builder) Add(ctx context.Context, parent *walk.Entry, m Model, link string, c Content) error {
	failed := func(doing string, err error) error {
		return (&walk.Entry{Name: m.Name, Parent: parent}).Failed(doing, err)
	}
	try := func(fn func() error) error {
		return fsuid.OrOwner(m.UID, m.GID, func() error { return walk.RetryEINTR(fn) })
	}
	if link != "" {
		err := try(func() error { return unix.Linkat(b.links.FD, link, parent.FD, m.Name, 0) })
		if errors.Is(err, unix.EMLINK) { // this is the last name, and our own is one too many
			err = try(func() error { return unix.Renameat(b.links.FD, link, parent.FD, m.Name) })
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return failed("linking the copy", err)
		}
	}
	if err := m.create(parent); err != nil {
		return failed("making the copy", err)
	}
	to, err := parent.Child(m.Name)
	if err != nil {
		return err
	}
	defer to.Close()
	switch {
	case m.Kind() == unix.S_IFDIR:
		err = c.Directory(to)
	case link != "":
		err = failed("linking the copy", try(func() error { return unix.Linkat(parent.FD, m.Name, b.links.FD, link, 0) }))
	}
	if err != nil {
		return err
	}
	if m.Size > 0 {
		return b.write(ctx, to, m, c)
	}
	return m.apply(to)
}

func (b *Builder) write(ctx context.Context, to *walk.Entry, m Model, c Content) error {
	f, err := openUnfinished(to, m)
	if err != nil {
		return err
	}
	b.unfinished = append(b.unfinished, f)
	for _, a := range m.Attributes {
		b.loaded += len(a.Name) + len(a.Value)
	}
	if err = f.asOwner(func() error { return f.out.Truncate(m.Size) }); err == nil {
		err = c.Data(b.data, sparse.Destination{File: f.out, As: f.asOwner})
	}
	if err != nil || len(b.unfinished) < filesPerBatch && b.loaded < 32*maxLoaded {
		return to.Failed("copying", err)
	}
	return b.finishFiles(ctx)
}

// asOwner acts as whoever owns the copy for now.
func (f unfinished) asOwner(fn func() error) error { return asOwner(f.to.Stat.Uid, f.to.Stat.Gid, fn) }

func openUnfinished(to *walk.Entry, m Model) (f unfinished, err error) {
	if f.to, err = to.Duplicate(); err != nil {
		return f, err
	}
	err = to.Failed("opening", f.asOwner(func() (err error) { f.out, err = os.OpenFile(to.ProcPath(), os.O_WRONLY, 0); return err }))
	if err == nil && m.file != nil {
		m.file, err = m.file.Duplicate()
	}
	if err != nil {
		f.close()
	}
	f.model = m
	return f, err
}

func (f unfinished) close() {
	f.out.Close()
	f.to.Close()
	if f.model.file != nil {
		f.model.file.Close()
	}
}

func (b *Builder) finishFiles(ctx context.Context) error {
	defer b.closeFiles()
	if err := b.data.Flush(ctx); err != nil {
		return err
	}
	for _, f := range b.unfinished {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := f.asOwner(func() (err error) {
			if b.remote {
				err = f.out.Sync() // syncfs would not report what the server made of it
			}
			return errors.Join(err, f.out.Close())
		})
		if err != nil {
			return fmt.Errorf("copying %s: %w", f.to, err)
		}
		if err := f.model.apply(f.to); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) closeFiles() {
	for _, f := range b.unfinished {
		f.close()
	}
	b.unfinished, b.loaded = nil, 0
}
