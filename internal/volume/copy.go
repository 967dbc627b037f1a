package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// copiesAtOnce bounds the buffers and descriptors that a pool's copies take.
const copiesAtOnce = 4

// Snapshot copies a volume as it is at one point in time, or finds the copy
// that the same request made. That of a published volume is not ready yet when
// Snapshot returns: call it again.
func (l *Lifecycle) Snapshot(ctx context.Context, name string, source record.ID, c SnapshotClass) (record.Record, error) {
	handle, err := l.handleOf(ctx, source)
	if err != nil {
		return record.Record{}, err
	}
	return l.provision(ctx, handle, order{
		kind: record.KindSnapshot, name: name, class: c,
		draft: func(ctx context.Context) (record.Record, error) {
			from, err := l.source(ctx, handle, source, record.Claim{})
			if err == nil {
				err = handle.checkNotFailed(source, name)
			}
			if err != nil {
				return record.Record{}, err
			}
			r := record.Record{Claim: c.Claim, Spec: from.Spec, Size: from.Size}
			r.Claim.Namespace = cmp.Or(r.Claim.Namespace, from.Claim.Namespace)
			r.Spec.GraceSeconds = 0
			err = descendFrom(&r, from)
			return r, err
		},
		fits: func(have record.Record) error {
			if have.Source != source {
				return problem.Conflict.Errorf("%s exists, of another volume: use another name", have)
			}
			return nil
		},
	})
}

// source reads the record of what is to be copied into a pool, for a claim if that is known.
func (l *Lifecycle) source(ctx context.Context, into OpenPool, id record.ID, claim record.Claim) (record.Record, error) {
	if id.PoolIdentity() == into.Identity {
		v, err := into.byID(id)
		if err != nil {
			return record.Record{}, err
		}
		defer v.close()
		return v.Record, v.CheckReady()
	}
	p, err := l.poolOf(ctx, id)
	switch {
	case err == nil:
		return record.Record{}, problem.Invalid.Errorf("the source is in pool %s, and a copy stays in its source's pool: use a class with pool: %[1]s", p.Config.Name)
	case errors.Is(err, ErrUnknownPool) && !into.Remote:
		if l.o.SteerToSource != nil && claim.Name != "" {
			if node := l.o.SteerToSource(ctx, claim, id); node != "" && node != l.o.Node {
				return record.Record{}, problem.Refused.Errorf("a copy stays on its source's node, so node %s makes this one: let its pod run there", node)
			}
		}
		// NoSpace is the one answer that has the claim scheduled again.
		return record.Record{}, problem.NoSpace.Errorf("source %s is not on node %s, and a copy stays on its source's node: schedule the pod on the one that `kubectl cleanslate volumes %[1]s` shows", id, l.o.Node)
	}
	return record.Record{}, err
}

func (p *Pool) takeCopyTurn(ctx context.Context) (done func(), err error) {
	select {
	case p.copying <- struct{}{}:
		return func() { <-p.copying }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// takeSourceTurn queues this process's copies of one idle volume, as each locks it alone.
// Told to retry, they would back off for minutes.
func (l *Lifecycle) takeSourceTurn(ctx context.Context, from *Volume) (done func(), err error) {
	id, mine := from.ID, make(chan struct{})
	for from.Kind != record.KindSnapshot { // whose lock copies share
		theirs, taken := l.sources.LoadOrStore(id, mine)
		if !taken {
			return func() { l.sources.Delete(id); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {}, nil
}

func (l *Lifecycle) buildCopy(ctx context.Context, v *Volume, b Backing, c SnapshotClass) (hasData bool, err error) {
	from, err := v.Pool.byID(v.Source)
	if err != nil {
		return false, err
	}
	defer from.close()
	if cutter, ok := b.(Cutter); ok {
		if node, cut := l.publisher(from); cut == record.CutPossible {
			return l.askForCut(ctx, v, from, cutter, node)
		}
	}
	// Both before the source's lock, so that no pod waits behind other copies.
	sourceDone, err := l.takeSourceTurn(ctx, from)
	if err != nil {
		return false, err
	}
	defer sourceDone()
	done, err := v.Pool.takeCopyTurn(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	locked, err := l.lockSource(v, from, c)
	if err != nil {
		return false, err
	}
	defer pool.Unlock(locked)
	taken := time.Now().UTC()
	if err := errors.Join(v.claimSpace(ctx, v.spaceToCopy(from), 0), v.updateAncestors(nowHolds)); err != nil {
		return false, err
	}
	if _, err := v.freeAfterCopy(from); err != nil {
		return false, err
	}
	if err = b.Create(ctx, v); err == nil {
		err = b.Copy(ctx, v, from, locked)
	}
	if locked != nil && v.Pool.Remote && pool.StillLocked(locked) != nil {
		return true, problem.InProgress.Errorf("the lock on %s was lost during the copy, which has to begin again: retry", from)
	}
	if err == nil && locked == nil { // nothing kept a delete away from the source
		if err = from.reload(); err == nil {
			err = from.CheckReady()
		}
	}
	if err != nil {
		return true, fmt.Errorf("cannot copy %s: %w", from, err)
	}
	return true, v.markReady(func(r *record.Record) { r.TakeContent(from.Record, taken) })
}

// spaceToCopy is how much of the pool a copy takes.
func (v *Volume) spaceToCopy(from *Volume) int64 {
	if sparse, ok := ability[Sparse](v); ok && v.Kind == record.KindSnapshot { // a snapshot never grows
		return v.Pool.written(from.ID, sparse.File(from))
	}
	return v.Size
}

// freeAfterCopy is what an image's copy leaves of the pool's real space. Overcommit admits
// more than there is, and a copy that cannot fit would fill the pool under its tenants.
func (v *Volume) freeAfterCopy(from *Volume) (int64, error) {
	sparse, ok := ability[Sparse](v)
	if !ok {
		return math.MaxInt64, nil
	}
	_, free, err := v.Pool.Handle.Space()
	need := v.Pool.written(from.ID, sparse.File(from))
	if err == nil && free < need {
		err = problem.NoSpace.Errorf("a copy of %s takes %s, and pool %s has %s free: delete volumes or add space", from, display.Bytes(need), v.Pool.Name, display.Bytes(free))
	}
	return free - need, err
}

func checkCopyable(to, from *Volume) error {
	if err := from.CheckReady(); err != nil || from.Size <= to.Size {
		return err
	}
	return problem.OutOfRange.Errorf("%s has grown to %d bytes since the copy was asked for: retry", from, from.Size)
}

// lockSource locks an idle source. It returns no lock only where a copy in use is allowed.
func (l *Lifecycle) lockSource(to, from *Volume, c SnapshotClass) (*os.File, error) {
	locked, err := l.lockIdle(from, from.Kind == record.KindSnapshot)
	if errors.Is(err, problem.Refused) {
		if !c.AllowInUse || can[BlockDevice](from) {
			return nil, l.refuseInUse(to, from, c, err)
		}
		err = from.reload()
	}
	if errors.Is(err, ErrMissing) {
		err = fmt.Errorf("cannot copy %s: %w", from, err)
	}
	if err == nil {
		err = checkCopyable(to, from)
	}
	if err != nil {
		pool.Unlock(locked)
		return nil, err
	}
	return locked, nil
}

func (l *Lifecycle) refuseInUse(to, from *Volume, c SnapshotClass, inUse error) error {
	why := l.whyNoCut(from)
	switch {
	case why == "":
		return inUse
	case c.NowOrNever:
		return to.failForGood(fmt.Sprintf("its class has waitForIdle: false, %s is in use, and %s", from, why))
	}
	return fmt.Errorf("a copy in use would not be a point in time, because %s, so it waits until the volume is idle: %w", why, inUse)
}

// checkCanBegin returns what would stop a copy at its start.
func (l *Lifecycle) checkCanBegin(ctx context.Context, v *Volume, c SnapshotClass) error {
	from, err := v.Pool.byID(v.Source)
	if err != nil {
		return err
	}
	defer from.close()
	if _, cut := l.publisher(from); can[Cutter](from) && cut == record.CutPossible {
		return checkCopyable(v, from)
	}
	done, err := l.takeSourceTurn(ctx, from)
	if err != nil {
		return err
	}
	defer done()
	locked, err := l.lockSource(v, from, c)
	pool.Unlock(locked)
	return err
}

// scrubInterruptedCopy scrubs a copy that was interrupted, so that it can begin again. It may wait
// for room, so it holds neither the source's lock nor a place among the copies.
func (l *Lifecycle) scrubInterruptedCopy(ctx context.Context, j *job.Job, v *Volume, b Backing, c SnapshotClass) error {
	// A copy that cannot begin again is left for rollBack, whose scrub has a certificate.
	if err := l.checkCanBegin(ctx, v, c); err != nil {
		return err
	}
	if err := l.eraseStore(ctx, j, v); err != nil {
		return retryable(err)
	}
	locked, err := l.lockToErase(v)
	if err != nil {
		return retryable(err)
	}
	if v.State != record.Creating { // as read under the lock
		pool.Unlock(locked)
		return problem.InProgress.Errorf("another controller has taken %s further: retry", v)
	}
	t, name := v.Pool.limits.NewTurn(""), v.String()
	defer j.Report(j.Reported())
	result, done, err := v.callEraser(ctx, b, locked, scrub.Options{
		Throttle: t.Throttle, ThrottleRead: t.ThrottleRead, As: v.Pool.As, MakeRoom: v.Pool.MakeRoom,
		Progress: func(p record.Progress) {
			j.Report(problem.InProgress.Errorf("scrubbing what an earlier attempt left of %s: %s", name, record.ProgressText(p)))
		},
	})
	v.Scrub.Result, v.Scrub.Checkpoint = result, done // for Free alone: the record stays in creating
	t.End()
	pool.Unlock(locked)
	if err == nil {
		err = b.Free(ctx, v)
	}
	if err == nil {
		err = v.update(func(r *record.Record) error {
			if r.State == record.Creating {
				r.Scrub, r.Device.Cleared = record.Scrub{}, 0
			}
			return nil
		})
	}
	return retryable(err)
}
