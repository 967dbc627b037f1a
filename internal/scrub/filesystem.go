package scrub

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Magic numbers that package unix lacks.
const (
	zfsMagic    = 0x2fc12fc1
	lustreMagic = 0x0bd00bd0
	gpfsMagic   = 0x47504653
)

// filesystem is what the scrub may assume about the storage beneath it.
type filesystem struct {
	caveats []Caveat
	inPlace bool // an overwrite takes no new blocks
	mapped  bool // files have extent maps
	network bool // a server decides on access, and attributes are cached
	ext4    bool
	// oneFlush means that flushing one file empties the disk's write cache,
	// and so covers the direct overwrites of all others.
	oneFlush bool
}

// Assess tells what would limit a scrub on the filesystem at path. None means
// that files are overwritten in place. Single files can add caveats of their own.
func Assess(path string) ([]Caveat, error) {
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
	if err := again(func() error { return unix.Fstatfs(fd, &fs) }); err != nil {
		return filesystem{}, fmt.Errorf("identify the filesystem: %w", err)
	}
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC:
		return filesystem{caveats: ext4Caveats(fd), inPlace: true, mapped: true, ext4: true, oneFlush: true}, nil
	case unix.XFS_SUPER_MAGIC:
		return filesystem{inPlace: true, mapped: true, oneFlush: true}, nil
	case unix.BTRFS_SUPER_MAGIC:
		return filesystem{caveats: []Caveat{CopyOnWrite}, mapped: true}, nil
	case zfsMagic, unix.BCACHEFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.NILFS_SUPER_MAGIC:
		return filesystem{caveats: []Caveat{CopyOnWrite}}, nil
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC, lustreMagic, gpfsMagic:
		return filesystem{caveats: []Caveat{NetworkFilesystem}, network: true}, nil
	case unix.OVERLAYFS_SUPER_MAGIC:
		return filesystem{caveats: []Caveat{Overlay}}, nil
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC:
		return filesystem{caveats: []Caveat{MemoryFilesystem}, inPlace: true}, nil
	}
	return filesystem{caveats: []Caveat{UnknownFilesystem}}, nil
}

// ext4Caveats asks the driver for its options, because the mount table leaves
// out those that the superblock makes the default.
func ext4Caveats(fd int) []Caveat {
	st, err := stat(fd, "", 0)
	if err != nil {
		return []Caveat{UnknownFilesystem}
	}
	number := fmt.Sprintf("%d:%d", st.Dev_major, st.Dev_minor)
	device, _ := os.Readlink("/sys/dev/block/" + number)
	options, err := os.ReadFile(filepath.Join("/proc/fs/ext4", filepath.Base(device), "options"))
	if err != nil {
		table, _ := os.ReadFile("/proc/self/mountinfo")
		for line := range strings.Lines(string(table)) {
			if fields := strings.Fields(line); len(fields) > 2 && fields[2] == number {
				options = []byte(strings.ReplaceAll(fields[len(fields)-1], ",", " "))
			}
		}
	}
	switch {
	case len(options) == 0:
		return []Caveat{UnknownFilesystem}
	case slices.Contains(strings.Fields(string(options)), "data=journal"):
		return []Caveat{DataJournal}
	}
	return nil
}

// noteJournalling catches a file that asks ext4 to journal its data.
func (t *target) noteJournalling() {
	if !t.fs.ext4 {
		return
	}
	if flags, err := unix.IoctlGetUint32(t.fd, unix.FS_IOC_GETFLAGS); err == nil && flags&flagJournalData != 0 {
		t.note(DataJournal)
		t.goCached()
	}
}
