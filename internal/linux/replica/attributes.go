package replica

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
	"github.com/cleanslate-csi/cleanslate/internal/linux/space"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// maxLoaded bounds the attributes of a loaded Model.
const maxLoaded = 128 << 10

// Load reads the attributes, in order of name, so that the model no longer needs its file.
func (m *Model) Load() error {
	e, size := m.file, 0
	err := m.asOwner(func() error {
		return m.eachAttribute(func(string) bool { return true }, func(a Attribute) error {
			if size += len(a.Name) + len(a.Value); size > maxLoaded {
				return unix.E2BIG
			}
			m.Attributes = append(m.Attributes, Attribute{a.Name, bytes.Clone(a.Value)})
			return nil
		})
	})
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ERANGE) {
		return problem.Refused.Errorf("%s has more than %d KiB of extended attributes, which is the limit: remove some", e, maxLoaded>>10)
	}
	slices.SortFunc(m.Attributes, func(a, b Attribute) int { return strings.Compare(a.Name, b.Name) })
	m.file = nil
	return e.Failed("reading the attributes of", err)
}

func (m Model) eachAttribute(wanted func(name string) bool, visit func(Attribute) error) error {
	var names []string
	for _, a := range m.Attributes {
		names = append(names, a.Name)
	}
	value := func(i int) ([]byte, error) { return m.Attributes[i].Value, nil }
	if m.file != nil {
		var err error
		if names, err = attributeNames(m.file); err != nil {
			return err
		}
		value = func(i int) ([]byte, error) { return attribute(m.file, names[i]) }
	}
	for i, name := range names {
		if !wanted(name) {
			continue
		}
		v, err := value(i)
		if absent(err) {
			continue
		} else if err == nil {
			err = visit(Attribute{name, v})
		}
		if err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	return nil
}

// apply sets owner, extended attributes, mode, ACLs and times, in the only
// order that keeps them all: chown clears setuid bits and capabilities, user
// attributes need a writable mode, and chmod rewrites an ACL.
func (m Model) apply(to *walk.Entry) error {
	if to.Stat.Uid != m.UID || to.Stat.Gid != m.GID {
		err := fsuid.OrOwner(m.UID, m.GID, func() error { return unix.Fchownat(to.FD, "", int(m.UID), int(m.GID), unix.AT_EMPTY_PATH) })
		if err != nil {
			return to.Failed(fmt.Sprintf("giving owner %d:%d to the copy", m.UID, m.GID), err)
		}
	}
	err := m.asOwner(func() error {
		err := m.setExtended(to, false)
		if err == nil && m.Kind() != unix.S_IFLNK {
			err = unix.Chmod(to.ProcPath(), uint32(m.Mode&^unix.S_IFMT))
		}
		if err == nil {
			err = m.setExtended(to, true)
		}
		if err == nil {
			err = unix.UtimesNano(to.ProcPath(), []unix.Timespec{m.Accessed, m.Modified})
		}
		return err
	})
	if atAttributeLimit(to, err) {
		// The cause is not wrapped, so that it is not taken for a full pool.
		return problem.Refused.Errorf("%s has more extended attributes than can be listed, or set on a copy (%s): remove some", to, err.Error())
	} else if err != nil {
		return to.Failed("copying the attributes of", err)
	}
	// Some servers agree to a change and then do not make it.
	var got unix.Statx_t
	if err := unix.Statx(to.FD, "", unix.AT_EMPTY_PATH, unix.STATX_UID|unix.STATX_GID|unix.STATX_MODE, &got); err != nil {
		return to.Failed("examining", err)
	}
	if got.Uid != m.UID || got.Gid != m.GID || got.Mode != m.Mode && m.Kind() != unix.S_IFLNK {
		return problem.Refused.Errorf("%s has owner %d:%d and mode %o, but the storage gave its copy %d:%d and %o: check how the export maps users",
			to, m.UID, m.GID, m.Mode, got.Uid, got.Gid, got.Mode)
	}
	return nil
}

// atAttributeLimit tells a file that has no room for another attribute from a
// filesystem that has none. Both say ENOSPC.
func atAttributeLimit(to *walk.Entry, err error) bool {
	const ample = 1 << 20
	var st unix.Statfs_t
	return errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ERANGE) ||
		errors.Is(err, unix.ENOSPC) && unix.Fstatfs(to.FD, &st) == nil && space.Of(&st).Available > ample
}

func attributeNames(e *walk.Entry) ([]string, error) {
	list, err := sized(func(into []byte) (int, error) { return unix.Listxattr(e.ProcPath(), into) })
	if absent(err) {
		return nil, nil
	}
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 }), err
}

// setExtended sets either the ACLs, or the other attributes.
func (m Model) setExtended(to *walk.Entry, acls bool) error {
	return m.eachAttribute(func(name string) bool { return strings.HasPrefix(name, "system.") == acls }, func(a Attribute) error {
		// Labels and ACLs that follow from the mode are there already, and may not be settable.
		if has, err := attribute(to, a.Name); err == nil && bytes.Equal(has, a.Value) {
			return nil
		}
		return unix.Setxattr(to.ProcPath(), a.Name, a.Value, 0)
	})
}

func attribute(e *walk.Entry, name string) ([]byte, error) {
	return sized(func(into []byte) (int, error) { return unix.Getxattr(e.ProcPath(), name, into) })
}

func absent(err error) bool { return errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) }

// sized calls get with a small buffer, then with the kernel's largest. It retries as
// root, because a server shows only root the attributes of a file that its owner may
// not read.
func sized(get func([]byte) (int, error)) ([]byte, error) {
	var n int
	buffer := make([]byte, 256)
	read := func() (err error) { n, err = get(buffer); return err }
	err := fsuid.OrOwner(0, 0, read)
	if errors.Is(err, unix.ERANGE) {
		buffer = make([]byte, 64<<10)
		err = fsuid.OrOwner(0, 0, read)
	}
	if err != nil {
		return nil, err
	}
	return buffer[:n], nil
}
