//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

var (
	repeats     = flag.Int("repeats", 3, "how often each side of a row is measured")
	nfsRepeats  = flag.Int("nfs-repeats", 1, "the same, for the rows on NFS")
	scale       = flag.Float64("scale", 1, "multiplies every size and count, to try the rows out")
	filledEvery = flag.Int("filled-every", 100, "among the million files, one in this many holds 4 KiB and the rest are empty")
	nfsFiles    = flag.Int("nfs-files", 200, "how many small files the NFS row takes: an emulated guest is slow")
)

func TestMain(m *testing.M) {
	flag.Parse()
	switch {
	case min(*repeats, *nfsRepeats, *filledEvery, *nfsFiles) < 1 || !(*scale > 0):
		fmt.Fprintln(os.Stderr, "-repeats, -nfs-repeats, -scale, -filled-every and -nfs-files must be more than 0")
		os.Exit(2)
	case os.Getenv(bootVariable) != "":
		lab.Main(m, guestOptions())
	default:
		printHeading()
		os.Exit(m.Run())
	}
}

func scaled(count int) int { return max(int(float64(count)**scale), 1) }

// scaledSize is a multiple of 4 MiB, which every block size in use here divides.
func scaledSize(bytes int64) int64 {
	const unit = 4 * rig.MiB
	return int64(scaled(int(bytes/unit))) * unit
}
