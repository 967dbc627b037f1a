package volume

import (
	"context"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// A volume lingers when it is unpublished but still mounted, as through a bind
// mount of one of its subdirectories. No call tells the driver when that ends.

const (
	lingerPoll = time.Second
	// lingerTimeout is how long others wait for the node to drop a lock that is due to go.
	lingerTimeout = 10 * time.Second
)

// followLastMount drops a lingering volume's lock once its last mount has gone.
// It works in the background.
func (l *Lifecycle) followLastMount(id record.ID) {
	check := job.Task{Key: nodeKey(id), Status: job.ErrStopping, Work: func(ctx context.Context, _ *job.Job) error { return l.endLingering(ctx, id) }}
	l.jobs.Start(job.Task{Key: "linger " + id.Token(), Status: job.ErrStopping, Work: func(ctx context.Context, _ *job.Job) error {
		for l.readUse(id).Lingering {
			select {
			case <-time.After(lingerPoll):
			case <-ctx.Done():
				return ctx.Err()
			}
			_ = l.jobs.Queue(ctx, check) // the watcher retries what fails here, and logs it
		}
		return nil
	}})
}

func (l *Lifecycle) endLingering(ctx context.Context, id record.ID) error {
	stack, err := l.attached(id)
	if err != nil || len(stack.Targets) > 0 || !l.readUse(id).Lingering {
		return err
	}
	defer l.changes.Add(1)
	return l.detachUnused(ctx, id)
}

// attachedOnceSettled is attached, but waits for a lock whose last mount has just
// gone. Only the node's driver may drop that, as only it can keep a publish out.
func (l *Lifecycle) attachedOnceSettled(id record.ID) (*devstack.Stack, error) {
	for began := time.Now(); ; time.Sleep(lingerPoll / 10) {
		lingering := l.readUse(id).Lingering
		stack, err := l.attached(id)
		if err != nil || !lingering || stack.Lock == "" || len(stack.Targets) > 0 || time.Since(began) > lingerTimeout {
			return stack, err
		}
	}
}
