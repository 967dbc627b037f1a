package directory

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

func (e *entry) namedLikeSnapshots() bool {
	return e.isDir() && scrub.SnapshotName(e.name)
}

// isServerSnapshots tells the server's directory from a tenant's of the same
// name: even its owner cannot set the times that it already has. The scrub's
// test would add an entry, which a volume that is still live must not see.
func (e *entry) isServerSnapshots() bool {
	if !e.namedLikeSnapshots() {
		return false
	}
	var filesystem unix.Statfs_t
	remote := unix.Fstatfs(e.fd, &filesystem) == nil && filesystem.Type == unix.NFS_SUPER_MAGIC
	if e.isMount() {
		return remote
	}
	err := e.orOwner(func() error { return unix.UtimesNano(e.handle(), e.times()) })
	refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTSUP)
	return errors.Is(err, unix.EROFS) || refused && (remote || e.name == ".zfs")
}
