package scrub

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// run is one call of the scrub.
type run struct {
	Options
	fd      int // anything on the filesystem
	fs      filesystem
	buffers *buffers
	room    room

	// cp belongs to the calling goroutine. Its caveats are filled in by checkpoint.
	cp record.Checkpoint

	mu      sync.Mutex
	caveats []record.CaveatCode
	shown   record.Progress

	roomMaker sync.Mutex
}

// start runs fn with the identity o.As. The scrub can resume from the checkpoint that
// it returns, even after an error.
func start(f *os.File, o Options, fn func(*run) error) (record.Checkpoint, error) {
	defer runtime.KeepAlive(f)
	r := &run{Options: o, fd: int(f.Fd()), cp: o.From, caveats: slices.Clone(o.From.Caveats)}
	if r.disk == nil {
		r.disk = kernel{}
	}
	err := o.As.Do(func() (err error) {
		if r.fs, err = identify(r.fd); err != nil {
			return fmt.Errorf("%q: %w", f.Name(), err)
		}
		if r.buffers, err = newBuffers(); err != nil {
			return err
		}
		defer r.buffers.free()
		return fn(r)
	})
	return r.checkpoint(), err
}

func (r *run) note(caveats ...record.CaveatCode) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range caveats {
		if !slices.Contains(r.caveats, c) {
			r.caveats = append(r.caveats, c)
		}
	}
}

// noteFilesystem notes the caveats that follow from the filesystem's features.
func (r *run) noteFilesystem() {
	r.note(r.fs.caveats...)
	if r.fs.inlines && !r.NeverSmall {
		r.note(record.InlineData)
	}
}

func (r *run) checkpoint() record.Checkpoint {
	r.mu.Lock()
	defer r.mu.Unlock()
	cp := r.cp
	cp.Caveats = slices.Sorted(slices.Values(r.caveats))
	if cp.Total > 0 {
		cp.Total = max(cp.Total, cp.Bytes)
	}
	return cp
}

func (r *run) save() error {
	if r.Save != nil {
		if err := r.Save(r.checkpoint()); err != nil {
			return fmt.Errorf("save the checkpoint: %w", err)
		}
	}
	r.showTotals()
	return nil
}

func (r *run) showTotals() {
	cp := r.checkpoint()
	r.show(func(p *record.Progress) { p.Files, p.Bytes, p.Total = cp.Files, cp.Bytes, cp.Total })
}

func (r *run) show(change func(*record.Progress)) {
	if r.Progress == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.shown)
	r.Progress(r.shown)
}

// throttle waits until the caller lets the scrub write that many bytes.
func (r *run) throttle(ctx context.Context, bytes int) error {
	if err := ctx.Err(); err != nil || r.Throttle == nil {
		return err
	}
	return r.Throttle(ctx, bytes)
}

func (r *run) throttleRead(ctx context.Context, bytes int) error {
	if ctx.Err() != nil || r.ThrottleRead == nil {
		return r.throttle(ctx, 0)
	}
	return r.ThrottleRead(ctx, bytes)
}

// each calls fn for 0 to n-1 on up to width goroutines, until one call fails.
func (r *run) each(ctx context.Context, n, width int, fn func(context.Context, int) error) error {
	if n == 1 || width == 1 {
		for i := range n {
			if err := fn(ctx, i); err != nil {
				return err
			}
		}
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	work := func() error {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := fn(ctx, i); err != nil {
				return err
			}
		}
		return nil
	}
	for range min(n, width) {
		group.Go(func() error { return r.As.Do(work) })
	}
	return group.Wait()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
