package record

import "github.com/cleanslate-csi/cleanslate/internal/problem"

// Move marks both volumes of a move, and keeps every pod from them.
type Move struct {
	// Name is that of the new volume.
	Name string `json:"name"`
	// From is set on the new volume, and names the PV whose data it takes.
	From string `json:"from,omitempty"`
	// Whole says that the new volume was found equal to its source.
	Whole bool `json:"whole,omitempty"`
}

// Partial reports whether this is a new volume that may lack some of its data.
func (m Move) Partial() bool { return m.From != "" && !m.Whole }

// CheckUsableBy is CheckReady for a publish by the move of that name, or with none, by a pod.
func (r Record) CheckUsableBy(move string) error {
	switch err := r.CheckReady(); {
	case err != nil || r.Move.Name == move:
		return err
	case move != "":
		return problem.Refused.Errorf("the move of %s has been finished or cancelled", r)
	}
	return problem.Refused.Errorf("%s is being moved: wait for that, or run `kubectl cleanslate move %s/%s --cancel`", r, r.Claim.Namespace, r.Claim.Name)
}
