package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// runScrub waits for a turn, runs the eraser, and records its checkpoints and result.
func (l *Lifecycle) runScrub(ctx context.Context, j *job.Job, v *Volume, e Eraser, locked *os.File) error {
	began := v.Record // for other goroutines, as v changes
	status := &liveStatus{job: j, record: began, pool: v.Pool.Name, progress: began.Scrub.Progress()}
	t := v.Pool.limits.NewTurn(v.Foreign.Server) // a recycled PV's server may hang while the pool is sound
	t.OnQueue = status.setQueued
	defer l.track(v, t)()
	if err := t.Wait(ctx); err != nil {
		return err
	}
	// save fails once the scrub was abandoned, or taken over while we were partitioned.
	save := func(c record.Checkpoint, result record.Result) error {
		before, now := v.Scrub.Checkpoint.Bytes, time.Now().UTC()
		err := v.update(func(r *record.Record) error {
			if r.Scrub.Attempt != began.Scrub.Attempt {
				return takenOver(*r)
			}
			// A verified volume was checked again. Any new write would have cleared its
			// result, so the old result and times stay: the certificate must match them.
			if r.Phase().Erased() && result.Outcome != "" {
				return nil
			}
			r.Scrub.Checkpoint, r.Scrub.Result, r.Scrub.Updated, r.Scrub.Failure = c, result, now, ""
			if result.Outcome != "" {
				r.State = record.Verified
			}
			return nil
		})
		if err == nil {
			l.emit(v, Event{What: ScrubAdvanced, Bytes: max(c.Bytes-before, 0)})
		}
		return err
	}
	var mu sync.Mutex
	var paused string
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	result, c, err := v.callEraser(ctx, e, locked, scrub.Options{
		From: v.Scrub.Checkpoint, As: v.Pool.As, MakeRoom: v.Pool.MakeRoom, Throttle: t.Throttle, ThrottleRead: t.ThrottleRead,
		Save: func(c record.Checkpoint) error { return save(c, record.Result{}) },
		Progress: func(p record.Progress) {
			mu.Lock()
			defer mu.Unlock()
			status.setProgress(p)
			if p.Paused != "" && paused == "" {
				l.observe(Event{What: ScrubPaused, Pool: v.Pool.Name, Record: began, Err: scrubStatus(began, p)})
			}
			// A scrub that waits saves no checkpoint, so it has to look for itself.
			if paused = p.Paused; paused != "" && v.Pool.superseded(began) {
				interrupt(takenOver(began))
			}
		},
	})
	t.End()
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return save(c, result)
}

// callEraser runs the eraser's Erase. If that leaves a truncated file which is also
// the lock, the lock is released here so that the file can be unlinked before the
// result says that it was.
func (v *Volume) callEraser(ctx context.Context, e Eraser, locked *os.File, o scrub.Options) (record.Result, record.Checkpoint, error) {
	result, c, err := e.Erase(ctx, v, locked, o)
	truncated := result.Outcome == certificate.Removed || result.Outcome == certificate.KeyDestroyed
	if locker, ok := e.(SelfLocking); ok && err == nil && locked != nil && truncated {
		pool.Unlock(locked)
		if err := locker.Unlink(ctx, v); err != nil {
			return record.Result{}, c, err
		}
	}
	return result, c, err
}

func takenOver(r record.Record) error {
	return problem.InProgress.Errorf("the scrub of %s has passed to someone else: retry", r)
}

// superseded reports whether another attempt, or an abandon, has replaced the one in r.
func (handle OpenPool) superseded(r record.Record) bool {
	now, err := handle.byID(r.ID)
	if err != nil {
		return errors.Is(err, errNoRecord)
	}
	defer now.close()
	return now.Scrub.Attempt != r.Scrub.Attempt
}

// noteFailure keeps the reason where operators look for it.
func (l *Lifecycle) noteFailure(v *Volume, cause error) error {
	if errors.Is(cause, problem.InProgress) {
		return cause
	}
	_ = v.update(func(r *record.Record) error {
		r.Scrub.Failure = fmt.Sprintf("%.1000s", cause.Error())
		return nil
	})
	v.noteFault(cause)
	err := fmt.Errorf("%s stays unreleased: %w", v, cause)
	if errors.Is(err, scrub.ErrBlocked) {
		err = problem.Refused.Errorf("%w", err)
	}
	l.emit(v, Event{What: ScrubFailed, Err: err})
	return err
}
