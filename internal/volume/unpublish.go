package volume

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// optionalWriteTimeout bounds how long an unpublish waits on a pool that it can do without.
const optionalWriteTimeout = 5 * time.Second

// Unpublish removes a target, and with the last one the devices and the lock.
// It goes by the kernel's tables, so it works when the pool or the record is gone.
func (l *Lifecycle) Unpublish(ctx context.Context, id record.ID, target string) error {
	return l.jobs.Queue(ctx, job.Task{
		Key:    nodeKey(id),
		Status: problem.Unavailable.Errorf("unmounting volume %s did not end in time: check its storage; it goes on when that is back", id),
		Work:   l.changesDevices(func(ctx context.Context, _ *job.Job) error { return l.unpublish(ctx, id, target) }),
	})
}

func (l *Lifecycle) unpublish(ctx context.Context, id record.ID, target string) error {
	stack, err := l.attached(id)
	if err != nil {
		return err
	}
	l.checkDiscard(ctx, id, stack)
	if err := l.checkOwnTarget(id, stack, target); err != nil {
		return err
	}
	if err := mounts.Unmount(ctx, target); err != nil {
		return err
	}
	if err := l.detachUnused(ctx, id); !errors.Is(err, devstack.ErrHeld) {
		return err
	}
	klog.InfoS("The volume keeps its lock until its device is closed", "id", id)
	return nil
}

// checkOwnTarget refuses a target at which something else is mounted.
func (l *Lifecycle) checkOwnTarget(id record.ID, stack *devstack.Stack, target string) error {
	// Without a list of targets, a directory that is in use and seems to be mounted
	// nowhere must be taken for one that was renamed.
	if !l.readUse(id).Listed && len(stack.Targets) == 0 {
		if err := l.adopt(id, stack, target); err != nil {
			return err
		}
	}
	if _, ours := stack.At(target); ours {
		return nil
	}
	m, mounted, err := mounts.At(target)
	if err != nil || !mounted {
		return err
	}
	return problem.Refused.Errorf("%s is mounted at %s, not volume %s: unpublish the volume that is there", m.Source, target, id)
}

// detachUnused removes the devices that no target needs. After the last target it
// also removes this node's holder file and its use file.
func (l *Lifecycle) detachUnused(ctx context.Context, id record.ID) error {
	stack, err := l.attached(id)
	if err != nil {
		return err
	}
	if err = stack.Trim(ctx); err == nil && len(stack.Targets) == 0 {
		loop.Sweep()
		if l.tryUpdate(ctx, id, func(v *Volume) error { return v.entry.DropHolder(l.o.Node) }) {
			l.removeUse(id)
			return nil
		}
	}
	l.noteWhatRemains(id, stack)
	return err
}

// noteWhatRemains records which targets are left. If none is, it arranges for
// the devices to go once nothing else needs them.
func (l *Lifecycle) noteWhatRemains(id record.ID, stack *devstack.Stack) {
	u := l.readUse(id)
	u.Targets = slices.DeleteFunc(u.Targets, func(path string) bool { _, mounted := stack.At(path); return !mounted })
	u.Leaving = len(u.Targets) == 0
	// An older release listed no targets, so its mounts may be those of pods. The watcher sees to them.
	u.Lingering = u.Leaving && u.Listed && len(stack.Targets) > 0
	if l.writeUse(id, u) == nil && u.Lingering {
		l.followLastMount(id)
	}
}

// tryUpdate tries a small change that a node can put off, and reports whether
// there is no need to try again.
func (l *Lifecycle) tryUpdate(ctx context.Context, id record.ID, change func(*Volume) error) bool {
	ctx, cancel := context.WithTimeout(ctx, optionalWriteTimeout)
	defer cancel()
	_, err := withVolume(ctx, l, id, func(v *Volume) (struct{}, error) { return struct{}{}, change(v) })
	return err == nil || errors.Is(err, errNoRecord) || errors.Is(err, ErrUnknownPool)
}
