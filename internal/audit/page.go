package audit

import (
	_ "embed"
	"html/template"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/display"
)

//go:embed report.html
var pageTemplate string

// page is a report and what the template draws from it.
type page struct {
	Report
	InStatement                     bool
	InFull, ExceptFreed, ExceptLeft []certificate.Certificate
	Caveats                         []certificate.Caveat // each once

	// These sum up the certificates of what was erased.
	Overwritten, KeysDestroyed int
	Slowest                    time.Duration // from a request to its end
	Timed                      int           // those that date their request
	LastBackup                 string
	Dated                      int // those that date their last backup
	Held, CutShort             int
}

func newPage(r Report, inStatement bool) page {
	p := page{
		Report: r, InStatement: inStatement,
		InFull: r.withVerdict(certificate.Erased), ExceptFreed: r.withVerdict(certificate.ExceptFreed), ExceptLeft: r.withVerdict(certificate.ExceptLeft),
	}
	for _, c := range slices.Concat(r.Erased, r.NotErased, r.Sweeps, r.Retirements) {
		for _, caveat := range c.MayRemain {
			if !slices.Contains(p.Caveats, caveat) {
				p.Caveats = append(p.Caveats, caveat)
			}
		}
	}
	for _, c := range r.Erased {
		p.count(c)
	}
	return p
}

func (p *page) count(c certificate.Certificate) {
	if c.Outcome == certificate.Scrubbed {
		p.Overwritten++
	}
	if c.KeyDestroyed {
		p.KeysDestroyed++
	}
	if !c.DeleteRequested.IsZero() {
		p.Timed, p.Slowest = p.Timed+1, max(p.Slowest, c.Finished.Sub(c.DeleteRequested))
	}
	if c.BackupsExpire != "" {
		p.Dated, p.LastBackup = p.Dated+1, max(p.LastBackup, c.BackupsExpire)
	}
	if len(c.Holds) > 0 {
		p.Held++
	}
	if c.Grace.CutShort {
		p.CutShort++
	}
}

// within rounds up, so that it never understates a delay.
func within(d time.Duration) string {
	unit, name := time.Minute, "minute"
	if d > 72*time.Hour {
		unit, name = 24*time.Hour, "day"
	} else if d > 2*time.Hour {
		unit, name = time.Hour, "hour"
	}
	return english.Plural(max(1, int((d+unit-1)/unit)), name, "")
}

// WriteHTML writes one page that needs no other file and runs no script.
func (r Report) WriteHTML(w io.Writer) error { return r.writeHTML(w, false) }

func (r Report) writeHTML(w io.Writer, inStatement bool) error {
	t, err := template.New("report").Funcs(template.FuncMap{
		"bytes":       display.Bytes,
		"text":        display.Line,
		"time":        func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"within":      within,
		"limits":      r.limits,
		"sweepsAfter": r.sweepsAfter,
		"other": func(installation string) bool {
			return installation != "" && len(r.Installations) > 0 && !slices.Contains(r.Installations, installation)
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	return t.Execute(w, newPage(r, inStatement))
}
