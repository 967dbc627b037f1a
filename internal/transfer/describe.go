package transfer

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/replica"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// each visits a directory's entries in order of name, less those that belong to the storage.
func each(ctx context.Context, dir *walk.Entry, visit func(*walk.Entry) error) error {
	names, err := namesIn(dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		e, err := dir.Child(name)
		if err != nil {
			return err
		}
		// On a read-only mount any directory of such a name passes for a server's snapshots, so it must be a mount too.
		if isSnapshots := e.IsMount() && e.IsServerSnapshots(); !isSnapshots && !isEmptyLostAndFound(e) {
			if err = e.CheckCopyable(); err == nil {
				err = visit(e)
			}
		}
		if e.Close(); err != nil {
			return err
		}
	}
	return nil
}

func namesIn(dir *walk.Entry) (names []string, err error) {
	l, err := dir.List(dir.Try)
	if err != nil {
		return nil, dir.Failed("opening", err)
	}
	defer l.Close()
	for {
		var name string
		if err := dir.Try(func() (err error) { name, _, err = l.Next(); return err }); errors.Is(err, io.EOF) {
			return names, nil
		} else if err != nil {
			return nil, dir.Failed("listing", err)
		}
		names = append(names, name)
	}
}

func isEmptyLostAndFound(e *walk.Entry) bool {
	if e.Depth != 1 || e.Name != "lost+found" || !e.IsDir() {
		return false
	}
	names, err := namesIn(e)
	return err == nil && len(names) == 0
}

// describe returns what a move keeps of a file. An NFS client's cache may be from before
// another node's last write, so it asks the server.
func describe(e *walk.Entry) (replica.Model, error) {
	if err := e.Examine(unix.AT_STATX_FORCE_SYNC); err != nil {
		return replica.Model{}, e.Failed("examining", err)
	}
	if e.Frozen() {
		return replica.Model{}, problem.Refused.Errorf("%s is immutable or append-only, and its copy would not be: clear that flag with chattr", e)
	}
	if e.Stat.Size > math.MaxInt64-chunkSize { // the kernel may hide data in the last block that an offset can name
		return replica.Model{}, problem.Refused.Errorf("%s is too close to the largest size to be copied: shorten or remove it", e)
	}
	m, err := replica.ModelOf(e)
	if err == nil {
		err = m.Load()
	}
	if e.Parent == nil {
		m.Name = ""
	}
	if m.Kind() == unix.S_IFLNK { // whose permissions mean nothing
		m.Mode |= 0o777
	}
	m.Attributes = slices.DeleteFunc(m.Attributes, belongsToStorage)
	return m, err
}

// belongsToStorage picks the attributes that a node or a filesystem adds by itself.
func belongsToStorage(a replica.Attribute) bool {
	switch a.Name {
	case "security.selinux", "system.nfs4_dacl", "system.nfs4_sacl", "trusted.SGI_ACL_FILE", "trusted.SGI_ACL_DEFAULT":
		return true
	case "system.nfs4_acl":
		return onlyRepeatsMode(a.Value)
	}
	return strings.HasPrefix(a.Name, "btrfs.")
}

// onlyRepeatsMode reports whether an NFS 4 ACL names nobody and hands nothing down. After
// a count, each entry has a type, flags, a mask and a name, as in RFC 7530, section 6.2.1.
func onlyRepeatsMode(acl []byte) bool {
	const inherits = 0x1 | 0x2
	for acl = acl[min(4, len(acl)):]; len(acl) >= 16; {
		flags, length := binary.BigEndian.Uint32(acl[4:]), int(binary.BigEndian.Uint32(acl[12:]))
		acl = acl[16:]
		if flags&inherits != 0 || length > len(acl) || !slices.Contains([]string{"OWNER@", "GROUP@", "EVERYONE@"}, string(acl[:length])) {
			return false
		}
		acl = acl[min((length+3)&^3, len(acl)):]
	}
	return len(acl) == 0
}

// ownerMatters is false for a top directory that treats everyone alike. The driver
// made it, and under root_squash cannot give it away.
func ownerMatters(m replica.Model) bool {
	return m.Name != "" || m.Mode&^unix.S_IFMT != 0o777 || len(m.Attributes) > 0
}
