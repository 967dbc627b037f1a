package scrub

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// SnapshotName reports whether storage servers show snapshots under this name.
func SnapshotName(name string) bool {
	switch name {
	case ".snapshot", ".snapshots", "~snapshot", "#snapshot", "@Recently-Snapshot", ".zfs", ".ckpt":
		return true
	}
	return false
}

// isSnapshot tells the server's directory from a tenant's of the same name: a
// tenant's takes a new entry, or can at least be renamed.
func isSnapshot(parent, n *node, name string) bool {
	if n.mountedIn(parent) {
		// A server's other filesystems appear as mounts of their own.
		return parent.network
	}
	probe := workingName()
	err := n.force(func() error { return unix.Symlinkat(".", n.fd, probe) })
	switch {
	case err == nil:
		_ = n.force(func() error { return unix.Unlinkat(n.fd, probe, 0) }) // else the walk finds it
		return false
	case errors.Is(err, unix.EROFS):
		return true
	case !denied(err) && !errors.Is(err, unix.EOPNOTSUPP), !parent.network && name != ".zfs":
		return false
	}
	if err := move(parent, n, name, parent, probe); err != nil {
		return !isFull(err)
	}
	_ = move(parent, n, probe, parent, name) // else the next pass finds it
	return false
}

// claimSillyName deals with the .nfsXXXX name that an NFS client gives to a file
// which is unlinked while open. That can befall a file that we have just
// counted, and then it goes by itself; our client refuses to rename it meanwhile.
// One that can be renamed was left by another client, and is scrubbed.
func claimSillyName(e *entry) error {
	digits, ok := strings.CutPrefix(e.name, ".nfs")
	if !ok || len(digits) != 24 || strings.Trim(digits, "0123456789abcdef") != "" {
		return nil
	}
	name := workingName()
	err := e.dir.force(func() error { return unix.Renameat(e.dir.fd, e.name, e.dir.fd, name) })
	if err == nil {
		e.name = name
	} else if errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}
