package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// use says that this node has to look after a volume. What is attached is
// still read from the kernel, whose tables show only the token of an id.
type use struct {
	Format int  `json:"format"`
	Shared bool `json:"shared,omitempty"`
	Lost   bool `json:"lost,omitempty"`
	// Targets are the paths that it was published at and not yet unpublished from.
	Targets []string `json:"targets,omitempty"`
	// Flags are the mount options of the publish that found no other target. The first
	// release noted none.
	Flags []string `json:"flags,omitempty"`
	// Listed says that Targets lacks none. The first release kept no list.
	Listed bool `json:"listed,omitempty"`
	// Leaving says that its last target was unpublished, so its devices can go.
	Leaving bool `json:"leaving,omitempty"`
	// Lingering says that the devices wait for a mount that someone else made.
	Lingering bool `json:"lingering,omitempty"`
}

func (l *Lifecycle) usesDir() string { return filepath.Join(l.o.StateDir, "published") }

func (l *Lifecycle) usePath(id record.ID) string { return filepath.Join(l.usesDir(), id.String()) }

// readUse returns an empty use if the volume has none that can be read.
func (l *Lifecycle) readUse(id record.ID) use {
	u, err := durable.Load[use](l.usePath(id), record.Format)
	if err != nil {
		return use{Listed: errors.Is(err, fs.ErrNotExist)}
	}
	return u
}

// listTarget records a publish before it attaches anything.
func (l *Lifecycle) listTarget(id record.ID, t Target) error {
	before := l.readUse(id)
	u := use{Shared: t.Access == ManyNodes, Targets: before.Targets, Flags: t.FirstFlags, Listed: before.Listed}
	if path := mounts.Canonical(t.Path); !slices.Contains(u.Targets, path) {
		u.Targets = append(u.Targets, path)
	}
	return l.writeUse(id, u)
}

// writeUse does not sync: after a power cut nothing is attached.
func (l *Lifecycle) writeUse(id record.ID, u use) error {
	u.Format = record.Format
	data, err := durable.Encode(u)
	if err == nil {
		err = os.MkdirAll(l.usesDir(), 0o700)
	}
	if err == nil {
		err = os.WriteFile(l.usePath(id), data, 0o600)
	}
	return err
}

func (l *Lifecycle) removeUse(id record.ID) { _ = os.Remove(l.usePath(id)) }

// isListedMount reports whether the volume was published at path, and something is still
// mounted there. It reads no table, and so costs the same on a node with many volumes.
func (l *Lifecycle) isListedMount(id record.ID, path string) bool {
	var st unix.Statx_t
	return slices.Contains(l.readUse(id).Targets, mounts.Canonical(path)) &&
		unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// attached is devstack.Find, and also knows the targets of a directory that
// was renamed after it was published.
func (l *Lifecycle) attached(id record.ID) (*devstack.Stack, error) {
	host, err := devstack.Scan()
	if err != nil {
		return nil, err
	}
	return l.attachedOn(host, id)
}

func (l *Lifecycle) attachedOn(host *devstack.Host, id record.ID) (*devstack.Stack, error) {
	stack, err := host.Find(id.Token())
	if err != nil {
		return nil, err
	}
	for _, path := range l.readUse(id).Targets {
		if err := l.adopt(id, stack, path); err != nil {
			return nil, err
		}
	}
	return stack, nil
}

// adopt adds the mount at path to a's targets, unless it may be another volume's.
func (l *Lifecycle) adopt(id record.ID, stack *devstack.Stack, path string) error {
	if _, known := stack.At(path); known {
		return nil
	}
	m, mounted, err := mounts.At(path)
	if err != nil || !mounted {
		return err
	}
	entries, err := os.ReadDir(l.usesDir())
	if err != nil {
		return err
	}
	for _, e := range entries {
		other, err := record.ParseID(e.Name())
		if err != nil || other == id {
			continue
		}
		if has, err := l.hasTarget(other, m.Path); has || err != nil {
			return err
		}
	}
	stack.Adopt(m)
	return nil
}

// hasTarget reports whether a volume is published at path, by its list if it has one.
func (l *Lifecycle) hasTarget(id record.ID, path string) (bool, error) {
	if u := l.readUse(id); u.Listed {
		return slices.Contains(u.Targets, path), nil
	}
	stack, err := devstack.Find(id.Token())
	if err != nil {
		return false, err
	}
	_, has := stack.At(path)
	return has, nil
}
