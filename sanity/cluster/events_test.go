//go:build cluster

package cluster

import (
	"testing"
	"time"
)

func TestLongScrubTellsItsProgressAndItsPVGoesAtOnce(t *testing.T) {
	t.Parallel()
	newTenant(t).deleteSlowly("5M")
}

func (x *tenant) deleteSlowly(size string) {
	t := x.t
	c := claim{name: "big", class: slowClass}
	pv := x.bindWithoutPod(c)
	x.putOnServer(x.dataPath(c), size)

	x.deleteClaims(c)
	x.waitGone(pv)
	gone := time.Now()
	certificate := x.wantScrubbed(pv)[0]
	lag := gone.Sub(certificate.Finished).Round(time.Second)
	t.Logf("the scrub took %s, and the PV went %s later", certificate.Finished.Sub(certificate.Started).Round(time.Second), lag)
	if lag > 15*time.Second {
		t.Error("the PV has waited for the provisioner's back-off")
	}
	for _, reason := range []string{"ScrubStarted", "ScrubAdvanced", "ScrubFinished"} {
		x.waitEvent("default", pv.Name, reason+":")
	}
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
