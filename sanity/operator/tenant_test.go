package operator

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestHoldsStackAndEachIsLiftedByItsName(t *testing.T) {
	s := start(t, rig.Options{})
	v := s.claim("shop", "db")
	s.ok("hold", "db", "--reason", "tax", "--name", "audit", "--reference", "A-1")
	s.ok("hold", "db", "--reason", "case 7")
	want(t, s.Run(t, "hold", "db", "--reason", "x", "--name", "no/slash"), invalid, "cannot name a hold")
	s.wantExplained("db", "held", "tax", "unhold "+v.Name+" --name audit")

	want(t, s.Run(t, "unhold", "db"), 0, "stays on hold, by audit")
	want(t, s.Run(t, "unhold", "db"), 0, "no hold manual, only audit")
	rig.WantCode(t, s.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "tax", "--name audit")
	s.wantIntact(v)
	s.ok("unhold", "db", "--name", "audit")
	if holds := s.MustDelete(t, v).Holds; len(holds) != 2 || holds[0].Reference != "A-1" || !holds[0].Until.After(holds[1].Until) {
		t.Errorf("the certificate has the holds %+v", holds)
	}
}

func TestAWholeNamespaceTakesOnePlanAndOneAnswer(t *testing.T) {
	s := start(t, rig.Options{})
	db, logs, other := s.claim("shop", "db", "gracePeriod", "1h"), s.claim("shop", "logs"), s.claim("bank", "db")
	snapshot := rig.Volume{ID: s.MustSnapshot(t, logs)}
	theirs := site{rig.Start(t, rig.Options{PoolDir: s.PoolDir}), t}.claim("shop", "of-another-cluster")
	all := func(args ...string) rig.Result { return s.Run(t, append(args, "--all", "--namespace", "shop")...) }

	before := fingerprint(t, s.PoolDir)
	want(t, s.Run(t, "delete", "--all", "--yes"), invalid, "--namespace")
	want(t, all("delete", "db", "--yes"), invalid, "not both")
	want(t, s.Run(t, "delete", db.Name, "misspelt", "--now", "--yes"), notFound, "misspelt")
	want(t, all("delete", "--now", "--dry-run"), 0, db.Name, logs.Name, "snapshot")
	if asked := all("hold", "--reason", "case 7"); asked.Code != refused || strings.Count(asked.Stderr, "on hold: 3. Type yes") != 1 {
		t.Errorf("without an answer: %+v", asked)
	}
	if fingerprint(t, s.PoolDir) != before {
		t.Fatal("the pool has changed")
	}

	want(t, all("hold", "--reason", "case 7", "--yes"), 0)
	rig.WantCode(t, s.DeleteSnapshot(rig.Context(t), snapshot.ID), codes.FailedPrecondition, "case 7")
	s.ok("unhold", logs.Name, snapshot.ID, "--yes")
	want(t, all("delete", "--now", "--yes"), refused, "can be run again", "case 7", "scrubbed")
	s.wantScrubbed(logs, snapshot)
	s.wantIntact(db)

	want(t, all("unhold", "--yes"), 0, "Lifted")
	for _, want := range []int{1, 0} { // the names of those that are gone stop no later run
		if got := strings.Count(s.ok("delete", "shop/logs", snapshot.ID, db.Name, "--now", "--yes", "-o", "json"), `"outcome"`); got != want {
			t.Errorf("it printed %d certificates, want %d", got, want)
		}
	}
	s.wantScrubbed(db)
	s.wantIntact(other, theirs)
}

func TestAClassOptsOutOfTheDriversGracePeriodOnlyWithNone(t *testing.T) {
	s := start(t, rig.Options{Args: []string{"--grace-period=1h"}})
	zero := s.claim("shop", "zero", "gracePeriod", "0s")
	rig.WantCode(t, s.Delete(rig.Context(t), zero.ID), codes.FailedPrecondition, "grace period")
	if c := s.MustDelete(t, s.claim("shop", "scratch", "gracePeriod", "none")); c.Grace.CutShort {
		t.Errorf("the certificate says %+v", c.Grace)
	}
}

func TestADamagedCertificateVouchesForNoName(t *testing.T) {
	s := start(t, rig.Options{})
	damaged, gone, kept := s.claim("shop", "old"), s.claim("shop", "logs"), s.claim("shop", "db")
	s.MustDelete(t, damaged)
	s.MustDelete(t, gone)
	rig.Check(t, os.Truncate(s.Pool().CertificatePath(damaged.ID), 10))
	for _, typo := range []string{"shop/bd", "bd", "pvc-00000000-0000-0000-0000-000000000000"} {
		want(t, s.Run(t, "delete", kept.Name, typo, "--yes"), notFound, typo)
	}
	s.wantIntact(kept)
	want(t, s.Run(t, "delete", kept.Name, gone.Name, "shop/logs", "--yes"), 0, "it has its certificate")
}
