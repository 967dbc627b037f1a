package record

import (
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

func (r Record) String() string {
	if r.Kind == KindSnapshot {
		return "snapshot " + r.Name
	}
	return "volume " + r.Name
}

func (s State) rank() int { return slices.Index([]State{Creating, Ready, Scrubbing, Verified}, s) }

// Before reports whether s comes earlier in a volume's life than other.
func (s State) Before(other State) bool { return s.rank() < other.rank() }

// CheckReady refuses all but a ready volume.
func (r Record) CheckReady() error {
	switch r.State {
	case Ready:
		return nil
	case Creating:
		return problem.Refused.Errorf("%s is not fully made yet: wait for that", r)
	default:
		return problem.Refused.Errorf("%s has been deleted and its scrub has begun: it cannot be used again", r)
	}
}

// HalfImported reports whether an import was interrupted.
func (r Record) HalfImported() bool { return r.Phase() == PhaseImporting }

// Named is the claim without its UID.
func (c Claim) Named() Claim { return Claim{Namespace: c.Namespace, Name: c.Name} }

// TakeClaim puts next, if there is one, in place of the record's claim. A grace
// period belongs to the claim whose delete began it, so a new claim ends it.
func (r *Record) TakeClaim(next Claim) {
	if next == (Claim{}) {
		return
	}
	if r.Claim.Named() != next.Named() || r.Claim.UID != "" && r.Claim.UID != next.UID {
		r.GraceEnds = time.Time{}
	}
	r.Claim = next
}

// TakeContent makes r the record of a copy of from, as that was at a time.
func (r *Record) TakeContent(from Record, at time.Time) {
	r.Created = at
	r.Device.SectorSize, r.Device.Formatted, r.Device.Formatting = from.Device.SectorSize, from.Device.Formatted, from.Device.Formatting
}
