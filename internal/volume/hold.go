package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// errTooManyHolds leaves a volume on hold, though not under that name.
var errTooManyHolds = fmt.Errorf("has %d holds, which is the limit: lift one", record.MaxHolds)

// Hold keeps every delete from the volume until Unhold. It fails once a scrub has
// begun, so of an operator and a delete that race, exactly one has their way.
// Its certificate will show the reference, which may be empty, and never the reason.
func (l *Lifecycle) Hold(ctx context.Context, id record.ID, h record.Hold, reference string) (record.Record, error) {
	if err := cmp.Or(record.CheckHoldName(h.Called()), record.CheckReason(h.Reason), record.CheckReference(reference)); err != nil {
		return record.Record{}, err
	}
	return withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		err := l.placeHold(v, h, reference)
		return v.Record, err
	})
}

// placeHold keeps the start of a hold that has the name already, and takes the new reason.
func (l *Lifecycle) placeHold(v *Volume, h record.Hold, reference string) error {
	now := time.Now().UTC()
	err := v.update(func(r *record.Record) error {
		holds := r.Holds()
		switch i := record.IndexOfHold(holds, h.Called()); {
		case i >= 0:
			h.Since = holds[i].Since
			holds[i] = h
		case len(holds) >= record.MaxHolds:
			return problem.Refused.Errorf("%s %w", r, errTooManyHolds)
		default:
			h.Since = now
			holds = append(holds, h)
		}
		r.SetHolds(holds)
		return r.CheckReady()
	})
	if err != nil {
		return err
	}
	if h.Since.Equal(now) {
		l.emit(v, Event{What: HoldPlaced, Hold: h})
	}
	if err := history.Add(v, moment{What: holdPlaced, At: now, Since: h.Since, Reference: reference}); err != nil {
		return fmt.Errorf("the hold is in place, but not yet noted for the certificate, so run this again: %w", err)
	}
	return nil
}

// KeepHolds places those of a cluster's holds that the volume lacks. The name of
// each is its reference.
func (l *Lifecycle) KeepHolds(ctx context.Context, id record.ID, holds []record.Hold) (record.Record, error) {
	return withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		err := l.keepHolds(v, holds)
		return v.Record, err
	})
}

func (l *Lifecycle) keepHolds(v *Volume, holds []record.Hold) error {
	for _, h := range holds {
		if record.IndexOfHold(v.Holds(), h.Called()) >= 0 {
			continue
		}
		if err := l.placeHold(v, h, h.Name); errors.Is(err, errTooManyHolds) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// takeOrders reads the cluster's annotations live, and writes their holds to the
// record. It comes before whatever ends a ready volume, and an error stops that.
func (l *Lifecycle) takeOrders(ctx context.Context, v *Volume) (orders record.Orders, err error) {
	// A namespace's hold is on the source of a move, which has all that a partial copy has.
	if l.o.Orders == nil || v.State != record.Ready || v.Move.Partial() {
		return orders, nil
	}
	if orders, err = l.o.Orders(ctx, v.Record); err == nil {
		err = l.keepHolds(v, orders.Holds)
	}
	if err == nil && v.Held() && v.Kind == record.KindVolume { // so that a later claim shows as a restore
		err = v.passTo(orders.Claim)
	}
	return orders, err
}

// Unhold lifts the hold of that name, if there is one. It starts no delete.
func (l *Lifecycle) Unhold(ctx context.Context, id record.ID, name string) (record.Record, error) {
	lift := func(v *Volume) error { return l.liftHold(v, name) }
	return withVolume(ctx, l, id, func(v *Volume) (record.Record, error) {
		err := lift(v)
		if durable.Full(err) { // perhaps of this volume's data, whose delete the hold keeps back
			return l.updateWithSpare(v, lift)
		}
		return v.Record, err
	})
}

func (l *Lifecycle) liftHold(v *Volume, name string) error {
	var lifted record.Hold
	err := v.update(func(r *record.Record) error {
		holds := r.Holds()
		i := record.IndexOfHold(holds, name)
		if err := r.CheckReady(); err != nil || i < 0 {
			return err
		}
		lifted = holds[i]
		r.SetHolds(slices.Delete(holds, i, i+1))
		// First, as the record is about to forget the hold.
		return history.Add(v, moment{What: holdLifted, At: time.Now().UTC(), Since: lifted.Since})
	})
	if err == nil && lifted.Reason != "" {
		l.emit(v, Event{What: HoldLifted, Hold: lifted})
	}
	return err
}

// updateWithSpare changes the record of an idle volume in a pool that is full.
func (l *Lifecycle) updateWithSpare(v *Volume, change func(*Volume) error) (record.Record, error) {
	if _, err := v.backing(); err != nil {
		return v.Record, err
	}
	locked, err := l.lockToErase(v)
	if err != nil {
		return v.Record, fmt.Errorf("pool %s is full, and %w", v.Pool.Name, err)
	}
	defer pool.Unlock(locked)
	v = v.withSpare()
	defer v.regainSpare()
	err = change(v)
	return v.Record, err
}
