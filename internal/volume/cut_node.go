package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// This file is the node's part in the copy of a published volume. The node holds the
// store's lock for as long as it may write to the store or to the copy.

const (
	// cutPoll is how often a node looks for requests, and each side at the other's news.
	cutPoll = 500 * time.Millisecond
	// heartbeat is how often a node says that it is still copying.
	heartbeat = 10 * time.Second
)

var errCutOver = errors.New("the copy was given up")

// watchCuts serves the requests that a controller posts in a shared pool, until ctx ends.
func (l *Lifecycle) watchCuts(ctx context.Context, p *Pool) {
	var handle OpenPool
	for ; ctx.Err() == nil; time.Sleep(cutPoll) {
		if entries, _ := os.ReadDir(l.usesDir()); len(entries) == 0 {
			continue
		}
		// An idle look costs one call to the server, and only a find has the pool checked.
		if handle.Handle != nil {
			if ids, err := l.postedCuts(handle); err == nil && len(ids) == 0 {
				continue
			}
		}
		var err error
		if handle, err = p.open(ctx); err != nil {
			continue
		} else if !handle.Remote {
			return
		}
		ids, _ := l.postedCuts(handle)
		for _, id := range ids {
			l.serveCut(handle, id)
		}
	}
}

func (l *Lifecycle) postedCuts(handle OpenPool) (ids []record.ID, err error) {
	err = handle.As.Do(func() error { ids, err = handle.Cuts(l.o.Node); return err })
	return ids, err
}

// serveCut starts the work on a request, unless that is running.
func (l *Lifecycle) serveCut(handle OpenPool, id record.ID) {
	l.jobs.Start(job.Task{Key: "cut " + id.Token(), As: handle.As, Status: job.ErrStopping, Work: func(ctx context.Context, _ *job.Job) error {
		to, err := handle.byID(id)
		if err == nil {
			defer to.close()
		}
		switch {
		case errors.Is(err, errNoRecord), err == nil && (!to.Cutting() || to.Cut.Over()):
			return handle.DropCut(l.o.Node, id)
		case err != nil:
			return err
		case !to.Cut.Heard.IsZero():
			err = errors.New("its driver was restarted")
		default:
			err = l.cutAndCopy(ctx, to)
		}
		if err == nil {
			return nil
		} else if ctx.Err() != nil {
			err = errors.New("its driver was stopped")
		}
		klog.ErrorS(err, "Could not copy a published volume", "copy", to.Name)
		return to.failCut(fmt.Sprintf("on node %s, %v", l.o.Node, err))
	}})
}

func (l *Lifecycle) cutAndCopy(ctx context.Context, to *Volume) error {
	cutter, ok := ability[Cutter](to)
	if !ok {
		return fmt.Errorf("backing %s cannot be cut", to.Spec.Backing)
	}
	store, err := to.Pool.byKey(to.storeKey())
	if err != nil {
		return err
	}
	defer store.close()
	storeLock, err := store.lock(false)
	if err != nil {
		return err
	}
	defer loop.Sweep()
	defer storeLock.Close() // and no unlock, as the device may outlast this call
	storeDevice, closer, err := cutter.OpenStore(ctx, store, storeLock)
	if err != nil {
		return err
	}
	defer closer.Close()
	if err := to.advanceCut(func(*record.Record) {}); err != nil {
		return err
	}
	ctx, stop := to.keepHeard(ctx)
	defer stop()

	defer l.endCuts(ctx, to.Source)
	view, from, taken, err := l.cut(ctx, to, storeDevice)
	if err != nil {
		return err
	}
	defer view.Close()
	err = to.advanceCut(func(r *record.Record) { r.Cut.Taken = true; r.TakeContent(from, taken) })
	if err == nil {
		err = to.copyCut(ctx, cutter, &Volume{Record: from, Pool: to.Pool}, view)
	}
	if err != nil {
		return err
	}
	return to.advanceCut(func(r *record.Record) { r.Cut.Copied = true })
}

// advanceCut changes the record of a cut that is not over.
func (v *Volume) advanceCut(change func(*record.Record)) error {
	return v.update(func(r *record.Record) error {
		if !r.Cutting() || r.Cut.Over() {
			return errCutOver
		}
		r.Cut.Heard = time.Now().UTC()
		change(r)
		return nil
	})
}

// keepHeard tells the controller that this node is at work, until stop. The context ends
// if the controller gives up.
func (v *Volume) keepHeard(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	handle, id := v.Pool, v.ID
	beat := func() error {
		v, err := handle.byID(id)
		if err != nil {
			return err
		}
		defer v.close()
		if v.Cut.Over() || time.Since(v.Cut.Heard).Abs() > heartbeat {
			return v.advanceCut(func(*record.Record) {})
		}
		return nil
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		for p := (pauses{last: cutPoll}); p.sleep(ctx) == nil; {
			if err := handle.As.Do(beat); errors.Is(err, errCutOver) || errors.Is(err, errNoRecord) {
				cancel()
			}
		}
	})
	return ctx, func() { cancel(); wg.Wait() }
}

// cut fixes the point in time, and returns it with the source's record as it was then.
func (l *Lifecycle) cut(ctx context.Context, to *Volume, store sysblock.Name) (view *devmapper.Device, source record.Record, taken time.Time, err error) {
	// Wait for the work whatever happens, or no one would close the device.
	err = l.onNode(context.WithoutCancel(ctx), to.Source, func(_ context.Context, _ *job.Job, from *Volume, _ Backing) error {
		stack, err := devstack.Find(from.ID.Token())
		if err != nil {
			return err
		}
		if cutAbility(stack) != record.CutPossible {
			l.noteCutAbility(from, stack)
			return fmt.Errorf("%s is no longer published in a way that can be cut", from)
		}
		if err := cmp.Or(ctx.Err(), checkCopyable(to, from), l.stillHolds(from, stack)); err != nil {
			return err
		}
		if err := stack.Flush(); err != nil {
			return err
		}
		view, err = stack.Cut(ctx, store)
		source, taken = from.Record, time.Now().UTC()
		return err
	})
	return view, source, taken, err
}

func (v *Volume) copyCut(ctx context.Context, cutter Cutter, from *Volume, view *devmapper.Device) error {
	done, err := v.Pool.takeCopyTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	locked, err := v.lock(false)
	if err != nil {
		return err
	}
	defer pool.Unlock(locked)
	err = cutter.CopyCut(ctx, v, from, locked, view)
	// Once a cut is invalid the tenant's writes go straight through, and a read that was
	// under way then may have seen them. A later read fails.
	if lost := pool.StillLocked(view.File); lost != nil {
		return fmt.Errorf("the cut was lost, as when its store or the pool is full, or the node loses its lock: %w", lost)
	} else if err == nil && v.Pool.Remote {
		err = pool.StillLocked(locked)
	}
	return err
}

// endCuts removes the devices of a volume's cuts that have ended, and with them its
// lock if it was unpublished meanwhile. The watcher repeats what fails here.
func (l *Lifecycle) endCuts(ctx context.Context, id record.ID) {
	_ = l.jobs.Queue(context.WithoutCancel(ctx), job.Task{Key: nodeKey(id), Status: job.ErrStopping, Work: func(ctx context.Context, _ *job.Job) error {
		defer l.changes.Add(1)
		stack, err := l.attached(id)
		if err != nil {
			return err
		}
		if len(stack.Targets) == 0 && l.readUse(id).Leaving {
			return l.detachUnused(ctx, id)
		}
		return stack.EndCuts(ctx)
	}})
}
