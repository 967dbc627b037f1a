package record

import (
	"strings"
	"time"
)

// Cut is a request to the node that has a volume published, to fix a point in time
// and copy it. It is in the record of the copy, until that is ready.
type Cut struct {
	Node  string    `json:"node"`
	Heard time.Time `json:"heard,omitzero"`  // when the node last said that it is at work
	Taken bool      `json:"taken,omitempty"` // the record's Created is the point in time
	// One of these two is set in the end, for good.
	Copied  bool   `json:"copied,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// Over reports whether the node has done all that it will.
func (c Cut) Over() bool { return c.Copied || c.Failure != "" }

// Cutting reports whether the record is of an unfinished copy of a published volume.
func (r Record) Cutting() bool { return r.State == Creating && r.Cut.Node != "" }

const storeMark = ".store-"

// StoreName names the record of the store of a copy's cut.
func (r Record) StoreName() string { return r.Name + storeMark + r.ID.Token() }

// StoreOf returns the token of the copy whose store this is, if it is one.
func (r Record) StoreOf() (token string) {
	if i := strings.LastIndex(r.Name, storeMark); i >= 0 && r.Kind == KindSnapshot && r.Phase().NeverReady() {
		return r.Name[i+len(storeMark):]
	}
	return ""
}

// Exists reports whether CSI's callers may know the id: a snapshot has one from its cut on.
func (r Record) Exists() bool {
	return r.State == Ready || r.Kind == KindSnapshot && r.Cutting() && r.Cut.Taken && r.Cut.Failure == ""
}

// CutAbility says whether the node that has a volume's lock can cut it, or why not.
type CutAbility string

const (
	CutPossible     CutAbility = "possible"
	CutOlderRelease CutAbility = "" // which wrote no such field
	CutNoLinear     CutAbility = "no-linear"
	CutNoModule     CutAbility = "no-dm-snapshot"
	CutUnpublished  CutAbility = "unpublished"
	CutOtherProcess CutAbility = "other-process"
	CutUnanswered   CutAbility = "unanswered"
)
