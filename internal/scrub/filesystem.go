package scrub

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Magic numbers that package unix lacks.
const (
	zfsMagic    = 0x2fc12fc1
	lustreMagic = 0x0bd00bd0
	gpfsMagic   = 0x47504653
)

// filesystem is what the scrub may assume about the storage beneath it.
type filesystem struct {
	caveats []record.CaveatCode
	inPlace bool // an overwrite takes no new blocks
	mapped  bool // files have extent maps
	network bool // a server decides on access, and attributes are cached
	ext4    bool
	// reflinks means that an overwrite can move blocks that do not look shared:
	// xfs keeps its reservations for copy-on-write after the sharing has ended.
	reflinks bool
	// inlines means that a file's first bytes may once have been in its inode.
	inlines bool
	// oneFlush means that flushing one file empties the disk's write cache,
	// and so covers the direct overwrites of all others.
	oneFlush bool
}

// Assess returns the caveats of any scrub on the filesystem at path. A scrub can add
// more for single files.
func Assess(path string) ([]record.CaveatCode, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "assess", Path: path, Err: err}
	}
	defer unix.Close(fd)
	fs, err := identify(fd)
	if err != nil {
		return nil, &os.PathError{Op: "assess", Path: path, Err: err}
	}
	return fs.caveats, nil
}

func identify(fd int) (filesystem, error) {
	var fs unix.Statfs_t
	if err := walk.RetryEINTR(func() error { return unix.Fstatfs(fd, &fs) }); err != nil {
		return filesystem{}, fmt.Errorf("identify the filesystem: %w", err)
	}
	return describe(fd, uint32(fs.Type)), nil
}

func describe(fd int, magic uint32) filesystem {
	switch magic {
	case unix.EXT4_SUPER_MAGIC:
		return describeExt4(fd)
	case unix.XFS_SUPER_MAGIC:
		return describeXFS(fd)
	case unix.BTRFS_SUPER_MAGIC:
		return filesystem{caveats: []record.CaveatCode{record.CopyOnWrite}, mapped: true}
	case zfsMagic:
		// OpenZFS accepts O_DIRECT, and may read from its own cache all the same.
		return filesystem{caveats: []record.CaveatCode{record.CopyOnWrite, record.CachedReadBack}}
	case unix.BCACHEFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.NILFS_SUPER_MAGIC:
		return filesystem{caveats: []record.CaveatCode{record.CopyOnWrite}}
	case unix.NFS_SUPER_MAGIC:
		return filesystem{caveats: []record.CaveatCode{record.NetworkFilesystem}, network: true}
	case unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC, lustreMagic, gpfsMagic:
		return filesystem{caveats: []record.CaveatCode{record.NetworkFilesystem}, network: true}
	case unix.OVERLAYFS_SUPER_MAGIC:
		return filesystem{caveats: []record.CaveatCode{record.Overlay}}
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return filesystem{caveats: []record.CaveatCode{record.MemoryFilesystem}, inPlace: true}
	}
	return filesystem{caveats: []record.CaveatCode{record.UnknownFilesystem}}
}
