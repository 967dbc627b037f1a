//go:build cluster && slow

package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

const movingPage = "docs/moving-volumes.md"

func TestClaimsMoveBetweenEveryKindOfPoolAndFromAnotherDriver(t *testing.T) {
	x := newTenant(t)
	static := x.newStaticPVs(1, "")[0]
	x.kubectl("patch", "pv", static.name, "--patch", `{"spec": {"capacity": {"storage": "32Mi"}}}`)
	local, shared := claim{name: "local", class: localClass, size: "16Mi"}, claim{name: "shared", class: nfsClass, size: "16Mi"}
	raw, foreign := claim{name: "raw", class: localImageClass, size: "8Mi", block: true}, claim{name: "foreign", class: x.namespace, size: "32Mi"}
	writer := x.runPod("writer", x.A, local, shared, raw, foreign)
	filled, old := writer.fill(), x.allBound(local, shared, raw)
	x.operate(exitRefused, saying("pod writer has claim"), "move", "local", "--to-class", nfsClass, "--yes")
	writer.stop()

	x.operate(exitRefused, saying("cannot keep a file like", "data", "was cancelled"), "move", "local", "--to-class", nfsClass, "--yes")
	x.operate(0, saying("encrypted image", "through the API server"), "move", "local", "--to-class", "nfs-encrypted", "--dry-run")
	for _, step := range [][]string{
		{"local", "--to-class", "nfs-encrypted"},
		{"raw", "--to-class", "nfs-encrypted"},
		{"shared", "--to-class", localClass, "--to-node", x.B.Name},
		{"shared", "--to-class", nfsClass},
		{"shared", "--to-class", nfsImageClass},
		{"foreign", "--to-class", "lvm", "--to-node", x.B.Name},
	} {
		x.t.Log(x.operate(0, saying("is now on PV"), append(append([]string{"move"}, step...), "--yes")...))
	}
	x.operate(exitRefused, saying("in the clear"), "move", "raw", "--to-class", nfsImageClass, "--yes")
	x.operate(0, saying("is there already"), "move", "shared", "--to-class", nfsImageClass)
	x.runPod("reader", x.B, local, shared, raw, foreign).wantChecksums(filled)

	x.waitGone(old...)
	for _, c := range x.wantScrubbed(old...) {
		if c.Successor.ID == "" {
			t.Errorf("the certificate of %s names no successor", c.Claim)
		}
	}
	x.operate(0, saying(static.name, "cleanslate did not make this PV", "<b>moved</b>"), "report")
	x.eventually("the reader has gone", func() error {
		if left := x.kubectl("get", "pv,pods,pvc", "--all-namespaces", "--output=name"); strings.Contains(left, "cleanslate-move") {
			return fmt.Errorf("there are\n%s", left)
		}
		return nil
	})
}

// One claim is on its way from the node that dies, and one on its way to it.
func TestAMoveOutlastsAPowerCutOfEitherNode(t *testing.T) {
	x := newBareTenant(t)
	x.install(standardValues, "--set=local.scrub.bytesPerSecond=512Ki")
	leaving, coming := claim{name: "leaving", class: localImageClass, size: "8Mi", block: true}, claim{name: "coming", class: localImageClass, size: "8Mi", block: true}
	onA, onB := x.startPod("on-a", x.A, leaving), x.runPod("on-b", x.B, coming)
	onA.waitRunning()
	left, came, old := onA.fill(), onB.fill(), x.allBound(leaving, coming)
	onA.stop()
	onB.stop()

	moves := [][]string{
		{"move", "leaving", "--to-class", localImageClass, "--to-node", x.B.Name, "--yes"},
		{"move", "coming", "--to-class", localImageClass, "--to-node", x.A.Name, "--yes"},
	}
	failed := make(chan error, len(moves))
	for _, args := range moves {
		go func() {
			out, err := x.Command(x.ctx, x.pluginPath(), append(args, "--namespace", x.namespace)...).CombinedOutput()
			t.Logf("%s", out)
			failed <- err
		}()
	}
	const lent = `find /var/lib/cleanslate/state -path '*/moves/*' -prune -print | wc -l`
	x.eventually("both copies are under way", func() error {
		if n := x.must(x.A.Shell(x.ctx, lent)); n != "2" {
			return fmt.Errorf("%s volumes are open", n)
		}
		return nil
	})
	x.mend(x.A)
	x.check(x.A.Kill(x.ctx))
	for range moves {
		if <-failed == nil {
			t.Error("a move ended well without its node")
		}
	}

	x.check(x.A.Start(x.ctx))
	x.eventually("the pools are reached", func() error { return x.Command(x.ctx, x.pluginPath(), "certificates", "list").Run() })
	for _, args := range moves {
		x.operate(0, saying("is now on PV"), args...)
	}
	onA, onB = x.startPod("now-on-a", x.A, coming), x.runPod("now-on-b", x.B, leaving)
	onA.waitRunning()
	onA.wantChecksums(came)
	onB.wantChecksums(left)
	x.waitGone(old...)
	x.wantScrubbed(old...)
	if volumes := x.operateOK("volumes"); strings.Count(volumes, "pvc-") != len(moves) {
		t.Errorf("the tenant has\n%s", volumes)
	}
}

func TestANodeIsEmptiedAndRetiredAsThePageSays(t *testing.T) {
	const pool, disk, freed = kube.LocalPool + "/old", kube.LocalPool + "/old.img", "freed-by-its-tenant-before-then"
	x := newBareTenant(t)
	x.must(x.A.Shell(x.ctx, `truncate -s 400M "$2"; mkfs.ext4 -qF "$2"; mkdir -p "$1"; mount -o loop "$2" "$1"; rmdir "$1/lost+found"`, pool, disk))
	t.Cleanup(func() {
		x.kubectl("uncordon", x.A.Name)
		x.must(x.A.Shell(x.ctx, `umount "$1"; rm "$2"`, pool, disk))
	})
	x.install(standardValues, "--set=pools[2].name=old,pools[2].directory="+pool+",storageClasses.old.parameters.pool=old,storageClasses.old-encrypted.parameters.pool=old",
		"--set-string=storageClasses.old-encrypted.parameters.encrypted=true")
	db, raw, secret := claim{name: "db", class: "old"}, claim{name: "raw", class: "old", size: "8Mi", block: true}, claim{name: "secret", class: "old-encrypted", size: "16Mi"}
	writer := x.startPod("writer", x.A, raw, secret)
	server := x.startMariaDB(db, x.A).waitMariaDB()
	server.inMariaDB(`mariadb -u root -e "CREATE DATABASE shop; USE shop; CREATE TABLE customers (secret TEXT); INSERT INTO customers SELECT '$1' FROM seq_1_to_1000"
		yes "$2" | head -c 8M >/var/lib/mysql/dump; sync /var/lib/mysql/dump; rm /var/lib/mysql/dump`, x.canary(), freed)
	writer.waitRunning()
	filled, old := writer.fill(), x.allBound(db, raw, secret)
	writer.stop()
	server.stop()
	count := func(canary string) string {
		return x.must(x.A.Shell(x.ctx, `sync; grep -acF "$2" "$1" || :`, disk, canary))
	}
	if count(x.canary()) == "0" || count(freed) == "0" {
		t.Fatal("the disk has no canary to begin with")
	}

	r := x.newReader(movingPage)
	for example, ours := range map[string]string{
		"worker-1": x.A.Name, "worker-2": x.B.Name, "shop/": x.namespace + "/", "retire local": "retire old", "sweep local": "sweep old",
	} {
		r.name(example, ours)
	}
	r.follow("|| true", "move "+x.namespace+"/db --to-class old --to-node NODE", "is not empty yet", "old@"+x.A.Name)
	r.follow("kubectl drain", "is now on PV")
	x.operateOK("move", "raw", "--to-class", localImageClass, "--to-node", x.B.Name, "--yes")
	x.operateOK("move", "secret", "--to-class", "local-encrypted", "--to-node", x.B.Name, "--yes")
	reader := x.startPod("reader", x.B, raw, secret)
	if rows := x.startMariaDB(db, x.B).waitMariaDB().inMariaDB(`mariadb -u root -Ne "SELECT COUNT(*) FROM shop.customers WHERE secret = '$1'"`, x.canary()); rows != "1000" {
		t.Errorf("the database has %s rows", rows)
	}
	reader.waitRunning()
	reader.wantChecksums(filled)
	x.waitGone(old...)
	r.follow("--node-is-drained", "retired empty, with its free space overwritten")
	if live, earlier := count(x.canary()), count(freed); live != "0" || earlier != "0" {
		t.Errorf("the disk has %s lines with the canary of live files, and %s with that of a freed one", live, earlier)
	}
	r.follow("pools sweep", "by the storage's own map")

	x.install(standardValues)
	var report struct{ Gaps, ClosedPools, Retirements, Sweeps, Erased []json.RawMessage }
	x.check(json.Unmarshal([]byte(x.operateOK("report", "-o", "json")), &report))
	if len(report.Gaps) > 0 || len(report.ClosedPools) != 1 || len(report.Retirements) != 1 || len(report.Sweeps) != 2 || len(report.Erased) != 3 {
		t.Errorf("with the pool gone, the report is %s", report)
	}
}
