package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// ErrNotEmpty is Free's answer when data has appeared since the scrub.
var ErrNotEmpty = errors.New("data has appeared since the scrub")

// maxEraseRounds limits how often one call scrubs again because new data keeps appearing.
const maxEraseRounds = 3

// ErrWaiting marks a delete that a hold or a grace period keeps back, which is
// no failure.
var ErrWaiting = errors.New("its delete waits")

// timing says whether a delete waits for the grace period.
type timing string

const (
	afterGrace timing = "after grace"
	atOnce     timing = "at once"
)

// under returns the timing of a claim's delete. An order to erase counts only for the claim that it names.
func (t timing) under(orders record.Orders, claim record.Claim) timing {
	if orders.EraseNow && orders.Claim == claim {
		return atOnce
	}
	return t
}

// Delete scrubs a volume and releases it, and returns nil only once its
// certificate is durable. If ctx ends before that, the scrub goes on and the
// error tells how far it is.
func (l *Lifecycle) Delete(ctx context.Context, kind record.Kind, id record.ID) error {
	return l.delete(ctx, kind, id, afterGrace)
}

// DeleteNow is Delete without the grace period, which stays as it was unless
// the scrub begins.
func (l *Lifecycle) DeleteNow(ctx context.Context, kind record.Kind, id record.ID) error {
	return l.delete(ctx, kind, id, atOnce)
}

func (l *Lifecycle) delete(ctx context.Context, kind record.Kind, id record.ID, when timing) error {
	handle, err := l.handleOf(ctx, id)
	if err != nil {
		return err
	}
	return l.jobs.Join(ctx, job.Task{
		Key: fmt.Sprintf("delete %s %s %s", kind, id, when), As: handle.As,
		Status: problem.InProgress.Errorf("the delete of volume %s has begun: retry", id),
		Work: func(ctx context.Context, j *job.Job) error {
			v, err := handle.byID(id)
			if err == nil {
				if v.Kind != kind {
					err = problem.Invalid.Errorf("%s is the id of %s, which is no %s: nothing was deleted", id, v, kind)
				} else if err = v.lockWork(); err == nil {
					asked := time.Now().UTC()
					if err = l.erase(ctx, j, v, when); err != nil && v.Phase() == record.PhaseReady {
						v.noteRequest(asked)
					}
				}
				v.close()
			}
			if errors.Is(err, errNoRecord) {
				return l.deleteUnrecorded(ctx, handle, kind, id)
			}
			return err
		},
	})
}

// erase takes a volume whose work lock is held from any state to released.
func (l *Lifecycle) erase(ctx context.Context, j *job.Job, v *Volume, when timing) error {
	e, err := l.eraser(v)
	if err != nil {
		return err
	}
	if err := l.endCut(ctx, j, v, when); err != nil {
		return err
	}
	v = v.withSpare()
	defer v.regainSpare()
	for range maxEraseRounds {
		if err = l.lockAndErase(ctx, j, v, e, when); err == nil {
			err = l.release(ctx, v, e)
		}
		if !errors.Is(err, ErrNotEmpty) {
			break
		}
		// A node that was partitioned can come back and write into a directory.
		if failed := v.withdrawResult(); failed != nil {
			err = failed
			break
		}
	}
	switch {
	case errors.Is(err, ErrWaiting):
		l.emit(v, Event{What: DeleteWaits, Err: err})
	case err != nil && v.Phase().Deleting() && ctx.Err() == nil && !errors.Is(err, errNoRecord):
		err = l.noteFailure(v, err)
	}
	return err
}

// withdrawResult keeps an ended scrub from vouching for data that came after it.
func (v *Volume) withdrawResult() error {
	return v.update(func(r *record.Record) error {
		if r.Scrub.Result.Outcome != certificate.Abandoned {
			r.Scrub.Result = record.Result{}
		}
		return nil
	})
}

// needsScrub reports whether Erase has to run. That includes a device that an earlier
// call overwrote: a backup may have been put in its place, which Free would
// not notice.
func (v *Volume) needsScrub() bool {
	return !v.Phase().Erased() || can[BlockDevice](v) && v.Scrub.Result.Outcome == certificate.Scrubbed
}

// lockAndErase takes the volume's lock, records the intent, and scrubs until the
// record is verified. It releases the lock when it returns.
func (l *Lifecycle) lockAndErase(ctx context.Context, j *job.Job, v *Volume, e Eraser, when timing) error {
	if !v.needsScrub() {
		return nil
	}
	if v.Phase() == record.PhaseImporting {
		return problem.Refused.Errorf("the import of %q as %s was interrupted, so it is not deleted: run that import again", v.Imported, v)
	}
	if !v.GraceEnds.IsZero() { // it may be an earlier claim's
		if err := l.followClaim(ctx, v); err != nil {
			return err
		}
	}
	orders, err := l.takeOrders(ctx, v)
	if err != nil {
		return err
	}
	if err := checkWaiting(v.Record, when.under(orders, orders.Claim)); err != nil {
		return err
	}
	locked, err := l.lockToErase(v)
	if err != nil {
		return err
	}
	defer pool.Unlock(locked)
	if err := l.beginErase(ctx, v, when, orders); err != nil || !v.needsScrub() {
		return err
	}
	j.Report(scrubStatus(v.Record, v.Scrub.Progress()))
	l.emit(v, Event{What: ScrubStarted})
	return l.runScrub(ctx, j, v, e, locked)
}

// checkWaiting returns ErrWaiting while a hold or a grace period applies.
func checkWaiting(r record.Record, when timing) error {
	switch {
	case r.Phase().Deleting():
		return nil
	case r.Held():
		return problem.Refused.Errorf("%s is on hold (%q), so %w: `kubectl cleanslate %s` lets it go on", r, r.Hold.Reason, ErrWaiting, strings.Join(r.Hold.LiftCommand(r.Name), " "))
	case when == afterGrace && time.Now().Before(r.GraceEnds):
		return problem.Refused.Errorf("%s is in its grace period, so %w until %s: `kubectl cleanslate restore %s` brings it back, and `kubectl cleanslate delete %[4]s --now` scrubs it at once",
			r, ErrWaiting, r.GraceEnds.Format(time.RFC3339), r.Name)
	}
	return nil
}

// beginErase records the intent to scrub, or starts the grace period. The lock is held.
func (l *Lifecycle) beginErase(ctx context.Context, v *Volume, when timing, orders record.Orders) (err error) {
	var claim record.Claim
	if v.State == record.Ready && l.o.BeforeDelete != nil {
		if claim, err = l.o.BeforeDelete(ctx, v.Record); err != nil {
			return err
		}
	}
	if err := v.rememberClaim(claim); err != nil {
		return err
	}
	now, when, cut := time.Now().UTC(), when.under(orders, claim), false
	err = v.update(func(r *record.Record) error {
		r.TakeClaim(claim)
		cut = when == atOnce && r.InGrace(now, l.o.Grace)
		if when == afterGrace && !r.Held() {
			r.GraceEnds = r.GraceEnd(now, l.o.Grace)
		}
		// If it has to wait, only the claim and the deadline are saved. The refusal is returned below.
		if checkWaiting(*r, when) != nil || r.Phase().Erased() {
			return nil
		}
		if when == atOnce {
			if err := v.noteGraceCut(*r, now, l.o.Grace); err != nil {
				return err
			}
		}
		if !r.Phase().Deleting() {
			r.State, r.Scrub = record.Scrubbing, record.Scrub{Started: now, HalfMade: r.State == record.Creating}
		}
		if when == atOnce {
			r.GraceEnds = time.Time{}
		}
		r.Scrub.Node, r.Scrub.Updated = l.o.Node, now
		r.Scrub.Attempt++
		return nil
	})
	if err == nil && !v.Phase().Deleting() {
		// The grace period may have run out this very moment.
		return cmp.Or(checkWaiting(v.Record, when), problem.InProgress.Errorf("the grace period of %s has just ended: retry", v))
	}
	if err == nil && cut {
		l.emit(v, Event{What: GraceCut})
	}
	return err
}
