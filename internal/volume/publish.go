package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/attachment"
	"github.com/cleanslate-csi/cleanslate/internal/loop"
	"github.com/cleanslate-csi/cleanslate/internal/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

const (
	lockPoll = 500 * time.Millisecond
	// lockPatience ends the wait of a publish that brought no deadline.
	lockPatience = 2 * time.Minute
)

// nodeKey orders all that this node does to one volume's devices and targets.
func nodeKey(id ID) string { return "node " + id.token }

// onNode runs work on a volume, after whatever this node is doing to it.
func (l *Lifecycle) onNode(ctx context.Context, id ID, work func(context.Context, *job, *Volume, Backing) error) error {
	at, err := l.placeOf(ctx, id)
	if err != nil {
		return err
	}
	return l.jobs.queue(ctx, task{
		key: nodeKey(id), as: at.site.As, status: at.Silent(),
		work: func(ctx context.Context, j *job) error {
			v, err := at.byID(id)
			if err != nil {
				return err
			}
			defer v.close()
			if v.Kind != KindVolume {
				return problem.NotFound.Errorf("%s is not a volume that can be published: restore it into one", v)
			}
			b, err := v.backing()
			if err != nil {
				return err
			}
			return work(ctx, j, v, b)
		},
	})
}

// Publish makes a volume appear at a target. If another node has it, Publish
// waits for as long as ctx lasts, and then names that node.
func (l *Lifecycle) Publish(call context.Context, id ID, t Target) error {
	call, cancel := context.WithTimeout(call, lockPatience)
	defer cancel()
	return l.onNode(call, id, func(ctx context.Context, j *job, v *Volume, b Backing) error {
		if err := v.usable(); err != nil {
			return err
		}
		if t.Access == OneNode && v.oneOrManyWriters() {
			t.Access = ManyNodes
		}
		if err := v.place().serves(ctx, b, v.Spec, t); err != nil {
			return err
		}
		// The queue orders the calls for one volume, not those for one target.
		path := mounts.Canonical(t.Path)
		if _, taken := l.publishing.LoadOrStore(path, true); taken {
			return problem.Conflict.Errorf("something other than %s is being mounted at %s: use another target", v, t.Path)
		}
		defer l.publishing.Delete(path)
		a, err := attachment.Find(id.token)
		if err != nil {
			return err
		}
		if done, err := v.publishedAt(a, t); err != nil {
			return err
		} else if done {
			return l.stillHolds(v, b.Traits(), a)
		}
		if err := l.noteUse(id, t.Access == ManyNodes); err != nil && v.Site.Remote {
			return err
		}
		held, err := l.hold(call, j, v, b.Traits(), a, t.Access == ManyNodes)
		if err == nil {
			// mkfs may outlast the call, and the next one will find it done. But
			// a caller that was refused believes that nothing gets mounted.
			before := j.reported()
			j.report(problem.InProgress.Errorf("%s is still being published: ask again", v))
			if call.Err() != nil && errors.Is(before, problem.Refused) {
				err = before
			} else if err = b.Mount(ctx, v, held, t); err != nil {
				_ = mounts.Unmount(ctx, t.Path)
			}
			_ = held.Close()
		}
		if err != nil {
			if tidyErr := l.tidy(ctx, id); tidyErr != nil {
				klog.ErrorS(tidyErr, "Could not tidy up after a failed publish", "id", id)
			}
		}
		return err
	})
}

// oneOrManyWriters tells a claim with both modes, of which kubelet sends only the first.
func (r Record) oneOrManyWriters() bool {
	return slices.Equal(r.AccessModes, []string{"ReadWriteOnce", "ReadWriteMany"})
}

// publishedAt reports whether the target is done, or refuses it.
func (v *Volume) publishedAt(a *attachment.Attachment, t Target) (bool, error) {
	if have, ok := a.At(t.Path); ok {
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
	if t.Access == OnePod && len(a.Targets) > 0 {
		return false, problem.Refused.Errorf("%s is for one pod only and is in use at %s: delete that pod", v, a.Targets[0].Path)
	}
	if len(a.Foreign) > 0 {
		return false, problem.Refused.Errorf("%s is in use outside the driver (%s): detach that", v, a.Users())
	}
	return false, nil
}

// hold opens this node's one device with the volume's lock, making it if need be.
func (l *Lifecycle) hold(call context.Context, j *job, v *Volume, traits Traits, a *attachment.Attachment, shared bool) (*loop.Device, error) {
	held, err := l.reuse(call, v, traits, a)
	for held == nil && err == nil {
		if v.Site.Remote && len(v.entry.Holders()) > 0 {
			j.report(v.inUse()) // opening the file may itself block for a lease
		}
		if held, err = l.attach(v, traits, shared); !errors.Is(err, pool.ErrLocked) {
			break
		}
		if err = v.usable(); err != nil {
			break
		}
		status := v.inUse()
		j.report(status)
		select {
		case <-time.After(lockPoll):
		case <-call.Done():
			err = status
		}
	}
	if err != nil {
		return nil, err
	}
	if v.Site.Remote && !held.DirectIO() {
		_ = held.Close()
		return nil, problem.Refused.Errorf("%s: this kernel gives no direct I/O on its device, and the fence needs that: use a newer kernel", v)
	}
	err = v.Update(func(r *Record) error {
		if traits.Image && r.Device.SectorSize == 0 {
			r.Device.SectorSize = held.SectorSize()
		}
		r.GraceEnds = time.Time{} // someone wants it after all
		return r.usable()
	})
	if err != nil {
		_ = held.Close()
		return nil, err
	}
	l.leaveNote(v)
	return held, nil
}

// reuse gives the device of an earlier publish, or nil if there is no good one.
func (l *Lifecycle) reuse(ctx context.Context, v *Volume, traits Traits, a *attachment.Attachment) (*loop.Device, error) {
	if a.Lock == "" {
		return nil, nil
	}
	held, err := a.OpenLock()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil || !v.Site.Remote || held.Probe() == nil {
		return held, err
	}
	_ = held.Close()
	switch {
	case !traits.Image:
		return nil, a.DropLock(ctx)
	case len(a.Targets) == 0 && a.Trim(ctx) == nil:
		return nil, nil
	}
	return nil, l.staleDevice(v, a)
}

// stillHolds keeps a target whose device only gives errors from passing for published.
func (l *Lifecycle) stillHolds(v *Volume, traits Traits, a *attachment.Attachment) error {
	if !v.Site.Remote || !traits.Image {
		return nil
	}
	lost, err := probe(a)
	if lost != nil {
		return l.staleDevice(v, a)
	}
	return err
}

func (l *Lifecycle) staleDevice(v *Volume, a *attachment.Attachment) error {
	return problem.Refused.Errorf("node %s lost its lock on %s, and the stale device is still in use (%s): delete the pods that have it", l.o.Node, v, a.Users())
}

// attach hands the lock to a loop device, where it outlives this process.
func (l *Lifecycle) attach(v *Volume, traits Traits, shared bool) (*loop.Device, error) {
	f, err := v.lock(traits, shared)
	if errors.Is(err, errNoImage) {
		return nil, fmt.Errorf("%s: %w, and is never made again empty: put a backup at %s", v, err, v.ImagePath())
	} else if err != nil {
		return nil, err
	}
	held, err := v.attachTo(f, traits, shared)
	if err != nil {
		pool.Unlock(f)
		return nil, err
	}
	_ = f.Close()
	return held, nil
}

func (v *Volume) attachTo(f *os.File, traits Traits, shared bool) (*loop.Device, error) {
	if err := v.usable(); err != nil {
		return nil, err
	}
	o := loop.Options{ReadOnly: shared}
	if traits.Image {
		o.SectorSize = v.Device.SectorSize
	}
	return loop.Attach(f, o)
}
