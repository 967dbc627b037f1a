//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// localDriver overcommits, so that a sparse 1 TiB image fits on any disk.
func localDriver(t *testing.T) *rig.Driver {
	return rig.Start(t, rig.Options{Settings: "overcommit: 1000"})
}

func timed(fn func()) time.Duration {
	began := time.Now()
	fn()
	return time.Since(began)
}

// timeDelete times one whole DeleteVolume.
func timeDelete(t *testing.T, d *rig.Driver, v rig.Volume) (time.Duration, certificate.Certificate) {
	t.Helper()
	took := timed(func() { rig.Check(t, d.Delete(t.Context(), v.ID)) })
	return took, d.Pool().MustCertificate(t, v.ID)
}

// timeScrub is timeDelete for a volume with known content, all of which the
// certificate must cover.
func timeScrub(t *testing.T, d *rig.Driver, v rig.Volume, files int, size int64) time.Duration {
	t.Helper()
	took, c := timeDelete(t, d, v)
	if c.Outcome != certificate.Scrubbed || c.FilesVerified != int64(files) || c.BytesVerified < size {
		t.Fatalf("the volume held %d bytes in %d files, and its certificate says %s: %d bytes in %d files",
			size, files, c.Outcome, c.BytesVerified, c.FilesVerified)
	}
	return took
}

func run(t *testing.T, name string, args ...string) []byte {
	t.Helper()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &complaint)
	}
	return out
}

func timeCommand(t *testing.T, name string, args ...string) time.Duration {
	t.Helper()
	return timed(func() { run(t, name, args...) })
}

// settle writes out what a set-up left in the cache, so that nobody is timed for it.
func settle(t *testing.T, path string) {
	t.Helper()
	f, err := os.Open(path)
	rig.Check(t, err)
	defer f.Close()
	rig.Check(t, unix.Syncfs(int(f.Fd())))
}

// memory reads a field of the driver's /proc/PID/status, in MiB.
func memory(t *testing.T, d *rig.Driver, field string) float64 {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
	rig.Check(t, err)
	mib := statusField(status, field)
	if mib == 0 {
		t.Fatalf("the driver's status has no %s", field)
	}
	return mib
}

func statusField(status []byte, field string) (mib float64) {
	_, rest, _ := strings.Cut(string(status), field+":")
	_, _ = fmt.Sscan(rest, &mib) // a process that is ending has none
	return mib / 1024
}

// installed is a copy of the program. Most of what is resident is pages of the
// binary, and the kernel maps more of one that the linker has just written.
func installed(t *testing.T) string {
	path := filepath.Join(rig.TempDir(t), "cleanslate")
	run(t, "install", rig.Binary(t), path)
	return path
}

// timeUnlink times the unlink of a file, which nothing may have open.
func timeUnlink(t *testing.T, path string) time.Duration {
	return timed(func() { rig.Check(t, os.Remove(path)) })
}
