package testenv

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Disk is a filesystem on an image file in the test's temporary directory.
type Disk struct {
	Image string // the raw bytes
	Dir   string // where it is mounted

	t       testing.TB
	options DiskOptions
	mounted bool
}

// DiskOptions configure a Disk.
type DiskOptions struct {
	FSType     string // ext4, xfs (300 MiB or more) or btrfs
	Size       int64
	SectorSize int      // 512 when zero
	Mkfs       []string // extra arguments
	Mount      string   // mount options
}

// NewDisk formats and mounts a disk, which is removed when the test ends.
func NewDisk(t testing.TB, o DiskOptions) *Disk {
	t.Helper()
	NeedLoop(t)
	NeedTools(t, "mkfs."+o.FSType, "losetup", "mount", "umount")
	if o.SectorSize == 0 {
		o.SectorSize = 512
	}
	base := t.TempDir()
	d := &Disk{Image: filepath.Join(base, "disk.img"), Dir: filepath.Join(base, "mnt"), t: t, options: o}
	if err := errors.Join(os.Mkdir(d.Dir, 0o755), os.WriteFile(d.Image, nil, 0o600), os.Truncate(d.Image, o.Size)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Unmount)
	d.mount(true)
	return d
}

// Mount mounts the disk again after Unmount.
func (d *Disk) Mount() {
	d.t.Helper()
	d.mount(false)
}

func (d *Disk) mount(format bool) {
	d.t.Helper()
	device := Run(d.t, "losetup", "--find", "--show", "--sector-size", strconv.Itoa(d.options.SectorSize), d.Image)
	// Detaching a mounted device makes it go with the unmount.
	defer Run(d.t, "losetup", "--detach", device)
	if format {
		Run(d.t, "mkfs."+d.options.FSType, append(append([]string{"-q"}, d.options.Mkfs...), device)...)
	}
	Run(d.t, "mount", "-t", d.options.FSType, "-o", "rw,"+d.options.Mount, device, d.Dir)
	d.mounted = true
}

// Unmount leaves all that was written in Image.
func (d *Disk) Unmount() {
	d.t.Helper()
	if d.mounted {
		Run(d.t, "umount", d.Dir)
		d.mounted = false
	}
}

// Count tells how often needle occurs in the file at path.
func Count(t testing.TB, path string, needle []byte) int {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	buf := make([]byte, 4<<20)
	count, kept := 0, 0
	for {
		n, err := io.ReadFull(f, buf[kept:])
		count += bytes.Count(buf[:kept+n], needle)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return count
		} else if err != nil {
			t.Fatal(err)
		}
		// A needle may straddle two reads.
		kept = copy(buf, buf[len(buf)-len(needle)+1:])
	}
}

// Run runs a program that must succeed and returns what it printed.
func Run(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// Shell runs a script in dir, and returns its output as it is.
func Shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}
