//go:build lab

package lab_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

func export(t *testing.T, o lab.ExportOptions) *lab.Export {
	t.Helper()
	lab.Require(t, bootRig())
	e, err := rig.Server.Export(t.Context(), o)
	lab.Require(t, err)
	t.Cleanup(func() { lab.Require(t, e.Remove(context.Background())) })
	return e
}

func mount(t *testing.T, g *lab.Guest, server string, e *lab.Export, version string) string {
	t.Helper()
	dir := "/mnt/" + rand.Text()
	sh(t, g, `mkdir -p "$3"; mount -t nfs -o "hard,vers=$1" "$2" "$3"`, version, server+":"+e.Path, dir)
	t.Cleanup(func() {
		_, err := g.Run(context.Background(), "umount", "--lazy", "--no-canonicalize", "--internal-only", dir)
		lab.Require(t, err)
	})
	return dir
}

// contenders returns two clients with one file open, which the first has locked.
func contenders(t *testing.T) (a, b *tool) {
	t.Helper()
	e := export(t, lab.ExportOptions{})
	a = startTool(t, rig.Clients[0], "lock", mount(t, rig.Clients[0], lab.NFSHost, e, "4.2")+"/image")
	equal(t, "a locks", a.ask("lock"), "ok")
	b = startTool(t, rig.Clients[1], "lock", mount(t, rig.Clients[1], lab.NFSHost, e, "4.2")+"/image")
	equal(t, "b locks", b.ask("lock"), "EAGAIN")
	return a, b
}

func TestClientsShareAnExportOnEveryVersionAndAddress(t *testing.T) {
	e := export(t, lab.ExportOptions{})
	a, b := rig.Clients[0], rig.Clients[1]
	sh(t, a, `echo hello >"$1/file"`, mount(t, a, lab.NFSHost, e, "4.2"))
	for version, server := range map[string]string{
		"3": lab.NFSHost, "4.0": lab.NFSAddress, "4.1": lab.NFSSecondAddress, "4.2": "[" + lab.NFSAddress6 + "]",
	} {
		equal(t, "file on "+version, sh(t, b, `flock "$1/file" cat "$1/file"`, mount(t, b, server, e, version)), "hello")
	}
}

func TestExportsSquashAndShowTheirRawBytes(t *testing.T) {
	for _, c := range []struct {
		options lab.ExportOptions
		owner   string
	}{
		{lab.ExportOptions{FSType: "ext4"}, "0"},
		{lab.ExportOptions{FSType: "xfs", Squash: lab.RootSquash}, "65534"},
		{lab.ExportOptions{FSType: "btrfs", Squash: lab.AllSquash, Options: []string{"anonuid=7"}}, "7"},
	} {
		t.Run(c.options.FSType, func(t *testing.T) {
			e, canary := export(t, c.options), rand.Text()
			a := rig.Clients[0]
			count := func() int {
				n, err := e.Count(t.Context(), []byte(canary))
				lab.Require(t, err)
				return n
			}
			equal(t, "canaries at first", count(), 0)
			dir := mount(t, a, lab.NFSHost, e, "4.2")
			equal(t, "owner", sh(t, a, `yes "$2" | head -n 1000 >"$1/f"; sync "$1/f"; stat -c %u "$1/f"; rm "$1/f"`, dir, canary), c.owner)
			if n := count(); n < 900 { // some straddle blocks
				t.Fatalf("found %d of 1000 canaries of an unlinked file", n)
			}
		})
	}
}

func TestSwapChangesWhatIsBehindAPath(t *testing.T) {
	full, empty := export(t, lab.ExportOptions{}), export(t, lab.ExportOptions{})
	a := rig.Clients[0]
	sh(t, rig.ServerGuest, `touch "$1/file"`, full.Dir)
	dir := mount(t, a, lab.NFSHost, full, "4.2,noac")
	for _, want := range []string{"", "file"} {
		lab.Require(t, full.Swap(t.Context(), empty))
		equal(t, "listing", sh(t, a, `ls "$1"`, dir), want)
	}
}

func TestLockMovesOnceItsHolderIsCutOffForALease(t *testing.T) {
	a, b := contenders(t)
	lab.Require(t, rig.Clients[0].Cut(t.Context()))
	start := time.Now()
	for b.ask("lock") != "ok" {
		if time.Since(start) > 8*rig.Server.Lease { // less than a default lease
			t.Error("the lock did not move")
			break
		}
		time.Sleep(500 * time.Millisecond)
	}
	t.Log("the lock moved after", time.Since(start))
	lab.Require(t, rig.Clients[0].Restore(t.Context()))
	equal(t, "a writes", a.ask("write"), "EIO")
	equal(t, "b writes", b.ask("write"), "ok")
}

func TestConnectedClientKeepsItsLockWhenTheServerReturns(t *testing.T) {
	a, b := contenders(t)
	lab.Require(t, rig.Server.Restart(t.Context()))
	equal(t, "a writes after a restart", a.ask("write"), "ok")
	equal(t, "b locks after a restart", b.ask("lock"), "EAGAIN")

	rig.ServerGuest.Kill()
	lab.Require(t, rig.ServerGuest.Start(t.Context()))
	lab.Require(t, rig.Server.Recover(t.Context()))
	equal(t, "a writes after a power cut", a.ask("write"), "ok")
	equal(t, "b locks after a power cut", b.ask("lock"), "EAGAIN")
}

func TestCallsWaitWhileTheServerIsAway(t *testing.T) {
	e := export(t, lab.ExportOptions{})
	a, s := rig.Clients[0], rig.Server
	dir := mount(t, a, lab.NFSHost, e, "4.2")
	for _, c := range []struct {
		name        string
		leave, back func(context.Context) error
	}{{"hung", s.Hang, s.Resume}, {"stopped", s.Stop, s.Start}} {
		lab.Require(t, c.leave(t.Context()))
		cmd := a.Command(t.Context(), "mkdir", dir+"/"+c.name)
		lab.Require(t, cmd.Start())
		select {
		case <-cmd.Done():
			t.Errorf("a %s server answered: %v", c.name, cmd.Wait())
		case <-time.After(3 * time.Second):
		}
		lab.Require(t, c.back(t.Context()))
		lab.Require(t, cmd.Wait())
	}
}

func TestNoServerStartsOnTheHost(t *testing.T) {
	// With a context that has ended, nothing could run even without the guard.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	t.Setenv("TMPDIR", t.TempDir())
	if _, err := lab.StartLocalNFS(ctx, lab.NFSOptions{}); err == nil || !strings.Contains(err.Error(), "only in a guest") {
		t.Fatalf("got %v, want a refusal", err)
	}
}
