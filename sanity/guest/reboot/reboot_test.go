//go:build lab

// This test stays on the host, so that it can cut the power of its guest.
package reboot

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestPublishAndUnpublishWorkOnTheTargetsThatARebootLeft(t *testing.T) {
	lab.Require(t, lab.Check("mkfs.ext4", "cryptsetup"))
	ctx, dir, binary := t.Context(), rig.TempDir(t), rig.Binary(t)
	g, err := lab.Boot(ctx, lab.Config{Name: "node", Disks: []lab.Disk{{Path: filepath.Join(dir, "disk.img"), Size: rig.GiB}}})
	lab.Require(t, err)
	defer g.Kill()
	sh := func(script string, args ...string) string {
		t.Helper()
		out, err := g.Shell(ctx, script, args...)
		rig.Check(t, err)
		return out
	}
	sh(`mkfs.ext4 -q -E lazy_journal_init=1 /dev/vda`)
	c := serve(t, g, binary, filepath.Join(dir, "before.sock"))

	kinds := []rig.Kind{rig.Directory, rig.Ext4, rig.Block, rig.Block.With("encrypted", "true")}
	volumes, word := make([]rig.Volume, len(kinds)), rand.Text()
	// Kubelet publishes again at the target of a pod that stays, and unpublishes that of one that went.
	stays := func(v rig.Volume) string { return "/mnt/pods/stays-" + v.Name }
	went := func(v rig.Volume) string { return "/mnt/pods/went-" + v.Name }
	for i, k := range kinds {
		v := c.MustCreate(t, k, 0)
		rig.Check(t, c.Publish(ctx, v, stays(v)))
		rig.Check(t, c.PublishReadOnly(ctx, v, went(v)))
		sh(`echo "$1" | dd of="$2" conv=fsync status=none; sync`, word, rig.DataFile(v, stays(v)))
		volumes[i] = v
	}

	g.Kill()
	rig.Check(t, g.Start(ctx))
	c = serve(t, g, binary, filepath.Join(dir, "after.sock"))
	for _, v := range volumes {
		sh(`test -e "$1"; test -e "$2"`, stays(v), went(v))
		c.MustUnpublish(t, v, went(v))
		rig.Check(t, c.Publish(ctx, v, stays(v)))
		if got := sh(`head -c 26 "$1"`, rig.DataFile(v, stays(v))); got != word {
			t.Errorf("%s holds %q, want %q", v.Kind.Name, got, word)
		}
		c.MustUnpublish(t, v, stays(v))
		rig.Check(t, c.DeleteUntilDone(ctx, v.ID))
	}
	if left := sh(`find /mnt/pods /mnt/pool/cleanslate-volumes -mindepth 1; losetup --list`); left != "" {
		t.Errorf("left behind:\n%s", left)
	}
}

func serve(t *testing.T, g *lab.Guest, binary, socket string) *rig.Client {
	t.Helper()
	_, err := g.Shell(t.Context(), `mount -o noinit_itable /dev/vda /mnt; mkdir -p /mnt/pods /mnt/pool`)
	rig.Check(t, err)
	driver := g.Command(context.Background(), binary, "serve", "--endpoint", "unix:///mnt/csi.sock", "--node-id", "node", "--state-dir", "/mnt/state", "--pool-dir", "/mnt/pool")
	log := new(lab.Buffer)
	driver.Env, driver.Stderr = []string{"PATH=" + os.Getenv("PATH")}, log
	rig.Check(t, driver.Start())
	forward, err := g.Forward(socket, "/mnt/csi.sock")
	rig.Check(t, err)
	c, err := rig.Dial(socket)
	rig.Check(t, err)
	t.Cleanup(func() {
		_, _ = c.Close(), forward.Close()
		if t.Failed() {
			t.Log(log)
		}
	})
	rig.Eventually(t, "the driver answers", func() bool {
		_, err := c.Identity.Probe(t.Context(), &csi.ProbeRequest{})
		return err == nil
	})
	return c
}
