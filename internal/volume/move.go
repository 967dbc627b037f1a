package volume

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/transfer"
)

// This file is a volume's part in a move. The plugin has the order of the steps.

// successors are the volumes that took a volume's data. There are several only if it was restored in between.
const successors Facts[succession] = "successor"

type succession struct {
	To certificate.Copy `json:"to"`
	At time.Time        `json:"at"`
}

// successor names the latest. A damaged note must not stop a delete.
func (v *Volume) successor() certificate.Copy {
	all, _ := successors.Of(v)
	if len(all) == 0 {
		return certificate.Copy{}
	}
	return slices.MaxFunc(all, func(a, b succession) int { return a.At.Compare(b.At) }).To
}

// BeginMove keeps pods from an idle volume until EndMove.
func (l *Lifecycle) BeginMove(ctx context.Context, id record.ID, name string) error {
	_, err := withVolume(ctx, l, id, func(v *Volume) (_ struct{}, err error) {
		if v.Move.Name == name {
			return struct{}{}, v.entry.Sync()
		}
		// A publish reads the record under this lock, so it is either seen here or refused.
		locked, err := l.lockIdle(v, false)
		if err != nil {
			return struct{}{}, err
		}
		defer pool.Unlock(locked)
		return struct{}{}, v.update(func(r *record.Record) error {
			err := r.CheckUsableBy("")
			r.Move = record.Move{Name: name}
			return err
		})
	})
	return err
}

// MoveEnd is what a volume takes from a move that succeeded.
type MoveEnd struct {
	Successor record.ID     // for the source
	Holds     []record.Hold // for the new volume
}

// EndMove lets pods have a volume again. It refuses a new volume that is not whole.
func (l *Lifecycle) EndMove(ctx context.Context, id record.ID, name string, end MoveEnd) error {
	if err := l.endLoan(ctx, id); err != nil {
		return err
	}
	_, err := withVolume(ctx, l, id, func(v *Volume) (_ struct{}, err error) {
		if !end.Successor.IsZero() && v.successor().ID != end.Successor.String() {
			err = successors.Add(v, succession{certificate.Copy{ID: end.Successor.String(), Kind: string(record.KindVolume), Name: name}, time.Now().UTC()})
		}
		if err = cmp.Or(err, l.keepHolds(v, end.Holds)); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, v.update(func(r *record.Record) error {
			if r.Move.Name != name {
				return nil
			}
			return cmp.Or(r.CheckReady(), leaveMove(r))
		})
	})
	return err
}

func leaveMove(r *record.Record) error {
	if r.Move.Partial() {
		return problem.Refused.Errorf("%s is an unfinished copy of PV %s, so no claim may have it: run the move again, or cancel it", r, r.Move.From)
	}
	r.Move = record.Move{}
	return nil
}

// SetWhole records whether a move's new volume equals its source.
func (l *Lifecycle) SetWhole(ctx context.Context, id record.ID, name string, whole bool) error {
	_, err := withVolume(ctx, l, id, func(v *Volume) (struct{}, error) {
		return struct{}{}, v.update(func(r *record.Record) error {
			if r.Move.Whole = whole; r.Move.From == "" {
				return problem.Refused.Errorf("%s is not the new volume of a move, or no longer", r)
			}
			return r.CheckUsableBy(name)
		})
	})
	return err
}

// DiscardMove scrubs the new volume of a move that was given up. No pod has ever had it.
func (l *Lifecycle) DiscardMove(ctx context.Context, id record.ID, name string) error {
	_, err := withVolume(ctx, l, id, func(v *Volume) (struct{}, error) {
		return struct{}{}, v.update(func(r *record.Record) error {
			if r.Move.Name != name || r.Move.From == "" {
				return problem.Refused.Errorf("%s is not the new volume of that move, or no longer", r)
			}
			r.Move.Whole = false
			r.SetHolds(nil) // which it has from its namespace, as its source has
			return nil
		})
	})
	if err != nil {
		return err
	}
	if err := l.endLoan(ctx, id); err != nil {
		return err
	}
	return l.DeleteNow(ctx, record.KindVolume, id)
}

// loan is a volume's time at the target that moves use.
type loan struct {
	interrupt context.CancelCauseFunc
	ended     chan struct{}
}

func (l *Lifecycle) loansDir() string { return filepath.Join(l.o.StateDir, "moves") }

func (l *Lifecycle) loanPath(id record.ID) string { return filepath.Join(l.loansDir(), id.String()) }

// Lend publishes a volume of a move for as long as use runs, and writable only if it
// is the new one. It interrupts an earlier call, whose caller may have gone unnoticed.
func (l *Lifecycle) Lend(ctx context.Context, id record.ID, name string, write bool, use func(context.Context, transfer.End) error) error {
	return l.withLoan(ctx, id, func(ctx context.Context) (err error) {
		handle, err := l.handleOf(ctx, id)
		if err != nil {
			return err
		}
		r, err := l.Get(ctx, id)
		if err == nil && write {
			err = l.SetWhole(ctx, id, name, false)
		}
		if err = cmp.Or(err, os.MkdirAll(l.loansDir(), 0o700)); err != nil {
			return err
		}
		t := Target{Path: l.loanPath(id), Mode: r.Spec.Mode, ReadOnly: !write, move: name}
		defer func() { err = cmp.Or(err, l.Unpublish(context.WithoutCancel(ctx), id, t.Path)) }()
		if err := l.Publish(ctx, id, t); err != nil {
			return err
		}
		return handle.As.Do(func() error { return use(ctx, transfer.End{Path: t.Path, Pace: handle.Pace()}) })
	})
}

var errLoanEnded = problem.InProgress.Errorf("another command has taken over this move")

// withLoan runs fn alone on a volume, once what an earlier one left is unpublished.
func (l *Lifecycle) withLoan(ctx context.Context, id record.ID, fn func(context.Context) error) error {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	mine := &loan{interrupt, make(chan struct{})}
	for {
		theirs, taken := l.lent.LoadOrStore(id, mine)
		if !taken {
			break
		}
		theirs.(*loan).interrupt(errLoanEnded)
		select {
		case <-theirs.(*loan).ended:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	defer func() { l.lent.Delete(id); close(mine.ended) }()
	if _, err := os.Lstat(l.loanPath(id)); err == nil {
		if err := l.Unpublish(ctx, id, l.loanPath(id)); err != nil {
			return err
		}
	}
	if err := fn(ctx); err != nil {
		if cause := context.Cause(ctx); errors.Is(cause, errLoanEnded) {
			return cause
		}
		return err
	}
	return nil
}

func (l *Lifecycle) endLoan(ctx context.Context, id record.ID) error {
	return l.withLoan(ctx, id, func(context.Context) error { return nil })
}

// endOldLoans frees the locks of the moves that a crash has interrupted.
func (l *Lifecycle) endOldLoans(ctx context.Context) {
	entries, _ := os.ReadDir(l.loansDir())
	for _, e := range entries {
		id, err := record.ParseID(e.Name())
		if _, running := l.lent.Load(id); err == nil && !running {
			if err := l.endLoan(ctx, id); err != nil {
				klog.ErrorS(err, "Could not unpublish a volume after its move was interrupted", "id", id)
			}
		}
	}
}
