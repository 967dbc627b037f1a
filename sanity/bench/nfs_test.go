//go:build bench

package bench

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

var callCount = regexp.MustCompile(`(?m)^\s*([A-Z_]+): ([0-9]+) `)

// nfsCalls counts by kind what the NFS mount at or under dir has sent so far.
func nfsCalls(t *testing.T, dir string) map[string]int {
	text, err := os.ReadFile("/proc/self/mountstats")
	rig.Check(t, err)
	_, stats, found := strings.Cut(string(text), " mounted on "+dir)
	if !found {
		t.Fatalf("nothing is mounted in %s", dir)
	}
	stats, _, _ = strings.Cut(stats, "\ndevice ")
	calls := map[string]int{}
	for _, m := range callCount.FindAllStringSubmatch(stats, -1) {
		calls[m[1]], _ = strconv.Atoi(m[2])
	}
	return calls
}

// nfsRoundTrips measures small files where the network, and not the emulation, sets the pace.
func nfsRoundTrips(t *testing.T, d *rig.Driver, export *lab.Export) {
	content := files{count: scaled(1000), perFolder: 20, filledEvery: 1, onServer: export.Dir}
	v, toRemove := d.MustCreate(t, rig.Directory, 0), beside(d)
	content.write(t, d, d.Pool().DataPath(t, v.ID))
	content.write(t, d, toRemove)
	run(t, "tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "25ms", "limit", "100000")
	defer run(t, "tc", "qdisc", "delete", "dev", "lo", "root")

	var ours, byRemove, perFile series
	before := nfsCalls(t, d.StateDir)
	ours.addTime(timeScrub(t, d, v, content.count, content.bytes()))
	after, all, kinds := nfsCalls(t, d.StateDir), 0, ""
	for _, kind := range slices.Sorted(maps.Keys(after)) {
		if n := after[kind] - before[kind]; n > 0 {
			all, kinds = all+n, fmt.Sprintf("%s %s %d", kinds, kind, n)
		}
	}
	t.Log("the calls were" + kinds)
	byRemove.addTime(timeCommand(t, "rm", "-rf", toRemove))
	perFile.add(float64(all)/float64(content.count), "calls")
	work := countText(content.count) + " files of 4 KiB, on NFS 4.2 with 50 ms added to each round trip, in a guest"
	printComparison(work, ours, "`rm -rf`", byRemove, timeAtMost(1))
	printRow("the NFS calls for each of those files, with all else that the delete sends", perFile, "", "", verdict{target: "at most 6.5", met: perFile.median() <= 6.5})
}
