package volume

import (
	"context"
	"errors"
	"io"
	"os"
)

// Usage measures a volume that is published at path.
func (l *Lifecycle) Usage(ctx context.Context, id ID, path string) (Usage, error) {
	at, err := l.placeOf(ctx, id)
	if err != nil {
		return Usage{}, err
	}
	var usage Usage // read only by a caller that waited
	// A key of its own: stats must not wait for a growth, nor pile up on a hung device.
	err = l.jobs.queue(ctx, task{
		key: "usage " + id.token, as: at.site.As, status: at.Silent(),
		work: func(ctx context.Context, _ *job) error {
			v, err := at.byID(id)
			if err != nil {
				return err
			}
			defer v.close()
			b, err := v.backing()
			if err == nil {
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
func (l *Lifecycle) Untouched(ctx context.Context, id ID) (bool, error) {
	return withVolume(ctx, l, id, func(v *Volume) (bool, error) {
		b, err := v.backing()
		switch {
		case err != nil || !v.Source.IsZero() || len(v.entry.Holders()) > 0:
			return false, err
		case b.Traits().Device && (v.Spec.Mode == Filesystem || v.Spec.Encrypted):
			return !v.Device.Formatted, nil
		case b.Traits().Image:
			bytes, err := allocated(v.ImagePath())
			return bytes == 0, err
		case b.Traits().Device:
			return false, nil
		}
		dir, err := os.Open(v.Path())
		if err != nil {
			return false, nil // a tenant has closed it to us
		}
		defer dir.Close()
		_, err = dir.Readdirnames(1)
		return errors.Is(err, io.EOF), nil
	})
}
