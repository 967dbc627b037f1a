package kube

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// Not TMPDIR, which may be in memory, or under /run where guests cannot see it.
	directoryParent = "/var/tmp"
	directoryPrefix = "cleanslate-cluster-"
	// ownerFile appears once its directory is locked.
	ownerFile = "owner"
)

// newDirectory makes a cluster's directory, which is in use while the returned
// file is open. It first removes those of killed processes: each holds gigabytes.
func newDirectory(parent string) (*os.File, error) {
	owners, _ := filepath.Glob(filepath.Join(parent, directoryPrefix+"*", ownerFile))
	for _, owner := range owners {
		if left, err := lockDirectory(filepath.Dir(owner)); err == nil {
			_ = os.RemoveAll(left.Name()) // at worst it stays
			left.Close()
		}
	}
	path, err := os.MkdirTemp(parent, directoryPrefix)
	if err != nil {
		return nil, err
	}
	dir, err := lockDirectory(path)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(path, ownerFile), nil, 0o600); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func lockDirectory(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
