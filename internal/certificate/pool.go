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
	return Caveat{"only-free-space", "Only free space was overwritten, less what is stated as missed. Files that were still on the filesystem were not touched. Old data may also lie in blocks that are allocated and not yet written, such as another program's preallocated files, and in a filesystem's own journal and metadata."}
}

// NotSwept is the caveat of a pool that was retired without a sweep.
func NotSwept(why string) Caveat {
	return Caveat{"not-swept", "The pool's free space was not overwritten, so whatever was freed there without a scrub may remain: " + why}
}

// OtherFiles is the caveat of a pool whose root held more than the driver's own. It names none, as they may be tenants'.
func OtherFiles(count int) Caveat {
	return Caveat{"other-files", fmt.Sprintf("Files or directories that were no volumes, %d in all, still lay in the pool's root. They were not erased.", count)}
}

// SweptWhole reports whether a sweep missed no more than a hundredth of the free space.
func (c Certificate) SweptWhole() bool {
	return c.Erased() && c.Sweep.MissedBytes <= c.Sweep.FreeBytes/100
}

// LeavesNothing reports whether a retirement could be no better.
func (c Certificate) LeavesNothing() bool { return c.SweptWhole() && !c.says(OtherFiles(0).Code) }

func (c Certificate) poolVerdict() string {
	swept, retired := "free space overwritten", "retired empty"
	if !c.SweptWhole() {
		swept = "free space partly overwritten"
	}
	if c.says(OtherFiles(0).Code) {
		retired = "retired with other files in it"
	}
	switch {
	case c.Kind == KindSweep:
		return swept
	case c.Erased():
		return retired + ", with its " + swept
	}
	return retired + ", without a sweep"
}
