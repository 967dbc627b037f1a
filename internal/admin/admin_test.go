package admin

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func TestANamespaceWithNoDriverNeverPassesForEmptyPools(t *testing.T) {
	adm := inCluster(t)
	_, _, report := adm.Report(t.Context(), "shop", "")
	_, explain := adm.Explain(t.Context(), "Shop")
	doctor := adm.Doctor(t.Context(), func([]api.Finding) {})
	_, purge := adm.Purge(t.Context(), Plan{})
	for name, err := range map[string]error{"report": report, "explain": explain, "doctor": doctor, "purge": purge} {
		if !errors.Is(err, problem.Unavailable) || !strings.Contains(err.Error(), "--driver-namespace") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestARecycledRecordMeetsItsPVOnlyInItsOwnTenancy(t *testing.T) {
	adm := inCluster(t, "serve")
	earlier, current := readyRecord(t, 1), readyRecord(t, 2)
	for _, r := range []*record.Record{&earlier, &current} {
		r.Kind, r.Name, r.State, r.Foreign.PVUID = record.KindRecycled, "static", record.Scrubbing, "static"
		r.Scrub = record.Scrub{Started: time.Now(), Failure: "it stopped"}
	}
	pv := pvOf(current, client.Released)
	pv.Handle = ""
	volumes := adm.joined([]client.Object{pv}, earlier, current)

	// With the PV attached, an abandon of the earlier one would remove it.
	left := volumes[0]
	if left.Object != nil || len(left.Findings) != 1 || !strings.Contains(left.Findings[0].Fix, "only `kubectl cleanslate abandon "+left.ID) {
		t.Errorf("the earlier tenancy has the PV %+v, and the findings %+v", left.Object, left.Findings)
	}
	check(t, adm.CheckAbandon(t.Context(), left, "its PV was replaced"))

	own := volumes[1]
	if own.Object == nil || !strings.Contains(own.Findings[0].Fix, "the recycler goes on") {
		t.Errorf("the current tenancy has the PV %+v, and the findings %+v", own.Object, own.Findings)
	}
	if err := adm.CheckDelete(t.Context(), own, true); !errors.Is(err, problem.Refused) {
		t.Errorf("a delete of the current tenancy gave %v", err)
	}
}

// Its PV has to go before the scrub, and then nothing would retry.
func TestAnUnclaimedPVWithAGracePeriodIsDeletedOnlyAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		driver       string
		class        int64
		ends         time.Time
		claimed, now bool
		want         error
	}{
		"no grace period":  {},
		"the driver's":     {driver: "--grace-period=1h", want: problem.Refused},
		"the class's":      {class: 3600, want: problem.Refused},
		"one that runs":    {ends: time.Now().Add(time.Hour), want: problem.Refused},
		"one that is over": {driver: "--grace-period=1h", ends: time.Now().Add(-time.Hour)},
		"--now":            {driver: "--grace-period=1h", now: true},
		"a released PV":    {driver: "--grace-period=1h", claimed: true},
	} {
		adm, r := inCluster(t, "serve "+c.driver), readyRecord(t, 1)
		r.Spec.GraceSeconds, r.GraceEnds = c.class, c.ends
		pv := pvOf(r, client.Released)
		if !c.claimed {
			pv.Phase, pv.Claim.UID = client.Available, ""
		}
		if err := adm.CheckDelete(t.Context(), adm.joined([]client.Object{pv}, r)[0], c.now); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRestoreByClaimNeverGuessesAnotherInstallationsVolume(t *testing.T) {
	adm, other, fresh := inCluster(t, "serve"), readyRecord(t, 1), readyRecord(t, 2)
	objects := []client.Object{pvOf(fresh, client.Bound)}
	if meant := toRestore(adm.joined(objects, other, fresh)); len(meant) != 1 || meant[0].Name != other.Name {
		t.Errorf("of our own, it picked %v", meant)
	}
	other.Installation = "theirs"
	if _, err := adm.only(View{}, "shop/db", toRestore(adm.joined(objects, other, fresh))); !errors.Is(err, problem.Invalid) {
		t.Errorf("beside another installation's, it gave %v", err)
	}
}

func TestAGracePeriodShowsOnlyForTheClaimThatBeganIt(t *testing.T) {
	a, r := inCluster(t, "serve"), readyRecord(t, 1)
	r.GraceEnds = time.Now().Add(time.Hour)
	pv := pvOf(r, client.Released)
	if v := a.joined([]client.Object{pv}, r)[0]; len(v.Findings) != 1 || v.Findings[0].Code != "grace" {
		t.Errorf("with its own claim deleted, it has %+v", v.Findings)
	}
	pv.Phase, pv.Claim.UID = client.Bound, "by hand"
	if v := a.joined([]client.Object{pv}, r)[0]; len(v.Findings) > 0 || !v.GraceEnds.IsZero() {
		t.Errorf("bound to another claim, it has %+v", v.Findings)
	}
}
