package volume

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/linux/space"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Capacity is the largest volume that a class could get now. A class that
// Create would refuse gets ample room: with none, its claim would wait for a
// node in silence and never hear the reason.
func (l *Lifecycle) Capacity(ctx context.Context, parameters map[string]string) (int64, error) {
	c, err := ParseClass(parameters)
	if err != nil {
		return record.MaxSize, nil
	}
	p, err := l.PoolNamed(c.Pool)
	if err != nil {
		return record.MaxSize, nil
	}
	return inPool(ctx, p, func(handle OpenPool) (int64, error) {
		b, spec, err := p.choose(c, nil)
		if err == nil {
			err = handle.check(ctx, b, spec, nil)
		}
		if errors.Is(err, problem.Invalid) {
			return record.MaxSize, nil
		}
		if retired, err := handle.Retired(); retired || err != nil {
			return 0, err
		}
		room, err := handle.room(ctx)
		if p.tenantsCanFill() {
			room -= pool.SpareSize
		}
		if err == nil && room > 1<<20 { // so that rounding a request up cannot overshoot
			room &^= 1<<20 - 1
		}
		return min(max(room, 0), record.MaxSize), err
	})
}

// Space measures the pool.
func (p *Pool) Space(ctx context.Context) (record.Space, error) {
	return inPool(ctx, p, func(handle OpenPool) (s record.Space, err error) {
		if s.Available, err = handle.room(ctx); err != nil || p.Group != nil {
			return record.Space{Free: s.Available, Available: s.Available}, err
		}
		s.Available = max(s.Available, 0)
		s.Total, s.Free, err = handle.Handle.Space()
		return s, err
	})
}

// room is what is neither used nor reserved. It is negative if too much is
// reserved. A volume keeps its reservation until it is released.
func (handle OpenPool) room(ctx context.Context) (int64, error) {
	if handle.Group != nil {
		return handle.Group.Free(ctx)
	}
	reservations, err := handle.Reservations()
	if err != nil {
		return 0, err
	}
	files := map[string]string{}
	if len(reservations) > 0 {
		entries, err := os.ReadDir(handle.DataDir())
		if err != nil {
			return 0, err
		}
		for _, e := range entries {
			files[record.TokenIn(e.Name())] = handle.DataDir() + "/" + e.Name()
		}
	}
	var reserved, written int64
	for _, p := range reservations {
		reserved += p.Bytes
		if id, err := record.ParseID(p.ID); err == nil {
			written += min(handle.written(id, files[id.Token()]), p.Bytes)
		}
	}
	// Last, so that a write in between counts twice and not never.
	_, free, err := handle.Handle.Space()
	return handle.overcommitted(free+written) - reserved, err
}

func (handle OpenPool) overcommitted(bytes int64) int64 {
	return int64(min(float64(bytes)*max(handle.Config.Overcommit, 1), space.Most))
}

// written is at most how much of its reservation a sparse file has used.
func (handle OpenPool) written(id record.ID, file string) int64 {
	if handle.Remote {
		entry, err := handle.Entry(id.Key())
		if err != nil {
			return 0
		}
		defer entry.Close()
		if holders := entry.Holders(); len(holders) > 0 {
			return holders[0].Allocated
		}
	}
	return allocated(file)
}

func allocated(path string) int64 {
	var st unix.Stat_t
	_ = unix.Lstat(path, &st)
	return st.Blocks * 512
}

// allocated is how much space a sparse volume has taken so far, or 0 if that is unknown.
func (v *Volume) allocated() int64 {
	if sparse, ok := ability[Sparse](v); ok {
		return allocated(sparse.File(v))
	}
	return 0
}

// reservesSpace reports whether the volume has a reservation in the pool's ledger.
func (v *Volume) reservesSpace() bool { return v.Kind == record.KindVolume && can[Sparse](v) }

// claimSpace checks that the pool has room for v to go from one size to another,
// and reserves it for a sparse volume.
func (v *Volume) claimSpace(ctx context.Context, size, before int64) error {
	return v.admit(ctx, size, before, v.reservesSpace())
}

func (v *Volume) admit(ctx context.Context, size, before int64, reserve bool) error {
	handle, reservation, more := v.Pool, pool.Reservation{ID: v.ID.String(), Bytes: size}, size-before
	unreserved := more
	handle.admitting.Lock()
	defer handle.admitting.Unlock()
	if reserve {
		// Reserve, then count: of two processes that race, each sees the other.
		if err := v.Pool.AddReservation(reservation, before); err != nil {
			return err
		}
		unreserved = 0
	}
	if handle.surelyFits(unreserved) {
		return nil
	}
	room, err := handle.room(ctx)
	if err == nil && room < unreserved {
		fix := "ask for less, delete volumes or add space"
		if handle.Group == nil {
			fix += ", or set the pool's overcommit"
		}
		err = problem.NoSpace.Errorf("%s needs %s, and pool %s has %s that is neither used nor reserved: %s",
			v, display.Bytes(more), v.Pool.Name, display.Bytes(room+more-unreserved), fix)
	}
	if err != nil && unreserved == 0 && before != 0 {
		return errors.Join(err, v.Pool.AddReservation(pool.Reservation{ID: reservation.ID, Bytes: before}, size))
	}
	return err
}

// surelyFits is a quick check that avoids a stat of every sparse file in a pool
// that is far from full.
func (handle OpenPool) surelyFits(bytes int64) bool {
	if handle.Group != nil {
		return false
	}
	reserved, err := handle.RoughlyReserved()
	_, free, spaceErr := handle.Handle.Space()
	return err == nil && spaceErr == nil && reserved+bytes <= handle.overcommitted(free)/2
}
