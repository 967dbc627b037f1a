// Package walk traverses directory trees whose content a tenant controls. It
// holds each file by an O_PATH descriptor, follows no symlink, detects mount
// points, and acts as a file's owner where root is squashed.
//
// Node is one file. A scrub drives Nodes and Listings itself, to batch its work
// and reach any depth. Entry adds a name and a recursive walk, for code that
// copies, measures or inspects a tree. The package knows nothing of pools,
// volume records or overwriting.
package walk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
)

// Node is an inode of any type, held by an O_PATH descriptor. Such a descriptor
// does not open the file, and keeps referring to the inode that was examined,
// whatever a tenant puts under its name later.
type Node struct {
	FD   int
	Stat unix.Statx_t
	// Network tunes Try, List and Freeze for a network filesystem. Borrow sets
	// it and children inherit it. An Entry leaves it unset.
	Network bool
	// CloseToOpen says that the replies to an open and to a close carry fresh attributes,
	// as on NFS 4, so that asking for them would waste a round trip. Children inherit it.
	CloseToOpen bool
}

// RetryEINTR repeats a call that a signal interrupted, as happens on NFS and FUSE.
func RetryEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Stat examines name in the directory fd, or fd itself if name is empty. It
// follows no symlink and triggers no automount.
func Stat(fd int, name string, flags int) (unix.Statx_t, error) {
	return statx(fd, name, flags, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID|unix.STATX_DIOALIGN)
}

// StatChanges is like Stat, but asks only for what shows that a file was changed or
// replaced. After a read, NFS would fetch the access time from the server.
func StatChanges(fd int, name string, flags int) (unix.Statx_t, error) {
	return statx(fd, name, flags, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_NLINK|unix.STATX_SIZE|unix.STATX_MTIME|unix.STATX_CTIME)
}

func statx(fd int, name string, flags, mask int) (st unix.Statx_t, err error) {
	flags |= unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
	err = RetryEINTR(func() error { return unix.Statx(fd, name, flags, mask, &st) })
	return st, err
}

// Kind returns the file type bits of st, such as unix.S_IFDIR.
func Kind(st *unix.Statx_t) uint16 { return st.Mode & unix.S_IFMT }

// Kind returns the file type bits of n.
func (n *Node) Kind() uint16 { return Kind(&n.Stat) }

// IsDir reports whether n is a directory.
func (n *Node) IsDir() bool { return n.Kind() == unix.S_IFDIR }

// ProcPath returns a path to exactly this file, for calls that take no O_PATH descriptor.
func (n *Node) ProcPath() string { return procPath(n.FD) }

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func openAt(dir int, name string, flags int) (fd int, err error) {
	err = RetryEINTR(func() (err error) {
		fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0)
		return err
	})
	return fd, err
}

// Reopen opens the file that fd refers to. It fails rather than wait for
// another process's lease.
func Reopen(fd, flags int) (int, error) {
	return openAt(unix.AT_FDCWD, procPath(fd), flags|unix.O_NONBLOCK)
}

// Borrow returns a Node for the caller's directory. The descriptor stays the
// caller's, so the Node must not be closed.
func Borrow(dir *os.File, network bool) (*Node, error) {
	n := &Node{FD: int(dir.Fd()), Network: network}
	if err := n.Examine(unix.AT_STATX_FORCE_SYNC); err != nil {
		return nil, &os.PathError{Op: "examine", Path: dir.Name(), Err: err}
	}
	if !n.IsDir() {
		return nil, &os.PathError{Op: "examine", Path: dir.Name(), Err: unix.ENOTDIR}
	}
	return n, nil
}

// Examine refreshes n.Stat, including the mount ID.
func (n *Node) Examine(flags int) (err error) {
	if n.Stat, err = Stat(n.FD, "", flags); err != nil || n.Stat.Mask&unix.STATX_MNT_ID != 0 {
		return err
	}
	// Before Linux 5.8 only /proc tells one mount of a filesystem from another.
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(n.FD))
	if err != nil {
		return err
	}
	_, id, _ := strings.Cut(string(info), "mnt_id:")
	_, err = fmt.Sscan(id, &n.Stat.Mnt_id)
	return err
}

// Child looks up name through access, which is n.Try or n.Force. It asks no
// server for attributes, because the child may be a mount that hangs.
func (n *Node) Child(name string, access func(func() error) error) (*Node, error) {
	c := &Node{Network: n.Network, CloseToOpen: n.CloseToOpen}
	if err := access(func() (err error) {
		c.FD, err = openAt(n.FD, name, unix.O_PATH|unix.O_NOFOLLOW)
		return err
	}); err != nil {
		return nil, err
	}
	if err := c.Examine(unix.AT_STATX_DONT_SYNC); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close releases the descriptor. It does nothing if n is nil or already closed.
func (n *Node) Close() {
	if n != nil && n.FD >= 0 {
		unix.Close(n.FD)
		n.FD = -1
	}
}

// MountedIn reports whether n is on another mount than its parent, or would be
// automounted if entered.
func (n *Node) MountedIn(parent *Node) bool {
	return n.Stat.Mnt_id != parent.Stat.Mnt_id || n.Stat.Attributes&unix.STATX_ATTR_AUTOMOUNT != 0
}

// Denied reports whether err refuses access to the present identity.
func Denied(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EKEYEXPIRED)
}

// Try runs fn as ourselves and as n's owner, until one is allowed. It changes
// no mode or flag.
func (n *Node) Try(fn func() error) error {
	call := func() error { return RetryEINTR(fn) }
	if !n.Network {
		return fsuid.OrOwner(n.Stat.Uid, n.Stat.Gid, call)
	}
	// The owner goes first: a server usually requires it, and each refusal costs a round trip.
	if err := fsuid.Owner(n.Stat.Uid, n.Stat.Gid, call); !Denied(err) && !errors.Is(err, fsuid.ErrNotAllowed) {
		return err
	}
	return call()
}
