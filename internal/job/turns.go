package job

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// timeSlice is how long a job runs before it looks whether another should.
const timeSlice = 250 * time.Millisecond

// turns are those of one group. The job that has run least goes next, so a short
// one does not wait behind a long one.
type turns struct {
	mu      sync.Mutex
	free    int
	waiting []*Turn
}

// Turn is one job's place in its group.
type Turn struct {
	// OnQueue, if set, is called when the job has to wait, and when that is over.
	OnQueue func(queued bool)

	of      *turns
	limits  *Limits
	granted chan struct{}
	queued  atomic.Bool

	mu    sync.Mutex    // holds back all of the job's goroutines while one waits
	since time.Time     // zero unless it is running
	used  time.Duration // guarded by of.mu
}

// NewTurn adds a job to a group. Each group has the full concurrency, because a
// job that hangs keeps its turn and must hold up no other group. They share the rate.
func (l *Limits) NewTurn(group string) *Turn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.groups[group] == nil {
		l.groups[group] = &turns{free: l.concurrency}
	}
	return &Turn{of: l.groups[group], limits: l, granted: make(chan struct{}, 1)}
}

// Queued reports whether the job waits for its turn.
func (t *Turn) Queued() bool { return t.queued.Load() }

// Wait returns once it is the job's turn.
func (t *Turn) Wait(ctx context.Context) error { return t.Throttle(ctx, 0) }

// Throttle waits for the job's turn, and for the rate to allow a write.
func (t *Turn) Throttle(ctx context.Context, bytes int) error {
	return t.limits.write(ctx, bytes, t.take)
}

// ThrottleRead is Throttle for reads.
func (t *Turn) ThrottleRead(ctx context.Context, bytes int) error {
	return t.limits.read(ctx, bytes, t.take)
}

func (t *Turn) take(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.since.IsZero() && time.Since(t.since) < timeSlice {
		return nil
	}
	t.of.mu.Lock()
	t.yield()
	t.of.waiting = append(t.of.waiting, t)
	t.queued.Store(true)
	t.of.grant()
	t.of.mu.Unlock()
	if t.queued.Load() && t.OnQueue != nil {
		t.OnQueue(true)
		defer t.OnQueue(false)
	}
	select {
	case <-t.granted:
		t.since = time.Now()
		return nil
	case <-ctx.Done():
		t.leave()
		return ctx.Err()
	}
}

// End gives the turn up. It may be called again.
func (t *Turn) End() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leave()
}

func (t *Turn) leave() {
	t.of.mu.Lock()
	defer t.of.mu.Unlock()
	t.of.waiting = slices.DeleteFunc(t.of.waiting, func(w *Turn) bool { return w == t })
	t.queued.Store(false)
	select {
	case <-t.granted:
		t.of.free++
	default:
	}
	t.yield()
	t.of.grant()
}

func (t *Turn) yield() {
	if !t.since.IsZero() {
		t.used += time.Since(t.since)
		t.since = time.Time{}
		t.of.free++
	}
}

func (s *turns) grant() {
	for s.free > 0 && len(s.waiting) > 0 {
		next := slices.MinFunc(s.waiting, func(a, b *Turn) int { return cmp.Compare(a.used, b.used) })
		s.waiting = slices.DeleteFunc(s.waiting, func(w *Turn) bool { return w == next })
		s.free--
		next.queued.Store(false)
		next.granted <- struct{}{}
	}
}
