package scrub

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

// isNFS4 reports whether fd is known to be on NFS 4 with close-to-open consistency.
func isNFS4(fd int) bool {
	st, err := walk.Stat(fd, "", unix.AT_STATX_DONT_SYNC)
	if err != nil {
		return false
	}
	table, err := mounts.Table()
	return err == nil && slices.ContainsFunc(table, func(m mounts.Mount) bool {
		return m.Device == unix.Mkdev(st.Dev_major, st.Dev_minor) && m.FSType == "nfs4" && !slices.Contains(m.Options, "nocto")
	})
}

// opensNext reports whether cached attributes show a small, writable file with one name.
// Its open comes before anything that relies on them, and refreshes them.
func (t *tree) opensNext(e *entry) bool {
	st := &e.Stat
	return t.top.CloseToOpen && t.overwriting && t.recounting == nil &&
		e.Kind() == unix.S_IFREG && st.Nlink == 1 && st.Mode&0o600 == 0o600 && st.Size > 0 && st.Size <= chunkSize
}

// refreshDirectories makes the client look names up again if another has changed their
// directory: a close does not tell that its file was replaced. From here on, the reply to
// each of our own unlinks does the same.
func (t *tree) refreshDirectories(ctx context.Context, entries []*entry) error {
	if !t.top.CloseToOpen {
		return nil
	}
	opened := map[*directory]bool{}
	for _, e := range entries {
		if e.file != nil {
			opened[e.dir] = true
		}
	}
	dirs := slices.Collect(maps.Keys(opened))
	return t.each(ctx, len(dirs), fileWidth, func(_ context.Context, i int) error {
		if _, err := walk.Stat(dirs[i].FD, "", unix.AT_STATX_FORCE_SYNC); err != nil && !errors.Is(err, unix.ESTALE) {
			return fmt.Errorf("examine %q: %w", dirs[i].path(""), err)
		}
		return nil
	})
}

// claimSillyName handles NFS silly renames: the .nfsXXXX name of a file that was
// unlinked while open. That can happen to a file that we have just counted, which then
// disappears by itself, and which our client refuses to rename meanwhile. A file that
// can be renamed was left by another client, and is scrubbed.
func claimSillyName(e *entry) error {
	digits, ok := strings.CutPrefix(e.name, ".nfs")
	if !ok || len(digits) != 24 || strings.Trim(digits, "0123456789abcdef") != "" {
		return nil
	}
	name := workingName()
	err := e.dir.Force(func() error { return unix.Renameat(e.dir.FD, e.name, e.dir.FD, name) })
	if err == nil {
		e.name = name
	} else if errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}
