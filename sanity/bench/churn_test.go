//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// createNth makes directories and images by turns.
func createNth(ctx context.Context, d *rig.Driver, n int) (rig.Volume, error) {
	return d.Create(ctx, rig.Request{Kind: []rig.Kind{rig.Directory, rig.Block}[n%2], Size: rig.MiB})
}

// timeChurn creates and deletes count volumes, width at a time. Any error ends the test.
func timeChurn(t *testing.T, d *rig.Driver, count, width int) time.Duration {
	t.Helper()
	return timed(func() {
		rig.Check(t, inParallel(count, width, func(n int) error {
			v, err := createNth(t.Context(), d, n)
			if err != nil {
				return err
			}
			return d.Delete(t.Context(), v.ID)
		}))
	})
}

// TestManyAtOnce comes before the rows that free many inodes: ext4 without a
// journal steps over those at each create for a minute or more.
func TestManyAtOnce(t *testing.T) {
	d, count := localDriver(t), scaled(500)
	var together, inTurn series
	for range *repeats {
		together.addTime(timeChurn(t, d, count, 100))
		inTurn.addTime(timeChurn(t, d, count, 1))
	}
	printComparison(fmt.Sprintf("%d creates and deletes, 100 at a time, with no error", count), together, "one at a time", inTurn, fasterBy(2))
}

func TestCrowdedPool(t *testing.T) {
	empty, crowded := localDriver(t), localDriver(t)
	volumes, count := scaled(10_000), scaled(50)
	rig.Check(t, inParallel(volumes, 32, func(n int) error {
		_, err := createNth(t.Context(), crowded, n)
		return err
	}))
	settle(t, crowded.PoolDir)
	var inCrowded, inEmpty series
	for range *repeats {
		inCrowded.addTime(timeChurn(t, crowded, count, 1))
		inEmpty.addTime(timeChurn(t, empty, count, 1))
	}
	printComparison(fmt.Sprintf("%d creates and deletes, in a pool of %s volumes", count, countText(volumes)), inCrowded,
		"in an empty pool", inEmpty, timeAtMost(1.2))
}

// TestIdleDriver runs an installed copy. Most of what is resident is pages of
// the binary, and the kernel maps more of one that the linker has just written.
func TestIdleDriver(t *testing.T) {
	installed := filepath.Join(rig.TempDir(t), "cleanslate")
	run(t, "install", rig.Binary(t), installed)
	d := rig.Start(t, rig.Options{Launch: func(argv []string, log io.Writer) (rig.Process, error) {
		return rig.Exec(append([]string{installed}, argv[1:]...), log)
	}})
	var resident, private series
	for range *repeats {
		d.Restart()
		timeChurn(t, d, 2, 1)
		resident.add(memory(t, d, "VmRSS"), "MiB")
		private.add(memory(t, d, "RssAnon"), "MiB")
	}
	printMemory("the idle driver's resident memory, after two deletes", resident, 40)
	printRow("the same, without the binary's own pages", private, "", "", verdict{})
}
