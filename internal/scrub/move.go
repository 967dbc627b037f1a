package scrub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// MoveAside renames the entry name of dir to private, whatever flags, mode or
// owner it has. It follows no symlink, leaves dir's own mode alone, and replaces
// nothing: the error is fs.ErrExist if private is taken, and fs.ErrNotExist if
// name is not there.
func MoveAside(dir *os.File, name, private string) error {
	defer runtime.KeepAlive(dir)
	if err := errors.Join(checkName(name), checkName(private)); err != nil {
		return err
	}
	filesystem, err := identify(int(dir.Fd()))
	if err != nil {
		return err
	}
	parent, err := top(dir, filesystem.network)
	if err != nil {
		return err
	}
	path := dir.Name() + "/" + name
	n, err := parent.child(name, parent.try)
	if err != nil {
		return &os.PathError{Op: "move aside", Path: path, Err: err}
	}
	defer n.close()
	if n.mountedIn(parent) {
		return fmt.Errorf("%w: %q %w", ErrBlocked, path, errMounted)
	}
	call := func() error { return rename(parent, name, parent, private) }
	if err = parent.try(call); denied(err) {
		err = n.whileThawed(func() error { return n.try(call) })
	}
	if err != nil {
		return &os.PathError{Op: "move aside", Path: path, Err: err}
	}
	return nil
}

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%q is not the name of a directory entry: %w", name, fs.ErrInvalid)
	}
	return nil
}

// rename replaces nothing, since that would free a file unscrubbed.
func rename(from *node, name string, to *node, newName string) error {
	err := unix.Renameat2(from.fd, name, to.fd, newName, unix.RENAME_NOREPLACE)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOSYS) {
		return err
	}
	// NFS has no such flag.
	if _, err := stat(to.fd, newName, 0); err == nil {
		return unix.EEXIST
	} else if !errors.Is(err, unix.ENOENT) {
		return err
	}
	return unix.Renameat(from.fd, name, to.fd, newName)
}

// whileThawed runs fn with n's flags cleared. A file that has other links gets
// them back, as it may not be ours alone.
func (n *node) whileThawed(fn func() error) error {
	flags, _ := n.thaw() // fn reports a failure
	err := fn()
	if flags != 0 && kind(&n.st) == unix.S_IFREG && n.st.Nlink > 1 {
		_, failed := n.freeze(flags)
		return errors.Join(err, failed)
	}
	return err
}

// move renames n, which is name in from. A directory's move takes one user who
// may write to both parents and to itself; if no owner is that, the three are
// opened to all for the moment.
func move(from, n *node, name string, to *node, newName string) error {
	call := func() error { return rename(from, name, to, newName) }
	if err := from.force(call); !denied(err) {
		return err
	}
	return n.whileThawed(func() error {
		err := n.try(call)
		if !denied(err) || from == to {
			return err
		}
		for _, d := range []*node{from, to, n} {
			if st, err := stat(d.fd, "", 0); err == nil && kind(&st) == unix.S_IFDIR && d.chmod(0o777) == nil {
				defer func() { _ = d.chmod(st.Mode | 0o700) }()
			}
		}
		return n.try(call)
	})
}

// Gather moves every entry of root into its subfolder private, which it makes if
// need be. It can be repeated, and leaves root's owner and mode as they were.
// Mount points stay, and make it end with ErrBlocked; server snapshots just stay.
func Gather(ctx context.Context, root *os.File, private string, o Options) error {
	if err := checkName(private); err != nil {
		return err
	}
	_, err := start(root, o, func(r *run) (err error) {
		from, err := top(root, r.fs.network)
		if err != nil {
			return err
		}
		defer func() {
			if now, failed := stat(from.fd, "", 0); failed != nil || now.Mode != from.st.Mode {
				err = errors.Join(err, from.chmod(from.st.Mode))
			}
		}()
		to, err := r.makeFolder(from, private)
		if err != nil {
			return &os.PathError{Op: "make", Path: root.Name() + "/" + private, Err: err}
		}
		defer to.close()
		for idle := 0; ; idle++ {
			moved, left, err := r.gather(ctx, from, to, root.Name(), private)
			if err != nil {
				return err
			}
			if moved {
				idle = 0
			} else if !left.transient || idle > mostRounds {
				return left.err()
			}
		}
	})
	return err
}

func (r *run) makeFolder(parent *node, name string) (*node, error) {
	for {
		err := r.withReserve(func() error {
			return parent.force(func() error { return unix.Mkdirat(parent.fd, name, 0o700) })
		})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return nil, err
		}
		n, err := parent.child(name, parent.force)
		if err != nil {
			return nil, err
		}
		if n.mountedIn(parent) {
			n.close()
			return nil, fmt.Errorf("%w: it %w", ErrBlocked, errMounted)
		}
		if kind(&n.st) == unix.S_IFDIR {
			n.loosen()
			return n, nil
		}
		// The tenant took the name for something else.
		err = move(parent, n, name, parent, workingName())
		n.close()
		if err != nil {
			return nil, err
		}
	}
}

// gather is one pass over from.
func (r *run) gather(ctx context.Context, from, to *node, path, private string) (moved bool, left leftovers, err error) {
	l, err := from.list(from.force)
	if err != nil {
		err = left.add(path, err)
		return false, left, err
	}
	defer l.close()
	for {
		name, _, err := l.next()
		if errors.Is(err, io.EOF) {
			return moved, left, nil
		}
		if err == nil {
			err = r.turn(ctx, 0)
		}
		if err != nil {
			return moved, left, err
		}
		if name == private {
			continue
		}
		n, err := from.child(name, from.force)
		switch {
		case err != nil:
		case kind(&n.st) == unix.S_IFDIR && SnapshotName(name) && isSnapshot(from, n, name):
		case n.mountedIn(from):
			err = errMounted
		default:
			err = r.withReserve(func() error {
				if err := move(from, n, name, to, name); !errors.Is(err, unix.EEXIST) {
					return err
				}
				return move(from, n, name, to, workingName())
			})
			moved = moved || err == nil
		}
		n.close()
		if err := left.add(path+"/"+name, err); err != nil {
			return moved, left, err
		}
	}
}
