package operator

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestHoldOutlastsEveryKindOfDelete(t *testing.T) {
	s := start(t, rig.Options{})
	v := s.claim("shop", "db")
	s.ok("hold", "shop/db", "--reason", "case 7")
	s.Restart()
	rig.WantCode(t, s.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "case 7", "unhold")
	want(t, s.Run(t, "delete", v.Name, "--now", "--yes"), refused, "case 7")
	want(t, s.Run(t, "abandon", v.Name, "--reason", "no", "--yes"), refused, "case 7")
	s.ok("restore", v.Name)
	s.wantExplained(v.ID, "held", "case 7", "cleanslate unhold "+v.Name)
	s.wantIntact(v)

	s.ok("unhold", v.Name)
	want(t, s.Run(t, "delete", v.Name), refused, "not confirmed")
	s.wantIntact(v)
	s.MustDelete(t, v)
}

func TestGracePeriodOutlastsARestartAndEndsInAScrub(t *testing.T) {
	s := start(t, rig.Options{})
	restored, hurried := s.claim("shop", "restored", "gracePeriod", "1h"), s.claim("shop", "hurried", "gracePeriod", "1h")
	left := s.claim("shop", "left", "gracePeriod", "1s")
	for _, v := range []rig.Volume{restored, hurried, left} {
		rig.WantCode(t, s.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "grace period")
	}
	s.Restart()
	s.wantExplained("restored", "grace", "cleanslate restore "+restored.Name, "cleanslate delete "+restored.Name+" --now")
	want(t, s.Run(t, "manifests"), 0, "Left out "+restored.Name)

	s.ok("restore", "restored")
	s.wantExplained("restored", "ready")
	want(t, s.Run(t, "delete", "hurried", "--yes"), refused, "grace period")
	s.wantIntact(hurried)
	s.ok("delete", "hurried", "--yes", "--now")
	rig.Eventually(t, "the grace period is over", func() bool { return s.listed("left").Findings[0].Code == "delete-due" })
	s.wantIntact(left, restored) // no timer destroys
	s.MustDelete(t, left)
	s.wantScrubbed(hurried, left)
}

func TestOfAHoldAndADeleteThatRaceExactlyOneWins(t *testing.T) {
	s := start(t, rig.Options{})
	for range 5 {
		v := s.claim("shop", "db", "gracePeriod", "1h")
		rig.WantCode(t, s.Delete(rig.Context(t), v.ID), codes.FailedPrecondition)
		var hold rig.Result
		var wg sync.WaitGroup
		wg.Go(func() { hold = s.Run(t, "hold", v.ID, "--reason", "wait") })
		remove := s.Run(t, "delete", v.ID, "--now", "--yes")
		if wg.Wait(); (hold.Code == 0) == (remove.Code == 0) {
			t.Fatalf("the hold ended with %+v, and the delete with %+v", hold, remove)
		} else if hold.Code == 0 {
			s.wantIntact(v)
		} else {
			s.wantScrubbed(v)
		}
	}
}

func TestAbandonedDataStaysAndStaysInSight(t *testing.T) {
	s := start(t, rig.Options{})
	v := s.claim("shop", "db")
	want(t, s.Run(t, "abandon", "db", "--reason", "disk is dying"), refused, "not confirmed")
	want(t, s.Run(t, "abandon", "db", "--reason", "disk is dying", "--yes"), 0, "abandoned")
	if c := s.Pool().MustCertificate(t, v.ID); c.Outcome != "abandoned" || c.Assurance != "none" || c.Reason != "disk is dying" {
		t.Errorf("the certificate is %+v", c)
	}
	s.wantIntact(v)
	s.wantExplained("shop/db", "abandoned", "disk is dying", "cleanslate-volumes/shop_db_")
}

func TestPurgeScrubsOursAndLeavesWhatIsHeldOrNotOurs(t *testing.T) {
	s := start(t, rig.Options{})
	plain, graced, held := s.claim("shop", "plain"), s.claim("shop", "graced", "gracePeriod", "1h"), s.claim("shop", "held")
	snapshot := rig.Volume{ID: s.MustSnapshot(t, plain)}
	s.ok("hold", "held", "--reason", "case 7")
	other := site{rig.Start(t, rig.Options{PoolDir: s.PoolDir}), t}
	theirs := other.claim("bank", "theirs")
	foreign := filepath.Join(s.PoolDir, "foreign")
	rig.Check(t, os.WriteFile(foreign, []byte(secret), 0o600))
	s.wantExplained("theirs", "other-installation", "--installation")
	want(t, s.Run(t, "delete", "theirs", "--yes"), refused, "--installation")

	bundle := filepath.Join(t.TempDir(), "bundle.tar.gz")
	want(t, s.Run(t, "uninstall", "--purge", "-f", bundle), refused, "not confirmed")
	want(t, s.Run(t, "uninstall", "--purge", "--yes", "-f", foreign), invalid, "exists")
	s.wantIntact(plain, graced)
	want(t, s.Run(t, "uninstall", "--purge", "--yes", "-f", bundle), 0, "keep: on hold: case 7", "keep: made by installation", "Purged: 3. Kept: 2.")
	s.wantScrubbed(plain, graced, snapshot)
	s.wantIntact(held, theirs)
	want(t, rig.Run(t, "certificates", "verify", bundle, "--state-dir", s.StateDir), 0, "3 of 3")
	if data, _ := os.ReadFile(foreign); string(data) != secret {
		t.Errorf("a file beside the pool has %q", data)
	}

	// Once its state is gone with its cluster, an installation has to be named.
	again := []string{"uninstall", "--purge", "--yes", "--pool-dir", s.PoolDir, "--state-dir", t.TempDir()}
	want(t, rig.Run(t, append(again, "-f", bundle+"2")...), 0, "Purged: 0.", "Saved 3 certificates")
	want(t, rig.Run(t, append(again, "-f", bundle+"3", "--installation", s.listed("theirs").Installation)...), 0, "Purged: 1. Kept: 1.")
	s.wantScrubbed(theirs)
}

func TestImportRenamesADirectoryIntoAVolume(t *testing.T) {
	s := start(t, rig.Options{})
	old := filepath.Join(s.PoolDir, "legacy", "shop db")
	rig.Check(t, os.MkdirAll(old, 0o750))
	rig.Check(t, os.WriteFile(filepath.Join(old, "data"), []byte(secret), 0o600))
	before, err := os.Stat(old)
	rig.Check(t, err)

	args := []string{"import", old, "--claim", "shop/db", "--size", "1Gi", "--node-id", "node-a"}
	manifest := want(t, s.Run(t, args...), 0, "storage: 1Gi", "namespace: shop", "persistentVolumeReclaimPolicy: Retain", "- node-a")
	v := rig.Volume{ID: s.listed("shop/db").ID}
	if after, err := os.Stat(s.Pool().DataPath(t, v.ID)); err != nil || !os.SameFile(before, after) || after.Mode() != before.Mode() || !strings.Contains(manifest, v.ID) {
		t.Fatalf("the directory is %v, %v, and its PV\n%s", after, err, manifest)
	}
	if again, printed := s.ok(args...), s.ok("manifests", "--node-id", "node-a"); again != manifest || printed != manifest {
		t.Errorf("the PV was\n%s\nand then\n%s\nand\n%s", manifest, again, printed)
	}
	rig.Check(t, os.Mkdir(old, 0o750))
	want(t, s.Run(t, args...), refused, "imported before")
	s.wantIntact(v)
	s.MustDelete(t, v)
}

func TestImportTakesNothingButAPlainDirectoryInThePool(t *testing.T) {
	s := start(t, rig.Options{})
	v, outside := s.claim("shop", "db"), t.TempDir()
	rig.Check(t, os.Mkdir(filepath.Join(outside, "sub"), 0o700))
	rig.Check(t, os.Symlink(outside, filepath.Join(s.PoolDir, "link")))
	rig.Check(t, os.Symlink("cleanslate-volumes", filepath.Join(s.PoolDir, "inner")))
	rig.Check(t, os.WriteFile(filepath.Join(s.PoolDir, "file"), nil, 0o600))
	rig.Check(t, os.MkdirAll(filepath.Join(s.PoolDir, "nested", ".cleanslate"), 0o700))
	before := fingerprint(t, s.PoolDir, outside)
	data := s.Pool().DataPath(t, v.ID)
	for _, path := range []string{".", "", s.PoolDir, "..", outside, "link", "link/sub", "inner/" + filepath.Base(data), "file", ".cleanslate/keys", data, "x/../cleanslate-volumes", "nested"} {
		want(t, s.Run(t, "import", path, "--claim", "shop/x", "--size", "1Gi"), invalid)
	}
	want(t, s.Run(t, "import", "absent", "--claim", "shop/x", "--size", "1Gi"), notFound)
	want(t, s.Run(t, "import", "nested", "--claim", "Shop/x", "--size", "1Gi"), invalid, "lower case")
	want(t, s.Run(t, "import", "nested", "--claim", "shop/x", "--size", "1e999999999"), invalid, "10Gi")
	if fingerprint(t, s.PoolDir, outside) != before {
		t.Error("a refused import has changed something")
	}
}
