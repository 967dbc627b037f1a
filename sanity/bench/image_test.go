//go:build bench

package bench

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestFullImage(t *testing.T) {
	testenv.NeedTools(t, "fio", "shred", "dd")
	d, size := localDriver(t), scaledSize(4*rig.GiB)
	spare, trial := fullFile(t, d, size), scaledSize(512*rig.MiB)
	write, read := bestJob(t, spare, "write", trial), bestJob(t, spare, "read", trial)
	unlink := timeUnlink(t, spare)
	var ours, byFio, byShred series
	for range *repeats {
		// An overwrite leaves a full image full, so all three work on the same blocks.
		v := imageHolding(t, d, size, size)
		image := d.Pool().DataPath(t, v.ID)
		byFio.addTime(timed(func() { fio(t, image, []string{"--end_fsync=1"}, write, read) }) + unlink)
		byShred.addTime(timeCommand(t, "shred", "-n1", image) + timeCommand(t, "dd", "if="+image, "of=/dev/null", "bs=4M", "iflag=direct") + unlink)
		ours.addTime(timeScrub(t, d, v, 1, size))
	}
	work := fmt.Sprintf("a full %s image", sizeText(size))
	printComparison(work, ours, fmt.Sprintf("fio: direct write (%s), sync, direct read (%s); unlink", write, read), byFio, timeAtMost(1.05))
	printComparison(work, ours, "`shred -n1`, a direct read, unlink", byShred, forScale)
}

func TestSparseImage(t *testing.T) { sparseImage(t, localDriver(t), "", *repeats) }

func sparseImage(t *testing.T, d *rig.Driver, where string, repeats int) {
	const size = 1 << 40
	held := scaledSize(256 * rig.MiB)
	var sparse, full series
	for range repeats {
		sparse.addTime(timeScrub(t, d, imageHolding(t, d, size, held), 1, held))
		full.addTime(timeScrub(t, d, imageHolding(t, d, held, held), 1, held))
	}
	printComparison(fmt.Sprintf("a 1 TiB image that holds %s%s", sizeText(held), where), sparse,
		fmt.Sprintf("a full %s image", sizeText(held)), full, timeAtMost(1.2))
}

func TestRateLimit(t *testing.T) {
	const limit = 50 // MiB/s
	d, size := rig.Start(t, rig.Options{Settings: fmt.Sprintf("scrub: {bytesPerSecond: %dMi}", limit)}), scaledSize(200*rig.MiB)
	var rate series
	for range *repeats {
		took := timeScrub(t, d, imageHolding(t, d, size, size), 1, size)
		rate.add(float64(size)/rig.MiB/took.Seconds(), "MiB/s")
	}
	off := rate.median()/limit - 1
	printRow(fmt.Sprintf("a full %s image, limited to %d MiB/s", sizeText(size), limit), rate, "the limit", fmt.Sprint(limit, " MiB/s"),
		verdict{fmt.Sprintf("%+.1f%%", 100*off), "within 10%", math.Abs(off) <= 0.1})
}

func TestBlockVolume(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedTools(t, "fio")
	d, size := localDriver(t), scaledSize(rig.GiB)
	v, file := imageHolding(t, d, size, size), fullFile(t, d, size)
	device := d.MustPublish(t, v)
	defer d.MustUnpublish(t, v, device)

	jobs := []job{{"write", rig.MiB, 8}, {"read", rig.MiB, 8}, {"randwrite", 4 * rig.KiB, 32}, {"randread", 4 * rig.KiB, 32}}
	inVolume, inPool := make([]series, len(jobs)), make([]series, len(jobs))
	measure := func(path string, into []series) {
		options := []string{"--time_based", fmt.Sprintf("--runtime=%dms", scaled(700)), fmt.Sprint("--size=", size)}
		for i, rate := range fio(t, path, options, jobs...) {
			into[i].add(rate/rig.MiB, "MiB/s")
		}
		settle(t, file)
	}
	for range *repeats {
		measure(device, inVolume)
		measure(file, inPool)
	}
	for i, j := range jobs {
		least := 0.9
		if j.block == 4*rig.KiB {
			least = 0.7
		}
		printComparison(fmt.Sprintf("fio `%s` in a Block volume, %s", j.rw, j), inVolume[i], "the same on a file in the pool", inPool[i], rateAtLeast(least))
	}
}

func TestNeighbour(t *testing.T) {
	testenv.NeedTools(t, "fio")
	const window = 2 * time.Second
	quiet := localDriver(t)
	file := fullFile(t, quiet, scaledSize(256*rig.MiB))
	for _, c := range []struct {
		name, settings string
		size           int64
	}{{"with no limit", "overcommit: 1", 4 * rig.GiB}, {"at 50 MiB/s", "scrub: {bytesPerSecond: 50Mi}", 160 * rig.MiB}} {
		d, size := rig.Start(t, rig.Options{Settings: c.settings}), scaledSize(c.size)
		var during, alone series
		for range *repeats {
			v := imageHolding(t, d, size, size)
			alone.add(readLatency(t, file, window), "ms")
			scrubbed := make(chan error, 1)
			go func() { scrubbed <- d.Delete(t.Context(), v.ID) }()
			if during.add(readLatency(t, file, window), "ms"); len(scrubbed) > 0 {
				t.Log("the scrub ended before the neighbour's reads, so this row is too low")
			}
			rig.Check(t, <-scrubbed)
		}
		printComparison("a neighbour's p99 latency of 4 KiB reads, during a scrub "+c.name, during, "with no scrub", alone, forScale)
	}
}
