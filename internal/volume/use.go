package volume

import (
	"os"
	"path/filepath"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// use says that this node has to look after a volume. What is attached is
// still read from the kernel, whose tables show only the token of an id.
type use struct {
	Format int  `json:"format"`
	Shared bool `json:"shared,omitempty"`
	Lost   bool `json:"lost,omitempty"`
	// Leaving says that it was unpublished while something held a device open.
	Leaving bool `json:"leaving,omitempty"`
}

func (l *Lifecycle) usesDir() string { return filepath.Join(l.o.StateDir, "published") }

func (l *Lifecycle) usePath(id ID) string { return filepath.Join(l.usesDir(), id.String()) }

func (l *Lifecycle) noteUse(id ID, shared bool) error { return l.putUse(id, use{Shared: shared}) }

// putUse does not sync: after a power cut nothing is attached.
func (l *Lifecycle) putUse(id ID, u use) error {
	u.Format = format
	data, err := durable.Encode(u)
	if err == nil {
		err = os.MkdirAll(l.usesDir(), 0o700)
	}
	if err == nil {
		err = os.WriteFile(l.usePath(id), data, 0o600)
	}
	return err
}

func (l *Lifecycle) forgetUse(id ID) { _ = os.Remove(l.usePath(id)) }

func (l *Lifecycle) inUseHere(id ID) bool {
	_, err := os.Lstat(l.usePath(id))
	return err == nil
}
