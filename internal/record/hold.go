package record

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

const (
	// ManualHold is the name of a hold that was given none.
	ManualHold = "manual"
	// MaxHolds keeps a record small.
	MaxHolds = 64
)

// Hold keeps a volume from being deleted. Holds of different names stack.
type Hold struct {
	Name   string    `json:"name,omitempty"` // "" for ManualHold
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

// Called is the hold's name.
func (h Hold) Called() string { return cmp.Or(h.Name, ManualHold) }

// LiftCommand returns the plugin's arguments that lift the hold from a volume.
func (h Hold) LiftCommand(volume string) []string {
	if h.Name == "" {
		return []string{"unhold", volume}
	}
	return []string{"unhold", volume, "--name", h.Name}
}

// NewHold returns a hold that has yet to be placed.
func NewHold(name, reason string) Hold {
	if name == ManualHold {
		name = ""
	}
	return Hold{Name: name, Reason: reason}
}

// holdName is what Kubernetes allows after the slash of an annotation's key.
var holdName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`)

// CheckHoldName refuses a name that no annotation could lift.
func CheckHoldName(name string) error {
	if !holdName.MatchString(name) {
		return problem.Invalid.Errorf("%.64q cannot name a hold: write up to 63 letters and digits, with any - _ or . between them", name)
	}
	return nil
}

// Held reports whether a hold keeps the volume from being deleted.
func (r Record) Held() bool { return r.Hold.Reason != "" }

// Holds lists the volume's holds, oldest first.
func (r Record) Holds() []Hold {
	if !r.Held() {
		return nil
	}
	return append([]Hold{r.Hold}, r.MoreHolds...)
}

// SetHolds replaces them all.
func (r *Record) SetHolds(all []Hold) {
	r.Hold, r.MoreHolds = Hold{}, nil
	if len(all) > 0 {
		r.Hold, r.MoreHolds = all[0], all[1:]
	}
}

// IndexOfHold returns the place of the hold with that name, or -1.
func IndexOfHold(holds []Hold, name string) int {
	return slices.IndexFunc(holds, func(h Hold) bool { return h.Called() == name })
}

// HoldNames joins the holds' names with commas.
func HoldNames(holds []Hold) string {
	names := make([]string, len(holds))
	for i, h := range holds {
		names[i] = h.Called()
	}
	return strings.Join(names, ",")
}

// Orders are what a cluster's annotations ask for one volume.
type Orders struct {
	Claim Claim // that the volume's PV names
	Holds []Hold
	// EraseNow says that the claim is gone, and is to have no grace period.
	EraseNow bool
}
