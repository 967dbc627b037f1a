package volume

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/cleanslate-csi/cleanslate/internal/pool"
)

// These run on a fake clock, so they time nothing real.

func oneAtATime() *Pool { return &Pool{Pool: &pool.Pool{}, turns: &turns{free: 1}} }

func TestANewScrubGoesAheadOfThoseThatHaveRunLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := oneAtATime()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for range 20 {
			go func() {
				huge := p.newTurn(time.Now())
				defer huge.end()
				for huge.throttle(ctx, 0) == nil {
					time.Sleep(10 * time.Millisecond)
				}
			}()
		}
		time.Sleep(time.Minute)
		small, asked := p.newTurn(time.Now()), time.Now()
		if err := small.throttle(ctx, 0); err != nil || time.Since(asked) > 2*timeSlice {
			t.Errorf("waited %v: %v", time.Since(asked), err)
		}
		small.end()
		stop()
		time.Sleep(time.Second)
	})
}

func TestAScrubWaitsWhileThePoolsLimitIsReached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := oneAtATime()
		running, waiting := p.newTurn(time.Now()), p.newTurn(time.Now())
		if err := running.throttle(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := waiting.throttle(ctx, 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		running.end()
		running.end()
		waiting.end()
		if p.turns.free != 1 || len(p.turns.waiting) != 0 {
			t.Fatalf("%d free, %d waiting", p.turns.free, len(p.turns.waiting))
		}
	})
}

func TestWritesLargerThanTheBurstKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := oneAtATime()
		p.limiter = rate.NewLimiter(1<<20, 64<<10)
		turn, began := p.newTurn(time.Now()), time.Now()
		if err := turn.throttle(t.Context(), 10<<20); err != nil || time.Since(began).Round(time.Second) != 10*time.Second {
			t.Fatalf("took %v: %v", time.Since(began), err)
		}
	})
}
