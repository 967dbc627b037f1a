package job

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestAReadBackKeepsTheRateAndOtherReadsKeepTheirBudget(t *testing.T) {
	const mib = 1 << 20
	synctest.Test(t, func(t *testing.T) {
		l := NewLimits(1, 10*mib)
		want := func(what string, seconds time.Duration, steps ...func(context.Context, int) error) {
			began := time.Now()
			for _, step := range steps {
				for range 100 {
					if err := step(t.Context(), mib); err != nil {
						t.Fatal(err)
					}
				}
			}
			if took := time.Since(began).Round(time.Second); took != seconds*time.Second {
				t.Errorf("%s took %s, want %d s", what, took, seconds)
			}
		}
		want("a read of 100 MiB", 10, l.Read)
		want("two batches and their read-backs", 20, l.Write, l.Read, l.Write, l.Read)
		want("a further read, behind the last read-back", 20, l.Read)
	})
}
