package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"
	"unicode/utf8"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Request asks for a volume.
type Request struct {
	Name   string
	Class  Class
	Uses   []Target // without paths
	Size   Range
	Source record.ID // a snapshot or a volume to copy, if any
	// Move makes it the new volume of a move, which will hold the data of Ancestors.
	Move      record.Move
	Ancestors []record.ID
	// SectorSize, if set, is that of the device whose content it takes.
	SectorSize int
}

// order is a volume or a snapshot to be made.
type order struct {
	kind  record.Kind
	name  string
	class SnapshotClass // zero for a volume
	// draft returns the record to start from, or refuses.
	draft func(context.Context) (record.Record, error)
	// fits refuses a record that was made for another request.
	fits func(record.Record) error
}

// Create makes a volume, or finds the one that the same request made. After an
// error that is neither InProgress nor Unavailable, nothing is left behind.
func (l *Lifecycle) Create(ctx context.Context, r Request) (record.Record, error) {
	handle, b, spec, err := l.settle(ctx, r)
	if err != nil {
		return record.Record{}, err
	}
	return l.provision(ctx, handle, order{
		kind: record.KindVolume, name: r.Name,
		draft: func(ctx context.Context) (rec record.Record, err error) {
			rec = record.Record{Claim: r.Class.Claim, Spec: spec, AccessModes: accessModes(r.Uses), Move: r.Move, Ancestors: r.Ancestors[max(0, len(r.Ancestors)-maxAncestors):]}
			rec.Device.SectorSize = r.SectorSize
			var from record.Record
			if !r.Source.IsZero() {
				if from, err = l.source(ctx, handle, r.Source, r.Class.Claim); err != nil {
					return rec, err
				}
			}
			if rec.Size, err = r.Size.size(b, spec.FSType, cmp.Or(from.Size, defaultSize)); err == nil && !r.Source.IsZero() {
				err = descendFrom(&rec, from)
			}
			return rec, err
		},
		fits: func(have record.Record) error {
			if have.Spec != spec || have.Source != r.Source || !r.Size.holds(have.Size) {
				return problem.Conflict.Errorf("%s exists with another size, class or source: delete it, or use another name", have)
			}
			return nil
		},
	})
}

// settle chooses how a volume would be made, or refuses it. It changes nothing.
func (l *Lifecycle) settle(ctx context.Context, r Request) (handle OpenPool, b Backing, spec record.Spec, err error) {
	p, err := l.PoolNamed(r.Class.Pool)
	if err == nil {
		b, spec, err = p.choose(r.Class, r.Uses)
	}
	if err == nil {
		handle, err = p.open(ctx)
	}
	if err == nil {
		opened, chosen, wanted := handle, b, spec // inPool may leave its function behind
		_, err = inPool(ctx, p, func(OpenPool) (struct{}, error) { return struct{}{}, opened.check(ctx, chosen, wanted, r.Uses) })
	}
	return handle, b, spec, err
}

// Draft returns the spec and the size that Create would give a volume, or its refusal.
func (l *Lifecycle) Draft(ctx context.Context, r Request) (draft record.Record, err error) {
	_, b, spec, err := l.settle(ctx, r)
	if draft.Spec = spec; err == nil {
		draft.Size, err = r.Size.size(b, spec.FSType, defaultSize)
	}
	return draft, err
}

func makeKey(handle OpenPool, key string) string { return "make " + handle.Identity + key }

// provision runs an order in the background and waits for it.
func (l *Lifecycle) provision(call context.Context, handle OpenPool, o order) (record.Record, error) {
	if len(o.name) > maxNameLength || !utf8.ValidString(o.name) {
		return record.Record{}, problem.Invalid.Errorf("a name must be UTF-8 of at most %d bytes: shorten it", maxNameLength)
	}
	key := record.KeyOf(o.kind, o.name)
	// A caller whose time is up has gone, so only one that waited reads this.
	var made record.Record
	jobKey := makeKey(handle, key)
	err := l.jobs.Queue(call, job.Task{
		Key: jobKey, As: handle.As, Status: handle.ErrNoAnswer(),
		Work: func(ctx context.Context, j *job.Job) error {
			if err := l.jobs.TakeError(jobKey); err != nil {
				return err
			}
			done, err := handle.KeepSweepsOut()
			if err != nil {
				return err
			}
			defer done()
			v, isNew, err := l.findOrInsert(ctx, handle, key, o)
			if err != nil {
				return err
			}
			defer v.close()
			err = l.finish(ctx, j, v, isNew, o)
			// Else a copy that fails late would restart at each retry, and no caller would see why.
			if err != nil && !transient(err) && call.Err() != nil && !errors.Is(err, problem.Conflict) {
				l.jobs.KeepError(jobKey, err)
			}
			made = v.Record
			return err
		},
	})
	if err != nil {
		return record.Record{}, err
	} else if made.Cutting() {
		return l.awaitCut(call, handle, made, o.class)
	}
	return made, nil
}

func (l *Lifecycle) findOrInsert(ctx context.Context, handle OpenPool, key string, o order) (v *Volume, isNew bool, err error) {
	if v, err = handle.byKey(key); !errors.Is(err, errNoRecord) {
		return v, false, retryable(err)
	}
	if err := handle.checkNotRetired(); err != nil {
		return nil, false, err
	}
	r, err := o.draft(ctx)
	if err != nil {
		return nil, false, err
	}
	if r.Installation, err = l.o.Installation(ctx); err != nil {
		return nil, false, retryable(err)
	}
	r.ID, r.Kind, r.Name = record.NewID(handle.Identity, o.kind, o.name), o.kind, o.name
	r.NameOnDisk, r.State, r.Created = record.NameOnDisk(r.ID, o.name, r.Claim), record.Creating, time.Now().UTC()
	if !handle.Remote {
		r.Node = l.o.Node
	}
	switch v, err = handle.insert(r); {
	case errors.Is(err, fs.ErrExist):
		v, err = handle.byKey(key)
		return v, false, retryable(err)
	case durable.Full(err):
		return nil, false, problem.NoSpace.Errorf("pool %s is full: delete volumes or add space", handle.Name)
	}
	return v, true, retryable(err)
}

// retryable makes a failure Unavailable, because it may have left something behind.
// Any other kind would tell the provisioner that nothing exists, and it would leak.
func retryable(err error) error {
	switch {
	case err == nil || transient(err):
		return err
	case errors.Is(err, errNoRecord): // a rollback or a delete has ended since the record was read
		return problem.InProgress.Errorf("an earlier attempt has just been cleared away: retry")
	}
	return problem.Unavailable.Errorf("%w", err)
}

func transient(err error) bool {
	var kind problem.Kind
	return errors.As(err, &kind) && (kind == problem.InProgress || kind == problem.Unavailable) || errors.Is(err, context.Canceled)
}

// finish makes the volume ready, or rolls it back if that fails for good. It leaves
// the copy of a published volume to awaitCut.
func (l *Lifecycle) finish(ctx context.Context, j *job.Job, v *Volume, isNew bool, o order) error {
	if v.Phase().NeverReady() && !v.Cutting() {
		if err := v.lockWork(); err != nil {
			return retryable(err)
		}
	}
	switch phase := v.Phase(); {
	case phase.Deleting() && phase.NeverReady(): // it has no PV, so no delete will come for it
		if err := l.erase(ctx, j, v, afterGrace); err != nil {
			return retryable(err)
		}
		return problem.InProgress.Errorf("what a failed attempt left of %s has now been scrubbed: retry", v)
	case phase.Deleting():
		return problem.InProgress.Errorf("an earlier %s is still being scrubbed: its name is free once that has ended", v)
	}
	if err := o.fits(v.Record); err != nil {
		return err
	}
	if v.State == record.Ready || v.Cutting() {
		return retryable(v.entry.Sync())
	}
	j.Report(problem.InProgress.Errorf("%s is still being made: retry", v))
	hasData, err := l.build(ctx, j, v, isNew, o.class)
	if err == nil || transient(err) && hasData {
		return err
	}
	if cleanErr := l.rollBack(ctx, j, v, hasData); cleanErr != nil {
		return problem.Unavailable.Errorf("%w; and what was made of it could not be cleared yet: %w", err, cleanErr)
	}
	if durable.Full(err) {
		return problem.NoSpace.Errorf("pool %s is full: delete volumes or add space: %w", v.Pool.Name, err)
	}
	return err
}

// rollBack erases and removes a half-made volume. If we were partitioned meanwhile, another
// controller may have finished it, and then it is not ours to destroy.
func (l *Lifecycle) rollBack(ctx context.Context, j *job.Job, v *Volume, hasData bool) error {
	if !hasData {
		if err := v.reload(); err != nil {
			return err
		}
		if err := checkNeverReady(v.Record); err != nil {
			return err
		}
		return l.removeRecord(v)
	}
	now := time.Now().UTC()
	err := v.update(func(r *record.Record) error {
		if r.State == record.Creating {
			r.State, r.Scrub = record.Scrubbing, record.Scrub{Started: now, Updated: now, Node: l.o.Node, HalfMade: true}
		}
		return checkNeverReady(*r)
	})
	if err != nil {
		return err
	}
	return l.erase(ctx, j, v, afterGrace)
}

func checkNeverReady(r record.Record) error {
	if !r.Phase().NeverReady() {
		return problem.InProgress.Errorf("another controller has finished %s: retry", r)
	}
	return nil
}

// build makes the storage, and reports whether the volume may now have any.
func (l *Lifecycle) build(ctx context.Context, j *job.Job, v *Volume, isNew bool, c SnapshotClass) (hasData bool, err error) {
	b, err := v.backing()
	if err == nil && isNew { // again, now that a retirement would see the record
		err = v.Pool.checkNotRetired()
	}
	if err != nil {
		return !isNew, err
	}
	if !v.Source.IsZero() {
		if !isNew {
			if err := l.scrubInterruptedCopy(ctx, j, v, b, c); err != nil {
				return true, err
			}
		}
		return l.buildCopy(ctx, v, b, c)
	}
	// What an earlier attempt made has taken its room already, unless it is sparse.
	if isNew || v.reservesSpace() {
		if err := v.claimSpace(ctx, v.Size, 0); err != nil {
			return !isNew, err
		}
	}
	if err := b.Create(ctx, v); err != nil {
		return true, fmt.Errorf("cannot make %s: %w", v, err)
	}
	return true, v.markReady(func(*record.Record) {})
}

func (v *Volume) markReady(also func(*record.Record)) error {
	return retryable(v.update(func(r *record.Record) error {
		if r.State == record.Creating {
			r.State = record.Ready
			also(r)
		}
		return r.CheckReady()
	}))
}
