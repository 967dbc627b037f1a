//go:build cluster

package cluster

import (
	"testing"
	"time"
)

func TestLongScrubTellsItsProgress(t *testing.T) {
	t.Parallel()
	newTenant(t).deleteSlowly("5M")
}

// deleteSlowly gives the time from the end of the scrub until the PV went.
func (x *tenant) deleteSlowly(size string) time.Duration {
	c := claim{name: "big", class: slowClass}
	pv := x.bindWithoutPod(c)
	x.putOnServer(x.dataPath(c), size)

	x.deleteClaims(c)
	x.waitGone(pv)
	gone := time.Now()
	certificate := x.wantScrubbed(pv)[0]
	lag := gone.Sub(certificate.Finished).Round(time.Second)
	x.t.Logf("the scrub took %s, and the PV went %s later", certificate.Finished.Sub(certificate.Started).Round(time.Second), lag)
	for _, reason := range []string{"ScrubStarted", "ScrubAdvanced", "ScrubFinished"} {
		x.waitEvent("default", pv.Name, reason+":")
	}
	return lag
}

func TestFailedScrubKeepsThePVAndSaysWhy(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "linked", class: nfsClass}
	pv := x.bindWithoutPod(c)
	outside := "/export1/link-of-" + x.namespace
	x.must(x.NFS.Shell(x.ctx, `echo kept >"$1/data"; chown nobody "$1/data"; ln "$1/data" "$2"`, x.dataPath(c), outside))

	x.deleteClaims(c)
	x.waitEvent("default", pv.Name, "ScrubFailed:", "link")
	if x.pv(pv.Name) == nil || len(x.certificates()) > 0 {
		t.Error("the volume was released")
	}
	if have := x.must(x.NFS.Shell(x.ctx, `cat "$1"; rm "$1"`, outside)); have != "kept" {
		t.Errorf("the file outside the volume has %q", have)
	}
	x.waitGone(pv)
	x.wantScrubbed(pv)
}
