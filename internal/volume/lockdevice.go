package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

const lockPoll = 500 * time.Millisecond

// openLockDevice opens this node's one device with the volume's lock, making it if need be.
func (l *Lifecycle) openLockDevice(call context.Context, j *job.Job, v *Volume, stack *devstack.Stack, t Target) (*loop.Device, error) {
	lockDev, err := l.reuse(call, v, stack)
	for lockDev == nil && err == nil {
		if v.Pool.Remote && len(v.entry.Holders()) > 0 {
			j.Report(v.inUse()) // opening the file may itself block for a lease
		}
		if lockDev, err = l.attach(v, t.Access == ManyNodes); !errors.Is(err, pool.ErrLocked) {
			break
		}
		if err = v.CheckReady(); err != nil {
			break
		}
		status := v.inUse()
		j.Report(status)
		select {
		case <-time.After(lockPoll):
		case <-call.Done():
			err = status
		}
	}
	if err != nil {
		return nil, err
	}
	if err := v.checkDirectIO(lockDev); err != nil { // of a device that is reused
		_ = lockDev.Close()
		return nil, err
	}
	err = v.update(func(r *record.Record) error {
		if can[SelfLocking](v) && r.Device.SectorSize == 0 {
			r.Device.SectorSize = lockDev.SectorSize()
		}
		r.GraceEnds = time.Time{}      // someone wants it after all
		return r.CheckUsableBy(t.move) // as read under the lock
	})
	if err != nil {
		_ = lockDev.Close()
		return nil, err
	}
	l.writeHolder(v)
	return lockDev, nil
}

// reuse returns the device of an earlier publish, or nil if there is no good one.
func (l *Lifecycle) reuse(ctx context.Context, v *Volume, stack *devstack.Stack) (*loop.Device, error) {
	if stack.Lock == "" {
		return nil, nil
	}
	lockDev, err := stack.OpenLock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil || !v.Pool.Remote || lockDev.Probe() == nil {
		return lockDev, err
	}
	_ = lockDev.Close()
	switch {
	case !can[SelfLocking](v):
		return nil, stack.DropLock(ctx)
	case len(stack.Targets) == 0 && stack.Trim(ctx) == nil:
		return nil, nil
	}
	return nil, l.staleDevice(v, stack)
}

// stillHolds keeps a target whose device only gives errors from passing for published.
func (l *Lifecycle) stillHolds(v *Volume, stack *devstack.Stack) error {
	if !v.Pool.Remote || !can[SelfLocking](v) {
		return nil
	}
	lost, err := probe(stack)
	if lost != nil {
		return l.staleDevice(v, stack)
	}
	return err
}

func (l *Lifecycle) staleDevice(v *Volume, stack *devstack.Stack) error {
	return problem.Refused.Errorf("node %s lost its lock on %s, and the stale device is still in use (%s): delete the pods that have it", l.o.Node, v, stack.Users())
}

// attach hands the lock to a loop device, where it outlives this process.
func (l *Lifecycle) attach(v *Volume, shared bool) (*loop.Device, error) {
	f, err := v.lock(shared)
	if errors.Is(err, ErrMissing) {
		return nil, fmt.Errorf("%s: %w", v, err)
	} else if err != nil {
		return nil, err
	}
	lockDev, err := v.attachTo(f, shared)
	if err != nil {
		pool.Unlock(f)
		return nil, err
	}
	_ = f.Close()
	return lockDev, nil
}

func (v *Volume) attachTo(f *os.File, shared bool) (*loop.Device, error) {
	if err := v.CheckReady(); err != nil {
		return nil, err
	}
	lockDev, err := loop.Attach(f, loop.Options{ReadOnly: shared, SectorSize: v.Device.SectorSize})
	if err != nil {
		return nil, err
	}
	if err := v.checkDirectIO(lockDev); err != nil {
		defer loop.Remove(lockDev.Name)
		return nil, errors.Join(err, lockDev.Autoclear(), lockDev.Close())
	}
	return lockDev, nil
}

// checkDirectIO refuses a device whose probe would be answered from the page
// cache, and so never find the lock lost.
func (v *Volume) checkDirectIO(lockDev *loop.Device) error {
	if v.Pool.Remote && !lockDev.DirectIO() {
		return problem.Refused.Errorf("%s: this kernel gives no direct I/O on its device, and the fence needs that: use a newer kernel", v)
	}
	return nil
}

// probe says why this node no longer has the lock, if it has not.
func probe(stack *devstack.Stack) (cause, err error) {
	if stack.Lock == "" {
		return errors.New("no device carries the lock"), nil
	}
	lockDev, err := stack.OpenLock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // the next look will tell
	} else if err != nil {
		return nil, err
	}
	defer lockDev.Close()
	return lockDev.Probe(), nil
}
