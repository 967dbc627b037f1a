package certificate

import (
	"fmt"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/display"
)

// The kinds of certificate that are about a whole pool.
const (
	KindPool       = "pool" // declares it lost
	KindSweep      = "sweep"
	KindRetirement = "retirement"
)

// AboutPool reports whether the certificate is of one of those kinds.
func (c Certificate) AboutPool() bool {
	return c.Kind == KindPool || c.Kind == KindSweep || c.Kind == KindRetirement
}

// PoolID makes the id of such a certificate.
func PoolID(kind, poolIdentity string, at time.Time) string {
	return fmt.Sprintf("%s-%s-%d", kind, poolIdentity, at.Unix())
}

// PoolIdentity finds the pool in the id of a volume, or in one from PoolID.
func PoolIdentity(id string) string {
	_, rest, _ := strings.Cut(id, "-")
	identity, _, _ := strings.Cut(rest, "-")
	return identity
}

// Sweep is the reach of an overwrite of free space.
type Sweep struct {
	FreeBytes   int64 `json:"freeBytes"` // when it began
	MissedBytes int64 `json:"missedBytes"`
	// Mapped says that both figures come from the filesystem's or the volume group's map.
	// Otherwise they come from its counts, and are estimates.
	Mapped bool `json:"mapped"`
}

func (s Sweep) String() string {
	if s == (Sweep{}) {
		return ""
	}
	basis := "an estimate, as the filesystem has no map"
	if s.Mapped {
		basis = "by the storage's own map"
	}
	return fmt.Sprintf("%s were free, of which %s were not reached (%s)", display.Bytes(s.FreeBytes), display.Bytes(s.MissedBytes), basis)
}

// OnlyFreeSpace holds for every sweep.
func OnlyFreeSpace() Caveat {
	return Caveat{"only-free-space", "Only free space was overwritten, less what is stated as missed. Old data may also lie in blocks that are allocated and not yet written, such as another program's preallocated files, and in a filesystem's own journal and metadata."}
}

// NotSwept is the caveat of a pool that was retired without a sweep.
func NotSwept(why string) Caveat {
	return Caveat{"not-swept", "The pool's free space was not overwritten, so whatever was freed there without a scrub may remain: " + why}
}

func (c Certificate) poolVerdict() string {
	switch {
	case c.Kind == KindSweep:
		return "free space overwritten"
	case c.Erased():
		return "retired empty, with its free space overwritten"
	}
	return "retired empty, without a sweep"
}
