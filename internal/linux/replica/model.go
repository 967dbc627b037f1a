// Package replica builds a directory tree whose files are like others: in type, owner,
// mode, times, links and extended attributes. It knows neither pools nor volumes, nor
// where the data comes from.
package replica

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

// Model is all of a file but its content.
type Model struct {
	Name               string
	Mode               uint16 // with its type
	UID, GID           uint32
	Size               int64  // of a regular file
	Device             uint64 // of a device node
	Target             string // of a symlink
	Accessed, Modified unix.Timespec
	// Attributes are empty until Load. Before that they are read from the file one by
	// one, as a tenant can give a file more of them than fit into memory.
	Attributes []Attribute

	file *walk.Entry
}

// Attribute is an extended attribute.
type Attribute struct {
	Name  string
	Value []byte
}

// ModelOf describes a file, which must stay open until the Model is loaded or built.
func ModelOf(e *walk.Entry) (Model, error) {
	times := e.Times()
	m := Model{Name: e.Name, Mode: e.Stat.Mode, UID: e.Stat.Uid, GID: e.Stat.Gid, Accessed: times[0], Modified: times[1], file: e}
	switch e.Kind() {
	case unix.S_IFREG:
		m.Size = int64(e.Stat.Size)
	case unix.S_IFCHR, unix.S_IFBLK:
		m.Device = unix.Mkdev(e.Stat.Rdev_major, e.Stat.Rdev_minor)
	case unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(e.FD, "", target)
		if err != nil {
			return m, e.Failed("reading", err)
		}
		m.Target = string(target[:n])
	}
	return m, nil
}

// Kind returns the file type bits, such as unix.S_IFDIR.
func (m Model) Kind() uint16 { return m.Mode & unix.S_IFMT }

func (m Model) asOwner(fn func() error) error { return asOwner(m.UID, m.GID, fn) }

func asOwner(uid, gid uint32, fn func() error) error {
	if err := fsuid.Owner(uid, gid, fn); !errors.Is(err, fsuid.ErrNotAllowed) {
		return err
	}
	return fn()
}

// create makes an empty file of the model's name, type and, if it can, owner.
func (m Model) create(parent *walk.Entry) error {
	mknod := func() error { return unix.Mknodat(parent.FD, m.Name, uint32(m.Kind())|0o600, int(m.Device)) }
	switch m.Kind() {
	case unix.S_IFCHR, unix.S_IFBLK:
		return mknod() // a server lets only root make these
	case unix.S_IFDIR:
		return m.asOwner(func() error {
			if err := unix.Mkdirat(parent.FD, m.Name, 0o700); err != nil {
				return err
			}
			return unix.Fchmodat(parent.FD, m.Name, 0o777, 0)
		})
	case unix.S_IFLNK:
		return m.asOwner(func() error { return unix.Symlinkat(m.Target, parent.FD, m.Name) })
	}
	return m.asOwner(mknod)
}
