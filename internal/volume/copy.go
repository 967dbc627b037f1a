package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// These keep a record small. A certificate follows copies of copies this far.
const (
	maxCopies    = 4096
	maxAncestors = 256
)

// Snapshot copies a volume as it is at one point in time, or finds the copy
// that the same request made.
func (l *Lifecycle) Snapshot(ctx context.Context, name string, source ID, c SnapshotClass) (Record, error) {
	at, err := l.placeOf(ctx, source)
	if err != nil {
		return Record{}, err
	}
	return l.fill(ctx, at, order{
		kind: KindSnapshot, name: name, allowInUse: c.AllowInUse,
		draft: func(ctx context.Context) (Record, error) {
			from, err := l.source(ctx, at, source)
			if err != nil {
				return Record{}, err
			}
			r := Record{Claim: c.Claim, Spec: from.Spec, Size: from.Size}
			r.Claim.Namespace = cmp.Or(r.Claim.Namespace, from.Claim.Namespace)
			r.Spec.GraceSeconds = 0
			err = r.descendFrom(from)
			return r, err
		},
		fits: func(have Record) error {
			if have.Source != source {
				return problem.Conflict.Errorf("%s exists, of another volume: use another name", have)
			}
			return nil
		},
	})
}

// source reads the record of what is to be copied into a pool.
func (l *Lifecycle) source(ctx context.Context, into place, id ID) (Record, error) {
	if id.pool == into.site.Identity {
		v, err := into.byID(id)
		if err != nil {
			return Record{}, err
		}
		defer v.close()
		return v.Record, v.usable()
	}
	p, err := l.poolOf(ctx, id)
	switch {
	case err == nil:
		return Record{}, problem.Invalid.Errorf("the source is in pool %s, and a copy stays in its source's pool: use a class with pool: %[1]s", p.Config.Name)
	case errors.Is(err, errUnknownPool) && !into.site.Remote:
		// NoSpace is the one answer that has the claim scheduled again.
		return Record{}, problem.NoSpace.Errorf("source %s is not on node %s, and a copy stays on its source's node: schedule the pod there", id, l.o.Node)
	}
	return Record{}, err
}

// descendFrom makes r a copy of from, if it can be one.
func (r *Record) descendFrom(from Record) error {
	switch {
	case from.Kind == KindRecycled:
		return problem.Invalid.Errorf("%s is not a volume of ours, and cannot be copied", from)
	case from.Spec.Encrypted || r.Spec.Encrypted:
		return problem.Invalid.Errorf("a copy from or into an encrypted volume is refused, as it would share a key that a delete has to destroy: copy the files with a pod")
	case from.Spec.Backing != r.Spec.Backing || from.Spec.Mode != r.Spec.Mode || from.Spec.FSType != r.Spec.FSType:
		return problem.Invalid.Errorf("%s is %s and cannot become %s: use a class and a volumeMode that match it", from, from.Spec.shape(), r.Spec.shape())
	case r.Size < from.Size:
		return problem.OutOfRange.Errorf("%s has %d bytes and a copy cannot have fewer: ask for at least that", from, from.Size)
	}
	r.Source, r.Ancestors = from.ID, append(slices.Clone(from.Ancestors), from.ID)
	r.Ancestors = r.Ancestors[max(0, len(r.Ancestors)-maxAncestors):]
	return nil
}

func (s Spec) shape() string {
	if s.FSType != "" {
		return s.Backing + " with " + s.FSType
	}
	return s.Backing + " in mode " + string(s.Mode)
}

func (l *Lifecycle) buildCopy(ctx context.Context, v *Volume, b Backing, isNew, allowInUse bool) (touched bool, err error) {
	from, err := v.place().byID(v.Source)
	if err != nil {
		return false, err
	}
	defer from.close()
	locked, err := l.lockSource(from, b.Traits(), allowInUse)
	if err != nil {
		return false, err
	}
	defer pool.Unlock(locked)
	taken := time.Now().UTC()
	if from.Size > v.Size {
		return false, problem.OutOfRange.Errorf("%s has grown to %d bytes since the copy was asked for: ask again", from, from.Size)
	}
	if !isNew {
		if err := l.wipe(ctx, v, b); err != nil {
			return true, err
		}
	}
	need := v.Size
	if v.Kind == KindSnapshot && b.Traits().Image { // it never grows
		need, _ = allocated(from.ImagePath())
	}
	if err := errors.Join(v.admit(ctx, b.Traits(), need, 0), v.tellAncestors(true)); err != nil {
		return false, err
	}
	if err = b.Create(ctx, v); err == nil {
		err = b.Copy(ctx, v, from, locked)
	}
	if locked != nil && v.Site.Remote && pool.StillLocked(locked) != nil {
		return true, problem.InProgress.Errorf("the lock on %s was lost during the copy, which has to begin again: ask again", from)
	}
	if err == nil && locked == nil { // nothing kept a delete away from the source
		if err = from.reload(); err == nil {
			err = from.usable()
		}
	}
	if err != nil {
		return true, fmt.Errorf("cannot copy %s: %w", from, err)
	}
	return true, v.markReady(func(r *Record) {
		r.Created = taken
		r.Device.SectorSize, r.Device.Formatted = from.Device.SectorSize, from.Device.Formatted
	})
}

// lockSource gives no lock only where a copy in use is allowed.
func (l *Lifecycle) lockSource(from *Volume, traits Traits, allowInUse bool) (*os.File, error) {
	locked, err := l.lockIdle(from, traits, from.Kind == KindSnapshot)
	if errors.Is(err, problem.Refused) {
		if !allowInUse || traits.Device {
			return nil, fmt.Errorf("a copy of a published volume would not be a point in time (only a snapshot of a directory may be, with allowInUse): %w", err)
		}
		err = from.reload()
	}
	if errors.Is(err, errNoImage) {
		err = fmt.Errorf("cannot copy %s: %w", from, err)
	}
	if err == nil {
		err = from.usable()
	}
	if err != nil {
		pool.Unlock(locked)
		return nil, err
	}
	return locked, nil
}

// wipe scrubs a copy that was cut off, so that it can begin again.
func (l *Lifecycle) wipe(ctx context.Context, v *Volume, b Backing) error {
	locked, err := l.lockIdle(v, b.Traits(), false)
	if err != nil && !errors.Is(err, errNoImage) {
		return askAgain(err)
	}
	if v.State != Creating { // as read under the lock
		pool.Unlock(locked)
		return problem.InProgress.Errorf("another controller has taken %s further: ask again", v)
	}
	t := v.pool.newTurn(v.Created)
	result, done, err := b.Scrub(ctx, v, locked, scrub.Options{Throttle: t.throttle, As: v.Site.As, MakeRoom: v.Site.MakeRoom})
	v.Scrub.Result, v.Scrub.Checkpoint = result, done // for Free alone: the record stays in creating
	t.end()
	pool.Unlock(locked)
	if err == nil {
		err = b.Free(ctx, v)
	}
	if err == nil {
		err = v.Update(func(r *Record) error {
			if r.State == Creating {
				r.Scrub, r.Device.Cleared = Scrub{}, 0
			}
			return nil
		})
	}
	return askAgain(err)
}

// tellAncestors adds v to, or drops it from, the copies of all whose data it holds.
func (v *Volume) tellAncestors(holds bool) error {
	for _, id := range v.Ancestors {
		ancestor, err := v.place().byID(id)
		if err == nil {
			err = ancestor.Update(func(r *Record) error {
				switch listed := slices.Contains(r.Copies, v.ID); {
				case !holds:
					r.Copies = slices.DeleteFunc(r.Copies, func(c ID) bool { return c == v.ID })
				case !listed && len(r.Copies) >= maxCopies:
					return problem.Refused.Errorf("%s has %d snapshots and clones, which is the limit: delete some", r, maxCopies)
				case !listed:
					r.Copies = append(r.Copies, v.ID)
				}
				return nil
			})
			ancestor.close()
		}
		if err != nil && !errors.Is(err, errNoRecord) {
			return err
		}
	}
	return nil
}

// liveCopies lists what still holds v's data.
func (v *Volume) liveCopies() []certificate.Copy {
	var copies []certificate.Copy
	for _, id := range v.Copies {
		switch c, err := v.place().byID(id); {
		case err == nil:
			copies = append(copies, certificate.Copy{ID: id.String(), Kind: string(c.Kind), Name: c.Name})
			c.close()
		case !errors.Is(err, errNoRecord): // unknown is not gone
			copies = append(copies, certificate.Copy{ID: id.String()})
		default:
			signed, _ := v.Site.Certificate(id.String())
			if c, err := certificate.Parse(signed); err == nil && c.Outcome == certificate.Abandoned {
				copies = append(copies, certificate.Copy{ID: c.ID, Kind: c.Kind, Name: c.Volume})
			}
		}
	}
	return copies
}
