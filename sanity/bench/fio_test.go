//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// job is one pass of direct I/O.
type job struct {
	rw    string
	block int64
	depth int
}

func (j job) String() string { return fmt.Sprintf("%s at depth %d", sizeText(j.block), j.depth) }

// fio runs the jobs one after another on path, and gives their bytes a second.
func fio(t *testing.T, path string, options []string, jobs ...job) []float64 {
	t.Helper()
	args := append([]string{
		"--output-format=json", "--direct=1", "--ioengine=libaio", "--allow_file_create=0", "--disk_util=0",
		"--filename=" + strings.ReplaceAll(path, ":", `\:`),
	}, options...)
	for _, j := range jobs {
		args = append(args, "--name="+j.rw, "--stonewall", "--rw="+j.rw, fmt.Sprint("--bs=", j.block), fmt.Sprint("--iodepth=", j.depth))
	}
	type direction struct {
		Rate float64 `json:"bw_bytes"`
	}
	var report struct {
		Jobs []struct{ Read, Write direction }
	}
	rig.Check(t, json.Unmarshal(run(t, "fio", args...), &report))
	var rates []float64
	for _, j := range report.Jobs {
		rates = append(rates, j.Read.Rate+j.Write.Rate)
	}
	if len(rates) != len(jobs) || slices.Contains(rates, 0) {
		t.Fatalf("fio reports rates of %v for %d jobs", rates, len(jobs))
	}
	return rates
}

// bestJob tries a few settings on the first bytes of path.
func bestJob(t *testing.T, path, rw string, bytes int64) job {
	t.Helper()
	jobs := []job{{rw, 256 * rig.KiB, 32}, {rw, rig.MiB, 4}, {rw, rig.MiB, 16}, {rw, 4 * rig.MiB, 4}}
	rates := fio(t, path, []string{fmt.Sprint("--size=", bytes), "--end_fsync=1"}, jobs...)
	return jobs[slices.Index(rates, slices.Max(rates))]
}

// readLatency is the 99th percentile of random reads, one at a time, in milliseconds.
func readLatency(t *testing.T, path string, window time.Duration) float64 {
	t.Helper()
	var report struct {
		Jobs []struct {
			Read struct {
				Latency struct{ Percentile map[string]float64 } `json:"clat_ns"`
			}
		}
	}
	rig.Check(t, json.Unmarshal(run(t, "fio", "--output-format=json", "--direct=1", "--allow_file_create=0", "--disk_util=0", "--filename="+strings.ReplaceAll(path, ":", `\:`),
		"--name=neighbour", "--rw=randread", "--bs=4k", "--time_based", fmt.Sprintf("--runtime=%dms", window.Milliseconds())), &report))
	return report.Jobs[0].Read.Latency.Percentile["99.000000"] / 1e6
}
