// Package mounts owns the kernel's mount table and the targets that volumes
// appear at. It never stats a mount, whose server may be dead, and never
// removes recursively. It knows no volumes. It needs Linux 5.12.
package mounts

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/mountopt"
)

// Mount is one line of a mount table.
type Mount struct {
	Path     string
	Device   uint64 // the filesystem's device number
	Root     string // what part of the filesystem is mounted; may end in "//deleted"
	FSType   string
	Source   string
	ReadOnly bool
	Flags    []string // of this mount
	Options  []string // of the filesystem, which all its mounts share
}

// Table lists this process's mounts, lower layers first.
func Table() ([]Mount, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return convert(infos), nil
}

// Parse reads the text of a mountinfo file.
func Parse(text string) ([]Mount, error) {
	infos, err := mountinfo.GetMountsFromReader(strings.NewReader(text), nil)
	return convert(infos), err
}

func convert(infos []*mountinfo.Info) []Mount {
	table := make([]Mount, len(infos))
	for i, m := range infos {
		flags := strings.Split(m.Options, ",")
		table[i] = Mount{
			Path: m.Mountpoint, Device: unix.Mkdev(uint32(m.Major), uint32(m.Minor)), Root: m.Root,
			FSType: m.FSType, Source: m.Source, ReadOnly: slices.Contains(flags, "ro"),
			Flags: flags, Options: mountopt.Split(m.VFSOptions),
		}
	}
	return table
}

// Canonical returns a target's path as the mount table shows it. It resolves symlinks
// in all but the last component, which it does not access.
func Canonical(target string) string {
	target = filepath.Clean(target)
	parent, err := filepath.EvalSymlinks(filepath.Dir(target))
	if err != nil {
		return target
	}
	return filepath.Join(parent, filepath.Base(target))
}

// Holding returns the mount that an absolute path lies in.
func Holding(table []Mount, path string) (found Mount) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	for _, m := range table {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(m.Path, "/")+"/") && len(m.Path) >= len(found.Path) {
			found = m
		}
	}
	return found
}

// IsFromHostRoot is for a container that has a directory at the path that the host has
// it at. If its filesystem has that whole path, the host has the filesystem at /.
func (m Mount) IsFromHostRoot() bool { return strings.HasSuffix(m.Root, m.Path) }

// At returns the topmost mount at target, if there is one.
func At(target string) (m Mount, mounted bool, err error) {
	target = Canonical(target)
	table, err := Table()
	for _, m := range slices.Backward(table) {
		if m.Path == target {
			return m, true, nil
		}
	}
	return Mount{}, false, err
}
