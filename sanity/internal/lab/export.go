package lab

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Squash is how an export treats its clients' user ids.
type Squash string

// The choices of exports(5).
const (
	NoRootSquash Squash = "no_root_squash"
	RootSquash   Squash = "root_squash"
	AllSquash    Squash = "all_squash"
)

// ExportOptions shape an export.
type ExportOptions struct {
	FSType  string   // ext4 when empty, xfs (300 MiB or more) or btrfs
	Size    int64    // 1 GiB when zero
	Squash  Squash   // NoRootSquash when empty
	Options []string // further options of exports(5), such as "anonuid=1000"; not for Ganesha
}

// Export is a filesystem of its own, open to all clients. Its root starts empty,
// with mode 0777.
type Export struct {
	Path string // what clients mount, with any version
	Dir  string // where the server's guest has it

	server     *NFSServer
	id         int
	squash     Squash
	options    []string
	filesystem filesystem
}

// Export makes and exports a new filesystem.
func (s *NFSServer) Export(ctx context.Context, o ExportOptions) (*Export, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const mib = 1 << 20
	f := filesystem{fstype: cmp.Or(o.FSType, "ext4"), offset: s.used, size: (cmp.Or(o.Size, 1<<30) + mib - 1) / mib * mib}
	s.used += f.size
	s.made++
	e := &Export{Path: fmt.Sprint("/export", s.made), server: s, filesystem: f}
	e.Dir = nfsRoot + e.Path
	e.id, e.squash, e.options = s.made, cmp.Or(o.Squash, NoRootSquash), o.Options
	if err := s.format(ctx, f); err != nil {
		return nil, err
	}
	if err := s.mount(ctx, f, e.Dir); err != nil {
		return nil, err
	}
	if _, err := shell(ctx, s.guest, `rm -rf "$1/lost+found"; chmod 777 "$1"; sync -f "$1" "$2"`, e.Dir, nfsHome); err != nil {
		return nil, err
	}
	s.exports = append(s.exports, e)
	if err := s.daemon.publish(ctx, s); err != nil {
		s.exports = s.exports[:len(s.exports)-1]
		return nil, err
	}
	return e, nil
}

// Swap exchanges the filesystems behind two exports of one server, as when the
// wrong disk is mounted. Paths, options and fsids stay, so existing mounts lead
// to the other filesystem. Swap with a new export for an empty directory.
// Only the kernel's server follows a swap.
//
//nolint:misspell // the program is named so
func (e *Export) Swap(ctx context.Context, other *Export) error {
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := shell(ctx, s.guest, `
		swap=$(mktemp -d /run/swap.XXXXXX)
		mount --bind "$1" "$swap"
		mount --make-private "$swap"
		umount --lazy "$1"; mount --bind "$2" "$1"
		umount --lazy "$2"; mount --bind "$swap" "$2"
		umount --lazy "$swap"
		exportfs -f`, e.Dir, other.Dir)
	if err == nil {
		e.filesystem, other.filesystem = other.filesystem, e.filesystem
	}
	return err
}

// Count syncs the filesystem now behind the export, and tells how often needle
// occurs in its raw bytes, free space and journal included.
func (e *Export) Count(ctx context.Context, needle []byte) (int, error) {
	s := e.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.guest.Run(ctx, "sync", "-f", e.Dir); err != nil {
		return 0, err
	}
	return e.filesystem.count(s.image, needle)
}

// Remove withdraws the export and unmounts its filesystem. Ganesha keeps it, as
// version 4.3 can crash when it drops an export.
func (e *Export) Remove(ctx context.Context) error {
	s := e.server
	if s.Kind == Ganesha {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exports = slices.DeleteFunc(s.exports, func(other *Export) bool { return other == e })
	if err := s.daemon.publish(ctx, s); err != nil {
		return err
	}
	_, err := s.guest.Run(ctx, "umount", "--lazy", e.Dir)
	return err
}
