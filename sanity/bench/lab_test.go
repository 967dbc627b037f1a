//go:build bench

package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/luks"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// bootVariable tells a copy of the test binary to run its tests in a guest.
const bootVariable = "CLEANSLATE_BENCH_GUEST"

func guestOptions() lab.Options {
	return lab.Options{
		Guest: lab.Config{CPUs: 2},
		Tools: []string{"cryptsetup", "fio", "fsfreeze", "tc"},
		Prepare: func(ctx context.Context, _ string) ([]string, error) {
			binary, err := rig.Build(ctx)
			return []string{rig.BinaryVariable + "=" + binary}, err
		},
	}
}

// TestGuest holds the rows that need an NFS server or device-mapper, so that they share one boot.
func TestGuest(t *testing.T) {
	if !lab.InGuest() {
		rerunInGuest(t)
		return
	}
	// As in a container. The guest's own limit would cut a scrub's batches to a sixteenth.
	rig.Check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 19, Max: 1 << 19}))
	server, err := lab.StartLocalNFS(t.Context(), lab.NFSOptions{})
	lab.Require(t, err)
	export, err := server.Export(t.Context(), lab.ExportOptions{Size: 4 * rig.GiB})
	rig.Check(t, err)
	const where = ", on NFS 4.2 in a guest"
	d := nfsDriver(t, export)
	// An emulator translates code at its first use, which no row should pay for.
	timeDirectory(t, d, files{count: 2, filledEvery: 1})
	timeScrub(t, d, imageHolding(t, d, 2*piece, piece), 1, piece)

	t.Run("NFSSmallFiles", func(t *testing.T) { smallFiles(t, d, where, export.Dir, scaled(*nfsFiles), *nfsRepeats, 3) })
	t.Run("NFSRoundTrips", func(t *testing.T) { nfsRoundTrips(t, d, export) })
	t.Run("EraseKey", eraseKey)
	t.Run("Cuts", cuts)
	t.Run("LinearMapping", linearMapping)
	t.Run("NFSSparseImage", func(t *testing.T) { sparseImage(t, d, where, *nfsRepeats) })
}

func rerunInGuest(t *testing.T) {
	lab.Require(t, lab.Check(guestOptions().Tools...))
	self, err := os.Executable()
	rig.Check(t, err)
	_, rows, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	args := []string{"-test.v", "-test.timeout=" + flag.Lookup("test.timeout").Value.String(), "-test.run=^TestGuest$/" + rows}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			args = append(args, fmt.Sprintf("-%s=%s", f.Name, f.Value))
		}
	})
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), bootVariable+"=1", rig.BinaryVariable+"="+rig.Binary(t))
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	rig.Check(t, cmd.Run())
}

// nfsDriver serves an export, which the test sees through a mount of its own.
func nfsDriver(t *testing.T, export *lab.Export) *rig.Driver {
	dir := rig.TempDir(t)
	run(t, "mount", "-t", "nfs", "-o", "vers=4.2", lab.NFSHost+":"+export.Path, dir)
	t.Cleanup(func() { rig.Check(t, syscall.Unmount(dir, 0)) })
	return rig.Start(t, rig.Options{PoolDir: dir, Config: fmt.Sprintf(
		"pools: [{name: pool, overcommit: 1000, nfs: {server: %s, share: %s, mountOptions: [vers=4.2]}}]", lab.NFSHost, export.Path)})
}

func eraseKey(t *testing.T) {
	d, size := localDriver(t), scaledSize(256*rig.MiB)
	timeErase := func(held int64) time.Duration {
		v := d.MustCreate(t, rig.Block.With("encrypted", "true").With("erase", "key"), size)
		d.MustUnpublish(t, v, d.MustPublish(t, v)) // which writes its header
		image := d.Pool().DataPath(t, v.ID)
		var unlink time.Duration
		if held > 0 {
			spread(t, image, luks.HeaderSize, luks.HeaderSize+size, held)
			unlink = timeUnlink(t, fullFile(t, d, held))
		}
		settle(t, image)
		took, c := timeDelete(t, d, v)
		if c.Outcome != certificate.KeyDestroyed {
			t.Fatalf("the certificate says %s", c.Outcome)
		}
		return took - unlink
	}
	var full, empty series
	for range 3 * *repeats { // a fifth of a second is mostly noise
		full.addTime(timeErase(size))
		empty.addTime(timeErase(0))
	}
	printComparison(fmt.Sprintf("`erase: key` on a full %s volume, less the unlink of as much, in a guest", sizeText(size)), full,
		"on an empty one", empty, timeAtMost(1.2))
}
