package volume

import (
	"fmt"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/units"
)

// Progress is how far the scrub has durably come.
func (s Scrub) Progress() scrub.Progress {
	return scrub.Progress{Files: s.Checkpoint.Files, Bytes: s.Checkpoint.Bytes, Total: s.Checkpoint.Total}
}

// ProgressText puts progress into words.
func ProgressText(p scrub.Progress) string {
	text := units.Bytes(p.Bytes)
	if p.Total > 0 {
		text += fmt.Sprintf(" of %s (%d%%)", units.Bytes(p.Total), min(int64(100*float64(p.Bytes)/float64(p.Total)), 99))
	}
	text += " overwritten and read back"
	if p.Files > 0 {
		text += fmt.Sprintf(", %d files", p.Files)
	}
	if p.Paused != "" {
		text += "; paused: " + p.Paused
	}
	return text
}

func (r Record) scrubStatus(p scrub.Progress) error {
	text := ProgressText(p)
	if r.Scrub.Failure != "" {
		text += "; the last attempt failed: " + r.Scrub.Failure
	}
	return problem.InProgress.Errorf("scrubbing %s on node %s: %s", r, r.Scrub.Node, text)
}
