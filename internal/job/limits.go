package job

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxUnread is the most that one job writes before it reads that back.
const maxUnread = 128 << 20

// Limits bounds how many long jobs run at once, and how fast they write and read.
type Limits struct {
	concurrency int
	// Each has the whole rate, so that a read-back does not halve the writes. They are nil if there is no limit.
	writes, reads *rate.Limiter

	mu     sync.Mutex
	groups map[string]*turns
	unread int // bytes that were written, less those read since
}

// NewLimits takes a rate of 0 for none.
func NewLimits(concurrency int, bytesPerSecond int64) *Limits {
	l := &Limits{concurrency: max(concurrency, 1), groups: map[string]*turns{}}
	if bytesPerSecond > 0 {
		burst := int(max(bytesPerSecond/20, 64<<10))
		l.writes, l.reads = rate.NewLimiter(rate.Limit(bytesPerSecond), burst), rate.NewLimiter(rate.Limit(bytesPerSecond), burst)
	}
	return l
}

// Write waits for the rate to allow a write, for work that takes no turns.
func (l *Limits) Write(ctx context.Context, bytes int) error {
	return l.write(ctx, bytes, context.Context.Err)
}

// Read is Write for reads.
func (l *Limits) Read(ctx context.Context, bytes int) error {
	return l.read(ctx, bytes, context.Context.Err)
}

func (l *Limits) write(ctx context.Context, bytes int, between func(context.Context) error) error {
	err := spend(ctx, l.writes, bytes, between)
	if err == nil && l.reads != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.unread = min(l.unread+bytes, l.concurrency*maxUnread)
	}
	return err
}

// read does not wait for as much as was written: those bytes have waited once, and
// waiting again would halve the rate. They count against the reads that come later.
func (l *Limits) read(ctx context.Context, bytes int, between func(context.Context) error) error {
	l.mu.Lock()
	waited := min(bytes, l.unread)
	l.unread -= waited
	l.mu.Unlock()
	for rest := waited; rest > 0; rest -= l.reads.Burst() {
		l.reads.ReserveN(time.Now(), min(rest, l.reads.Burst()))
	}
	return spend(ctx, l.reads, bytes-waited, between)
}

// spend calls between before each wait and after the last. At a low rate, one write takes many.
func spend(ctx context.Context, limiter *rate.Limiter, bytes int, between func(context.Context) error) error {
	for {
		if err := between(ctx); err != nil {
			return err
		}
		if limiter == nil || bytes == 0 {
			return ctx.Err()
		}
		n := min(bytes, limiter.Burst())
		if err := limiter.WaitN(ctx, n); err != nil {
			return err
		}
		bytes -= n
	}
}
