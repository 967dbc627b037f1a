//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// createNth makes directories and images by turns.
func createNth(ctx context.Context, d *rig.Driver, n int) (rig.Volume, error) {
	kind := []rig.Kind{rig.Directory, rig.Block}[n%2].With("csi.storage.k8s.io/pvc/namespace", "shop").With("csi.storage.k8s.io/pvc/name", fmt.Sprint("claim-", n))
	return d.Create(ctx, rig.Request{Kind: kind, Size: rig.MiB})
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
	var manifests []series
	for _, part := range [][2]int{{0, volumes / 10}, {volumes / 10, volumes}} {
		rig.Check(t, inParallel(part[1]-part[0], 32, func(n int) error {
			_, err := createNth(t.Context(), crowded, part[0]+n)
			return err
		}))
		settle(t, crowded.PoolDir)
		manifests = append(manifests, timeOurs(t, crowded, "manifests"))
	}
	printComparison(fmt.Sprintf("`manifests` for %s volumes", countText(volumes)), manifests[1], "for "+countText(volumes/10), manifests[0], timeAtMost(12))
	var inCrowded, inEmpty series
	for range *repeats {
		inCrowded.addTime(timeChurn(t, crowded, count, 1))
		inEmpty.addTime(timeChurn(t, empty, count, 1))
	}
	printComparison(fmt.Sprintf("%d creates and deletes, in a pool of %s volumes", count, countText(volumes)), inCrowded,
		"in an empty pool", inEmpty, timeAtMost(1.2))
}

func TestIdleDriver(t *testing.T) {
	program := installed(t)
	d := rig.Start(t, rig.Options{Launch: func(argv []string, log io.Writer) (rig.Process, error) {
		return rig.Exec(append([]string{program}, argv[1:]...), log)
	}})
	var resident, private series
	for range *repeats {
		d.Restart()
		timeChurn(t, d, 2, 1)
		resident.add(memory(t, d, "VmRSS"), "MiB")
		private.add(memory(t, d, "RssAnon"), "MiB")
	}
	printMemory("the idle driver's resident memory, after two deletes", resident, 48)
	printRow("the same, without the binary's own pages", private, "", "", verdict{})
}
