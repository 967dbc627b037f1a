package volume

import (
	"context"
	"errors"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// A cut's store receives what the tenant overwrites during the copy. It has the record
// of a snapshot that never becomes ready. So it is listed, scrubbed and certified like
// any other data, and a release that knows no cuts still shows it.

// stopTimeout is how long a node may take to let go of a store once its cut is over.
const stopTimeout = 30 * time.Second

func (v *Volume) storeKey() string { return record.KeyOf(record.KindSnapshot, v.StoreName()) }

// storeSize is enough for a tenant that overwrites everything, but at most half of the
// room that the copy leaves. A store that overflows fails the copy, not the tenant.
func (v *Volume) storeSize(ctx context.Context, from *Volume, unreserved int64) (int64, error) {
	device, _ := ability[BlockDevice](v)
	unit, _ := device.SizeLimits("")
	room, err := v.Pool.room(ctx)
	if err != nil {
		return 0, err
	}
	free, err := v.freeAfterCopy(from)
	if err != nil {
		return 0, err
	}
	size := min(from.Size+unit, min(room-unreserved, free)/2) / unit * unit // a unit more covers a LUKS header
	if size < unit {
		return 0, problem.NoSpace.Errorf("pool %s has room for a copy of %s, but not %s more for what its pod overwrites meanwhile: delete volumes or add space",
			v.Pool.Name, from, display.Bytes(2*unit))
	}
	return size, nil
}

func (l *Lifecycle) makeStore(ctx context.Context, v *Volume, cutter Cutter, size int64) error {
	r := record.Record{
		Claim: record.Claim{Namespace: v.Claim.Namespace}, Size: size, Source: v.Source, Ancestors: v.Ancestors,
		// That of an encrypted volume gets only ciphertext, and has no key to destroy.
		Spec: record.Spec{Backing: v.Spec.Backing, Mode: record.Block, Erase: record.EraseOverwrite},
	}
	if v.Spec.Erase == record.EraseRemove {
		r.Spec.Erase = record.EraseRemove
	}
	store, _, err := l.findOrInsert(ctx, v.Pool, v.storeKey(), order{
		kind: record.KindSnapshot, name: v.StoreName(), draft: func(context.Context) (record.Record, error) { return r, nil },
	})
	if err != nil {
		return err
	}
	defer store.close()
	if err := cutter.Allocate(ctx, store); err != nil {
		return err
	}
	if can[Sparse](store) {
		err = store.admit(ctx, size, 0, true)
	}
	return errors.Join(err, store.updateAncestors(nowHolds))
}

// eraseStore ends the store of a copy, if it has one, and a snapshot's reservation. The cut must be over.
func (l *Lifecycle) eraseStore(ctx context.Context, j *job.Job, v *Volume) error {
	cutter, ok := ability[Cutter](v)
	if !ok {
		return nil
	}
	if v.Pool.Remote && v.Cut.Node != "" {
		if err := v.Pool.DropCut(v.Cut.Node, v.ID); err != nil {
			return err
		}
	}
	if v.Kind == record.KindSnapshot && can[Sparse](v) {
		if err := v.Pool.DropReservation(pool.Reservation{ID: v.ID.String()}); err != nil {
			return err
		}
	}
	store, err := v.Pool.byKey(v.storeKey())
	if errors.Is(err, errNoRecord) {
		return v.Pool.removeDeadEntry(v.storeKey())
	} else if err != nil {
		return err
	}
	defer store.close()
	if err := store.lockWork(); err != nil {
		return err
	}
	if v.Cut.Node == "" && store.State == record.Creating {
		_ = cutter.Allocate(ctx, store) // a crash may have come before that, and the certificate would say "missing"
	}
	for p := new(pauses); store.attachedOrLocked(); {
		if p.total > stopTimeout {
			return problem.InProgress.Errorf("node %s still has the store of %s: retry", v.Cut.Node, v)
		} else if err := p.sleep(ctx); err != nil {
			return err
		}
	}
	return l.rollBack(ctx, j, store, true)
}

func (v *Volume) attachedOrLocked() bool {
	if stack, err := devstack.Find(v.ID.Token()); err == nil && stack.Lock != "" {
		return true
	}
	locked, err := v.lock(false)
	pool.Unlock(locked)
	return errors.Is(err, pool.ErrLocked)
}
