package volume

import (
	"context"

	"github.com/cleanslate-csi/cleanslate/internal/attachment"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Grow makes a volume that is published at path larger, and gives its size. A
// volume that is large enough stays as it is.
func (l *Lifecycle) Grow(ctx context.Context, id ID, path string, want Range) (int64, error) {
	var size int64 // read only by a caller that waited
	err := l.onNode(ctx, id, func(ctx context.Context, j *job, v *Volume, b Backing) error {
		a, err := v.attachmentAt(path)
		if err != nil {
			return err
		}
		if want.Most != 0 && want.Most < v.Size {
			return problem.OutOfRange.Errorf("%s has %d bytes and cannot shrink: copy its data into a smaller claim", v, v.Size)
		}
		if size, err = want.size(b.Traits(), v.Spec.FSType, v.Size); err != nil {
			return err
		}
		held, err := a.OpenLock()
		if err != nil {
			return problem.Refused.Errorf("node %s does not hold the lock of %s: restart its pod: %w", l.o.Node, v, err)
		}
		defer held.Close()
		j.report(problem.InProgress.Errorf("%s is still growing: ask again", v))
		if size > v.Size {
			if err := v.admit(ctx, b.Traits(), size, v.Size); err != nil {
				return err
			}
		}
		if err := v.Update(func(r *Record) error { r.Size = max(r.Size, size); return r.usable() }); err != nil {
			return err
		}
		size = v.Size
		return b.Grow(ctx, v, held, path)
	})
	if err != nil {
		return 0, err
	}
	return size, nil
}

func (v *Volume) attachmentAt(path string) (*attachment.Attachment, error) {
	a, err := attachment.Find(v.ID.token)
	if err != nil {
		return nil, err
	}
	if _, ok := a.At(path); !ok {
		return nil, problem.NotFound.Errorf("%s is not published at %s", v, path)
	}
	return a, nil
}
