package volume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Restore clears the grace period, so that a later delete has a whole one again.
// While a delete is in flight it returns InProgress, so once it has succeeded,
// every delete has yet to pass BeforeDelete. A claim, if one is named, takes the
// place of the volume's.
func (l *Lifecycle) Restore(ctx context.Context, id record.ID, claim record.Claim) (record.Record, error) {
	return withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		err := v.update(leaveMove)
		if err == nil {
			err = l.restore(v, claim)
		}
		return v.Record, err
	})
}

// NoteBound is Restore for a delete that was undone in the cluster: it acts only
// if a delete waits, and this claim is not the one that asked for it.
func (l *Lifecycle) NoteBound(ctx context.Context, id record.ID, claim record.Claim) (record.Record, error) {
	return withVolume(ctx, l, id, func(v *Volume) (_ record.Record, err error) {
		all, _ := history.Of(v)
		waits := !v.GraceEnds.IsZero() || !standingRequest(all).IsZero()
		if waits && v.State == record.Ready && v.Claim.UID != "" && v.Claim.UID != claim.UID {
			err = l.restore(v, claim)
		}
		return v.Record, err
	})
}

func (l *Lifecycle) restore(v *Volume, claim record.Claim) error {
	err := v.CheckReady()
	if err == nil {
		err = v.lockWork()
	}
	if err == nil {
		err = v.rememberClaim(claim)
	}
	if err == nil {
		err = v.withdrawRequest()
	}
	if err == nil {
		err = v.update(func(r *record.Record) error {
			r.GraceEnds, r.Claim = time.Time{}, cmp.Or(claim, r.Claim)
			return r.CheckReady()
		})
	}
	if err == nil {
		l.emit(v, Event{What: Restored})
	}
	return err
}

// EndGrace lets the next delete scrub at once, unless there is a hold. It is for
// a delete that comes through CSI, which cannot ask for DeleteNow.
func (l *Lifecycle) EndGrace(ctx context.Context, id record.ID) (record.Record, error) {
	return withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		v = v.withSpare()
		defer v.regainSpare()
		if err := l.followClaim(ctx, v); err != nil { // or its delete would begin a new period
			return v.Record, err
		}
		cut := v.InGrace(time.Now(), l.o.Grace)
		err := v.update(func(r *record.Record) error {
			if r.State == record.Ready && !r.Held() && !r.GraceEnd(time.Now(), l.o.Grace).IsZero() {
				if err := v.noteGraceCut(*r, time.Now().UTC(), l.o.Grace); err != nil {
					return err
				}
				// Well in the past, as the clock of the node that deletes may lag.
				r.GraceEnds = r.Created.Add(-time.Hour)
			}
			return checkWaiting(*r, afterGrace)
		})
		if err == nil && cut {
			l.emit(v, Event{What: GraceCut})
		}
		return v.Record, err
	})
}

// Abandon gives up on a volume's scrub and certifies that. The data stays where
// it is, and is never handed on. A scrub that is running stops at its next checkpoint.
func (l *Lifecycle) Abandon(ctx context.Context, id record.ID, reason string) ([]byte, error) {
	if err := record.CheckReason(reason); err != nil {
		return nil, err
	}
	signed, err := l.abandon(ctx, id, reason)
	if errors.Is(err, errDamaged) {
		return l.abandonDamaged(ctx, id, reason)
	}
	return signed, err
}

func (l *Lifecycle) abandon(ctx context.Context, id record.ID, reason string) ([]byte, error) {
	return withVolume(ctx, l, id, func(v *Volume) ([]byte, error) {
		if v.Cutting() { // its name would be free for a later point in time, and its store left
			return nil, problem.Refused.Errorf("node %s is still copying %s: delete it, and abandon it only if that fails", v.Cut.Node, v)
		}
		v = v.withSpare()
		defer v.regainSpare()
		if v.Kind != record.KindRecycled && !v.Phase().Deleting() { // a recycled PV has no lock
			if _, err := v.backing(); err != nil {
				return nil, err
			}
			// Other errors are ignored: data that cannot even be opened is what Abandon is for.
			locked, err := l.lockIdle(v, false)
			if errors.Is(err, problem.Refused) || errors.Is(err, problem.InProgress) {
				return nil, err
			}
			defer pool.Unlock(locked)
		}
		if err := l.followClaim(ctx, v); err != nil {
			return nil, err
		}
		if _, err := l.takeOrders(ctx, v); err != nil {
			return nil, err
		}
		if _, err := v.earlierClaims(); err != nil { // the release would fail on it, past the point of no return
			return nil, err
		}
		now := time.Now().UTC()
		err := v.update(func(r *record.Record) error {
			if r.Phase().Erased() {
				// If only the freeing fails, the certificate tells of the scrub that did finish.
				if r.Scrub.Result.Outcome == certificate.Abandoned || r.Scrub.Failure != "" {
					return nil
				}
				return problem.Refused.Errorf("the scrub of %s has finished, so there is nothing to abandon: delete it", r)
			}
			if err := checkWaiting(*r, afterGrace); err != nil {
				return err
			}
			r.State, r.Scrub.Result = record.Verified, record.Abandoned(reason)
			r.Scrub.Started, r.Scrub.Updated, r.Scrub.Node = cmp.Or(r.Scrub.Started, now), now, l.o.Node
			r.Scrub.Attempt++
			return nil
		})
		if err == nil {
			err = l.release(ctx, v, nil)
		}
		if err != nil {
			return nil, err
		}
		return v.Pool.Certificate(id.String())
	})
}
