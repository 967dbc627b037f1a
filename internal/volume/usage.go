package volume

import (
	"context"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Usage measures a volume that is published at path.
func (l *Lifecycle) Usage(ctx context.Context, id record.ID, path string) (Usage, error) {
	handle, err := l.handleOf(ctx, id)
	if err != nil {
		return Usage{}, err
	}
	var usage Usage // read only by a caller that waited
	// A key of its own: stats must not wait for a growth, nor pile up on a hung device.
	err = l.jobs.Queue(ctx, job.Task{
		Key: "usage " + id.Token(), As: handle.As, Status: handle.ErrNoAnswer(),
		Work: func(ctx context.Context, _ *job.Job) error {
			v, err := handle.byID(id)
			if err != nil {
				return err
			}
			defer v.close()
			b, err := v.backing()
			if err == nil && !l.isListedMount(id, path) {
				_, err = v.attachmentAt(path)
			}
			if err == nil {
				usage, err = b.Usage(ctx, v, path)
			}
			return err
		},
	})
	if err != nil {
		return Usage{}, err
	}
	return usage, nil
}

// Untouched reports whether a volume is known to hold nothing.
func (l *Lifecycle) Untouched(ctx context.Context, id record.ID) (bool, error) {
	return withVolume(ctx, l, id, func(v *Volume) (bool, error) {
		b, err := v.backing()
		if err != nil || !v.Source.IsZero() || len(v.entry.Holders()) > 0 || v.Device.Formatted {
			return false, err
		}
		return b.Blank(ctx, v)
	})
}
