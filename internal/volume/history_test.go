package volume_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func (r *rebound) certificate() certificate.Certificate {
	return must(certificate.Parse(must(r.handle.Certificate(r.id.String()))))
}

// during runs a step, and returns a test of whether a time lies within it.
func during(t *testing.T, want error, step func() error) func(time.Time) bool {
	t.Helper()
	began := time.Now()
	if err := step(); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	ended := time.Now()
	return func(at time.Time) bool { return !at.Before(began) && !at.After(ended) }
}

func TestACertificateTellsOfTheFirstRequestAndEachHoldButNoReason(t *testing.T) {
	r := newRebound(t, 0)
	hold := func(reference string) func() error {
		return func() error {
			_, err := r.Hold(t.Context(), r.id, record.Hold{Reason: "they are being sued"}, reference)
			return err
		}
	}
	lift := func() error { _, err := r.Unhold(t.Context(), r.id, record.ManualHold); return err }
	first := during(t, nil, hold("case 7"))
	asked := during(t, volume.ErrWaiting, r.delete)
	during(t, nil, hold("")) // a new reason keeps the hold and its reference
	firstLifted := during(t, nil, lift)
	second := during(t, nil, hold(""))
	during(t, volume.ErrWaiting, r.delete)
	secondLifted := during(t, nil, lift)
	during(t, nil, lift)
	during(t, nil, r.delete)

	c := r.certificate()
	if h := c.Holds; len(h) != 2 || !first(h[0].From) || !firstLifted(h[0].Until) || h[0].Reference != "case 7" || !second(h[1].From) || !secondLifted(h[1].Until) || h[1].Reference != "" {
		t.Errorf("the holds are %+v", h)
	}
	if !asked(c.DeleteRequested) || c.Grace != (certificate.Grace{}) || strings.Contains(string(must(r.handle.Certificate(c.ID))), "sued") {
		t.Errorf("the certificate is %+v", c)
	}
}

func TestAGracePeriodIsCalledCutShortOnlyIfItWas(t *testing.T) {
	now := func(r *rebound) error { return r.DeleteNow(r.t.Context(), record.KindVolume, r.id) }
	end := func(r *rebound) error { must(r.EndGrace(r.t.Context(), r.id)); return r.delete() }
	for name, cut := range map[string]func(*rebound) error{"delete --now": now, "through the cluster": end} {
		for _, begun := range []bool{false, true} {
			r := newRebound(t, time.Hour)
			if begun {
				during(t, volume.ErrWaiting, r.delete)
			}
			during(t, nil, func() error { return cut(r) })
			if g := r.certificate().Grace; !g.CutShort || time.Until(g.Ends) < 50*time.Minute {
				t.Errorf("%s, begun: %t: the grace period is %+v", name, begun, g)
			}
		}
	}

	r := newRebound(t, 50*time.Millisecond)
	during(t, volume.ErrWaiting, r.delete)
	must(r.EndGrace(t.Context(), r.id))
	must(r.Restore(t.Context(), r.id, record.Claim{}))
	again := during(t, volume.ErrWaiting, r.delete)
	ends := must(r.Get(t.Context(), r.id)).GraceEnds
	time.Sleep(time.Until(ends))
	during(t, nil, r.delete)
	if c := r.certificate(); c.Grace.CutShort || !c.Grace.Ends.Equal(ends) || !again(c.DeleteRequested) {
		t.Errorf("after a restore and a whole period, the history is %+v", c.History)
	}
}

func TestACertificateCountsAttemptsAndNamesEachKindOfErrorOnceWithoutItsText(t *testing.T) {
	b := newBench(t)
	id := must(b.ask(t.Context())).ID
	for _, cause := range []error{scrub.ErrReadBack, scrub.ErrReadBack, errDisk} {
		b.scrub = func(context.Context, *volume.Volume, scrub.Options) error {
			return fmt.Errorf("salaries.xls: %w", cause)
		}
		during(t, cause, func() error { return b.delete(id) })
	}
	b.scrub = nil
	during(t, nil, func() error { return b.delete(id) })
	c := b.certificate(id)
	if c.Attempts != 4 || len(c.Errors) != 2 || c.Errors[0].Code != "read-back" || c.Errors[1].Code != "other" || c.DeleteRequested.After(c.Started) ||
		strings.Contains(string(must(b.handle.Certificate(c.ID))), "salaries") {
		t.Errorf("the certificate is %+v", c)
	}
}

func TestADamagedHistoryStopsNoDeleteAndIsStated(t *testing.T) {
	r := newRebound(t, 0)
	must(r.Hold(t.Context(), r.id, record.Hold{Reason: "why"}, "case 7"))
	notes := must(filepath.Glob(filepath.Join(r.handle.Root, record.StateDir, "records", "*", "fact-history-*")))
	during(t, nil, func() error { return os.Truncate(notes[0], 3) })
	must(r.Unhold(t.Context(), r.id, record.ManualHold))
	during(t, nil, r.delete)
	if c := r.certificate(); !c.HistoryIncomplete || len(c.Holds) != 1 {
		t.Errorf("the history is %+v", c.History)
	}
}
