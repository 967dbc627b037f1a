package walk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// MaxDepth bounds the descriptors and memory of a recursive walk. A scrub has no such limit.
const MaxDepth = 256

// Entry is a Node with its place in a tree. Its errors name the path.
type Entry struct {
	Node
	Name   string
	Parent *Entry // may be closed
	Depth  int
}

// Top returns the directory at path. It fetches fresh attributes, which also
// makes an NFS client revalidate the names that it has cached there.
func Top(path string) (*Entry, error) {
	e := &Entry{Name: path}
	return e, e.lookUp(unix.AT_FDCWD, unix.O_DIRECTORY, unix.AT_STATX_FORCE_SYNC)
}

// Child looks up name in e. Unlike Node.Child it lets an NFS client refresh
// expired attributes. They may still be from its cache: Examine can fetch fresh ones.
func (e *Entry) Child(name string) (*Entry, error) {
	c := &Entry{Name: name, Parent: e, Depth: e.Depth + 1}
	return c, e.Try(func() error { return c.lookUp(e.FD, 0, unix.AT_STATX_SYNC_AS_STAT) })
}

func (e *Entry) lookUp(dir, openFlags, statFlags int) (err error) {
	if e.FD, err = openAt(dir, e.Name, unix.O_PATH|unix.O_NOFOLLOW|openFlags); err != nil {
		return e.Failed("finding", err)
	}
	if e.Stat, err = statx(e.FD, "", statFlags, unix.STATX_BASIC_STATS); err != nil {
		e.Close()
	}
	return e.Failed("examining", err)
}

// Subdirectory returns a directory that the driver made, as the top of a new
// walk. It refuses a symlink, a file or a mount point in its place.
func (e *Entry) Subdirectory(name string) (*Entry, error) {
	c, err := e.Child(name)
	if err != nil {
		return nil, err
	}
	if !c.IsDir() || c.IsMount() {
		c.Close()
		return nil, problem.Refused.Errorf("%s is a symlink, a file or a mount, which is never followed: remove or unmount it, and put the directory back", c)
	}
	c.Depth = 0
	return c, nil
}

// Duplicate returns an Entry for the same file, which can outlive e.
func (e *Entry) Duplicate() (_ *Entry, err error) {
	d := *e
	d.FD, err = unix.FcntlInt(uintptr(e.FD), unix.F_DUPFD_CLOEXEC, 0)
	return &d, e.Failed("holding", err)
}

// Mode returns the permission bits, with setuid, setgid and sticky.
func (e *Entry) Mode() uint32 { return uint32(e.Stat.Mode) &^ unix.S_IFMT }

// IsMount reports whether e is the root of a mount. It is weaker than
// MountedIn, which guards all that a scrub overwrites: it needs Linux 5.8, and
// does not count an automount point that has not been triggered.
func (e *Entry) IsMount() bool { return e.Stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 }

// CheckCopyable refuses a mount, and what lies too deep.
func (e *Entry) CheckCopyable() error {
	switch {
	case e.IsMount():
		return problem.Refused.Errorf("something is mounted at %s, and hides what the volume has there: unmount it", e)
	case e.Depth > MaxDepth:
		return problem.Refused.Errorf("%s is more than %d directories deep, the limit for a copy: move it up", e, MaxDepth)
	}
	return nil
}

// String returns the end of the path, quoted because tenants choose the names.
func (e *Entry) String() string {
	path := e.Name
	for above := e.Parent; above != nil; above = above.Parent {
		if len(path) > 256 {
			return strconv.Quote(".../" + path)
		}
		path = above.Name + "/" + path
	}
	return strconv.Quote(path)
}

// Failed adds the operation and e's path to err. It returns nil if err is nil.
func (e *Entry) Failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, e, err)
}

// Open opens a directory or a regular file for reading. Unlike Reopen it waits
// for a lease, and it keeps the access time where it may: the file can be in use.
func (e *Entry) Open() (*os.File, error) {
	fd, err := e.open()
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), e.Name), nil
}

func (e *Entry) open() (fd int, err error) {
	flags := unix.O_RDONLY
	if uid := os.Geteuid(); uid == 0 || uid == int(e.Stat.Uid) {
		flags |= unix.O_NOATIME
	}
	err = e.Try(func() (err error) { fd, err = openAt(unix.AT_FDCWD, e.ProcPath(), flags); return err })
	return fd, e.Failed("opening", err)
}

// OpenUp opens a directory, and sets its mode to 0700 if access is denied.
func (e *Entry) OpenUp() (*os.File, error) {
	dir, denied := e.Open()
	if errors.Is(denied, fs.ErrPermission) && e.Chmod(0o700) == nil {
		return e.Open()
	}
	return dir, denied
}

// Chmod sets the permission bits of e.
func (e *Entry) Chmod(mode uint16) error { return e.Failed("setting the mode of", e.Node.Chmod(mode)) }

// Sync flushes e to storage.
func (e *Entry) Sync() error {
	f, err := e.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}

// Each visits the entries of the directory e, except those that vanish
// meanwhile. An entry is closed when visit returns.
func (e *Entry) Each(ctx context.Context, visit func(*Entry) error) error {
	fd, err := e.open()
	if err != nil {
		return err
	}
	l := Listing{FD: fd}
	defer l.Close()
	for {
		var name string
		err := e.Try(func() (err error) { name, _, err = l.Next(); return err })
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return e.Failed("listing", err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		c, err := e.Child(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		err = visit(c)
		c.Close()
		if err != nil {
			return err
		}
	}
}

// Survey visits all that it can reach below e. It skips mounts, server snapshots,
// and directories that are too deep, gone or unreadable. visit may return
// fs.SkipDir.
func (e *Entry) Survey(ctx context.Context, visit func(*Entry) error) error {
	return e.Each(ctx, func(c *Entry) error {
		if c.IsMount() || c.IsServerSnapshots() {
			return nil
		}
		err := visit(c)
		if err == nil && c.IsDir() && c.Depth < MaxDepth {
			err = c.Survey(ctx, visit)
		}
		if errors.Is(err, fs.SkipDir) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

// Times returns the access and modification times, as utimensat takes them.
func (e *Entry) Times() []unix.Timespec {
	return []unix.Timespec{
		{Sec: e.Stat.Atime.Sec, Nsec: int64(e.Stat.Atime.Nsec)},
		{Sec: e.Stat.Mtime.Sec, Nsec: int64(e.Stat.Mtime.Nsec)},
	}
}
