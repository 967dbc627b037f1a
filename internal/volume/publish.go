package volume

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// lockTimeout is the longest that a publish waits for the volume's lock.
const lockTimeout = 2 * time.Minute

// nodeKey orders all that this node does to one volume's devices and targets.
func nodeKey(id record.ID) string { return "node " + id.Token() }

// onNode runs work on a volume, after whatever this node is doing to it.
func (l *Lifecycle) onNode(ctx context.Context, id record.ID, work func(context.Context, *job.Job, *Volume, Backing) error) error {
	handle, err := l.handleOf(ctx, id)
	if err != nil {
		return err
	}
	return l.jobs.Queue(ctx, job.Task{
		Key: nodeKey(id), As: handle.As, Status: handle.ErrNoAnswer(),
		Work: l.changesDevices(func(ctx context.Context, j *job.Job) error {
			v, err := handle.byID(id)
			if err != nil {
				return err
			}
			defer v.close()
			if v.Kind != record.KindVolume {
				return problem.NotFound.Errorf("%s is not a volume that can be published: restore it into one", v)
			}
			b, err := v.backing()
			if err != nil {
				return err
			}
			return work(ctx, j, v, b)
		}),
	})
}

// Publish makes a volume appear at a target. If another node has it, Publish
// waits for as long as call lasts, two minutes at most, and then names that node.
// call ends with the request, and bounds only that wait. The work has its own ctx,
// which ends with the process.
func (l *Lifecycle) Publish(call context.Context, id record.ID, t Target) error {
	call, cancel := context.WithTimeout(call, lockTimeout)
	defer cancel()
	return l.onNode(call, id, func(ctx context.Context, j *job.Job, v *Volume, b Backing) error {
		if err := v.CheckUsableBy(t.move); err != nil {
			return err
		}
		letSweepsIn, err := v.Pool.KeepSweepsOut()
		if err != nil {
			return err
		}
		defer letSweepsIn()
		if t.Access == OneNode && oneOrManyWriters(v.Record) {
			t.Access = ManyNodes
		}
		if err := v.Pool.checkUse(ctx, b, v.Spec, t); err != nil {
			return err
		}
		// The queue orders the calls for one volume, not those for one target.
		path := mounts.Canonical(t.Path)
		if _, taken := l.publishing.LoadOrStore(path, true); taken {
			return problem.Conflict.Errorf("something other than %s is being mounted at %s: use another target", v, t.Path)
		}
		defer l.publishing.Delete(path)
		stack, err := devstack.Find(id.Token())
		if err != nil {
			return err
		}
		if done, err := v.publishedAt(stack, t); err != nil {
			return err
		} else if done {
			return l.stillHolds(v, stack)
		}
		if err := l.admitClaim(ctx, v, t.Path); err != nil {
			return err
		}
		t.FirstFlags = t.Flags
		if len(stack.Targets) > 0 {
			t.FirstFlags = l.readUse(id).Flags
		}
		// Only a remote lock can lapse, so only there must the watcher know of the volume.
		if err := l.listTarget(id, t); err != nil && v.Pool.Remote {
			return err
		}
		lockDev, err := l.openLockDevice(call, j, v, stack, t)
		if err == nil {
			// mkfs may outlast the call, and the next one will find it done. But
			// a caller that was refused believes that nothing gets mounted.
			lastAnswer := j.Reported()
			j.Report(problem.InProgress.Errorf("%s is still being published: retry", v))
			if call.Err() != nil && errors.Is(lastAnswer, problem.Refused) {
				err = lastAnswer
			} else if err = b.Mount(ctx, v, lockDev, t); err != nil {
				_ = mounts.Unmount(ctx, t.Path)
			}
			_ = lockDev.Close()
			if now, findErr := devstack.Find(id.Token()); err == nil && findErr == nil {
				l.noteCutAbility(v, now)
			}
		}
		if err != nil {
			if tidyErr := l.detachUnused(ctx, id); tidyErr != nil {
				klog.ErrorS(tidyErr, "Could not tidy up after a failed publish", "id", id)
			}
		}
		return err
	})
}

// oneOrManyWriters reports whether the claim has both ReadWriteOnce and ReadWriteMany.
// The kubelet sends only the first.
func oneOrManyWriters(r record.Record) bool {
	return slices.Equal(r.AccessModes, []string{"ReadWriteOnce", "ReadWriteMany"})
}

// publishedAt reports whether the target is done, or refuses it.
func (v *Volume) publishedAt(stack *devstack.Stack, t Target) (bool, error) {
	if have, ok := stack.At(t.Path); ok {
		if have.ReadOnly != t.ReadOnly {
			return false, problem.Conflict.Errorf("%s is already at %s with readonly %t: unpublish it there, or use another target", v, t.Path, have.ReadOnly)
		}
		return true, nil
	}
	if _, mounted, err := mounts.At(t.Path); err != nil {
		return false, err
	} else if mounted {
		return false, problem.Conflict.Errorf("something other than %s is mounted at %s: unmount that, or use another target", v, t.Path)
	}
	if t.Access == OnePod && len(stack.Targets) > 0 {
		return false, problem.Refused.Errorf("%s is for one pod only and is in use at %s: delete that pod", v, stack.Targets[0].Path)
	}
	if len(stack.Foreign) > 0 {
		return false, problem.Refused.Errorf("%s is in use outside the driver (%s): detach that", v, stack.Users())
	}
	return false, nil
}
