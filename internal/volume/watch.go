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
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

const (
	// A lock that cannot lapse needs only a rare look, for leftovers.
	slowWatch = 30 * time.Second
	// While a pool is away, its return should be noticed at once.
	fastWatch = 2 * time.Second
)

// Watch probes the locks that this node holds, and serves requests for cuts, until
// ctx ends. It changes no published volume's data and starts no scrub.
func (l *Lifecycle) Watch(ctx context.Context) {
	var wg sync.WaitGroup
	go l.endOldLoans(ctx)
	for _, p := range l.o.Pools {
		go l.watchCuts(ctx, p)
		wg.Go(func() {
			for {
				select {
				case <-time.After(l.watchPool(ctx, p)):
				case <-ctx.Done():
					return
				}
			}
		})
	}
	wg.Wait()
}

// watchPool checks the pool's published volumes once, and returns when to check again.
func (l *Lifecycle) watchPool(ctx context.Context, p *Pool) time.Duration {
	entries, _ := os.ReadDir(l.usesDir())
	if len(entries) == 0 {
		return fastWatch
	}
	handle, err := p.open(ctx)
	if err != nil {
		return fastWatch
	}
	var round scan
	for _, e := range entries {
		id, err := record.ParseID(e.Name())
		if err != nil || id.PoolIdentity() != handle.Identity {
			continue
		}
		// One at a time, so that a hung server takes one thread, not one a volume.
		j, mine := l.jobs.Start(job.Task{Key: nodeKey(id), As: handle.As, Status: p.ErrNoAnswer(), Work: func(ctx context.Context, _ *job.Job) error {
			return l.checkPublished(ctx, handle, id, &round)
		}})
		if !mine {
			continue
		}
		timeout, cancel := context.WithTimeout(ctx, slowWatch)
		if j.Wait(timeout) && j.Err() != nil && !errors.Is(j.Err(), devstack.ErrHeld) {
			klog.ErrorS(j.Err(), "Could not check a published volume", "id", id)
		}
		cancel()
	}
	return min(cmp.Or(handle.Lease/4, slowWatch), slowWatch)
}

// scan is a reading of the kernel's tables that the checks of one round share.
type scan struct {
	mu      sync.Mutex
	host    *devstack.Host
	changes int64
}

// changesDevices wraps the work of a job that may change a volume's devices or mounts.
func (l *Lifecycle) changesDevices(work func(context.Context, *job.Job) error) func(context.Context, *job.Job) error {
	return func(ctx context.Context, j *job.Job) error {
		defer l.changes.Add(1)
		return work(ctx, j)
	}
}

// attachedIn is attached by a shared scan, unless this process has changed anything since.
// What does not look as it should is looked up afresh, before anyone acts on it.
func (l *Lifecycle) attachedIn(round *scan, id record.ID) (stack *devstack.Stack, err error) {
	round.mu.Lock()
	defer round.mu.Unlock()
	if changes := l.changes.Load(); round.host == nil || round.changes != changes {
		if round.host, err = devstack.Scan(); err != nil {
			round.host = nil
			return nil, err
		}
		round.changes = changes
	}
	if stack, err = l.attachedOn(round.host, id); err != nil || stack.Lock == "" || len(stack.Targets) == 0 {
		return l.attached(id)
	}
	return stack, nil
}

func (l *Lifecycle) checkPublished(ctx context.Context, handle OpenPool, id record.ID, round *scan) error {
	stack, err := l.attachedIn(round, id)
	if err != nil {
		return err
	}
	u := l.readUse(id)
	if u.Lingering { // since before this process started
		l.followLastMount(id)
	}
	if len(stack.Targets) == 0 && (stack.Lock == "" || u.Leaving) { // a reboot, or a device that was let go late
		if err := l.detachUnused(ctx, id); !errors.Is(err, devstack.ErrHeld) || stack.Lock == "" {
			return err
		}
	}
	l.checkDiscard(ctx, id, stack)
	if stack.Cuttable() {
		if err := stack.EndCuts(ctx); err != nil {
			klog.ErrorS(err, "Could not remove what a cut has left", "id", id)
		}
	}
	if !handle.Remote {
		return nil
	}
	cause, err := probe(stack)
	if err != nil {
		return err
	}
	r := record.Record{ID: id}
	v, err := handle.byID(id)
	if err == nil {
		defer v.close()
		r = v.Record
		cause = l.renewLock(ctx, v, stack, cause, u.Shared)
	}
	repeated := u.Lost
	if u.Lost = cause != nil; u.Lost != repeated {
		_ = l.writeUse(id, u)
	}
	if cause == nil {
		return nil
	}
	e := Event{What: LockLost, Pool: handle.Name, Record: r, Repeated: repeated}
	e.Err = fmt.Errorf("node %s lost its lock on volume %s, so its pods there have to go: %w", l.o.Node, cmp.Or(r.Name, id.String()), cause)
	for _, t := range stack.Targets {
		e.Targets = append(e.Targets, t.Path)
	}
	l.observe(e)
	if l.o.UnpublishOnLostLock {
		for _, target := range e.Targets {
			if err := l.unpublish(ctx, id, target); err != nil {
				return err
			}
		}
	}
	// A stale device would take the lock back from its new holder if the server restarted.
	return l.detachUnused(ctx, id)
}

// renewLock takes a directory's lost lock afresh, and updates the holder file.
// An image may have been written by another node, so its lock stays lost.
func (l *Lifecycle) renewLock(ctx context.Context, v *Volume, stack *devstack.Stack, lost error, shared bool) error {
	if _, err := v.backing(); err != nil {
		return lost
	}
	if lost == nil {
		l.refreshHolder(v)
		l.noteCutAbility(v, stack)
		return v.CheckReady()
	}
	if can[SelfLocking](v) || len(stack.Targets) == 0 {
		return lost
	}
	if err := stack.DropLock(ctx); err != nil {
		return errors.Join(lost, err)
	}
	lockDev, err := l.attach(v, shared)
	if errors.Is(err, pool.ErrLocked) {
		return v.inUse()
	} else if err != nil {
		return err
	}
	l.writeHolder(v)
	return lockDev.Close()
}
