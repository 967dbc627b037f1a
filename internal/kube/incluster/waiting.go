package incluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// WaitingRoom keeps a sidecar's delete open while it waits by design, as a sidecar
// posts a warning for each answer that is not OK. Each open call keeps one of the
// sidecar's workers, so the room has fewer seats than that has workers.
type WaitingRoom struct {
	cluster *Cluster
	seats   int
	closed  <-chan struct{}

	mu    sync.Mutex
	bells map[string]chan struct{} // by the id of each delete that has a seat
}

// recheck is how long a waiting delete goes without a look at its record, and
// how long one look may take.
const recheck = 5 * time.Minute

// WaitingRoom sends its calls away when ctx ends.
func (c *Cluster) WaitingRoom(ctx context.Context, seats int) *WaitingRoom {
	w := &WaitingRoom{cluster: c, seats: seats, closed: ctx.Done(), bells: map[string]chan struct{}{}}
	// Whatever lets a delete go on changes its object: a lift, an order to erase, the deadline's touch.
	c.onObjects(func(before, _ *object) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if before != nil {
			select {
			case w.bells[before.id] <- struct{}{}:
			default:
			}
		}
	})
	return w
}

// Stay repeats a delete for as long as it waits or scrubs, and the cluster still asks for it.
func (w *WaitingRoom) Stay(ctx context.Context, id record.ID, attempt func(context.Context) error) error {
	bell, leave := w.sit(id.String())
	defer leave()
	for {
		bounded, cancel := context.WithTimeout(ctx, recheck)
		err := attempt(bounded)
		scrubbing := bounded.Err() != nil && errors.Is(err, problem.InProgress)
		cancel()
		if bell == nil || ctx.Err() != nil || !scrubbing && !errors.Is(err, volume.ErrWaiting) || w.checkAskedFor(ctx, id) != nil {
			return err
		}
		if scrubbing {
			continue
		}
		select {
		case <-bell:
		case <-time.After(recheck):
		case <-ctx.Done():
			return err
		case <-w.closed:
			return err
		}
		// The guard lets an orphan pass. So a call must end with its PV, which may have been removed to keep the data.
		if err := w.checkAskedFor(ctx, id); err != nil {
			return err
		}
	}
}

// sit returns no bell if there is no seat.
func (w *WaitingRoom) sit(id string) (bell chan struct{}, leave func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.bells) >= w.seats || w.bells[id] != nil {
		return nil, func() {}
	}
	w.bells[id] = make(chan struct{}, 1)
	return w.bells[id], func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.bells, id)
	}
}

// checkAskedFor fails unless a live object wants the volume erased.
func (w *WaitingRoom) checkAskedFor(ctx context.Context, id record.ID) error {
	for _, seen := range w.cluster.seenBy(byVolume, id.String()) {
		if o, err := w.cluster.live(ctx, seen.key); err != nil || o != nil && o.id == seen.id && !o.deleted.IsZero() {
			return err
		}
	}
	return problem.Refused.Errorf("the delete of %s was withdrawn while it waited, and nothing was deleted", id)
}
