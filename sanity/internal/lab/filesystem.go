package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// filesystem lies in a stretch of an NFS server's disk.
type filesystem struct {
	fstype       string
	offset, size int64
}

// onLoop runs a script with f as the device $loop, which lasts while mounted.
func (s *NFSServer) onLoop(ctx context.Context, f filesystem, script string, args ...string) error {
	_, err := shell(ctx, s.guest, `
		loop=$(losetup --find --show --direct-io=on --sector-size 512 --offset "$2" --sizelimit "$3" "$1"); shift 3
		trap 'losetup --detach "$loop"' EXIT
		`+script, append([]string{s.device, strconv.FormatInt(f.offset, 10), strconv.FormatInt(f.size, 10)}, args...)...)
	return err
}

func (s *NFSServer) format(ctx context.Context, f filesystem) error {
	script := `"$@" "$loop"`
	var quickly []string // the disk is blank
	switch f.fstype {
	case "ext4":
		quickly = []string{"-b", "4096", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"}
	case "xfs":
		quickly = []string{"-K"}
	case "btrfs":
		quickly = []string{"-K"}
		// It compares backing files but not offsets, and so takes a mounted
		// neighbour for its own device. A second loop has another backing file.
		script = `
			upper=$(losetup --find --show "$loop")
			trap 'losetup --detach "$upper" "$loop"' EXIT
			"$@" "$upper"`
	default:
		return fmt.Errorf("filesystem %q: choose ext4, xfs or btrfs", f.fstype)
	}
	if err := Check("mkfs." + f.fstype); err != nil {
		return err
	}
	disk, err := os.Stat(s.image)
	if err != nil {
		return err
	}
	if end := f.offset + f.size; end > disk.Size() {
		return fmt.Errorf("the NFS server's disk has %d bytes and needs %d: give it a larger one", disk.Size(), end)
	}
	return s.onLoop(ctx, f, script, append([]string{"mkfs." + f.fstype, "-q"}, quickly...)...)
}

func (s *NFSServer) mount(ctx context.Context, f filesystem, dir string) error {
	options := "nodiscard" // a discard would remove canaries that nobody overwrote
	if f.fstype == "ext4" {
		options += ",noinit_itable"
	}
	// Private, so that what is mounted here is not repeated elsewhere.
	return s.onLoop(ctx, f, `mkdir -p "$3"; mount --make-private -t "$1" -o "$2" "$loop" "$3"`, f.fstype, options, dir)
}

// count searches f in the disk's image, skipping holes.
func (f filesystem) count(image string, needle []byte) (int, error) {
	const step = 1 << 20
	if len(needle) == 0 || needle[0] == 0 {
		return 0, errors.New("a needle must start with a byte other than zero, as holes are not searched")
	}
	disk, err := os.Open(image)
	if err != nil {
		return 0, err
	}
	defer disk.Close()
	// A window holds every needle that starts within its first step.
	window := make([]byte, step+len(needle)-1)
	count, end := 0, f.offset+f.size
	for at := f.offset; ; at += step {
		at, err = disk.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && at >= end {
			return count, nil
		} else if err != nil {
			return 0, err
		}
		n, err := disk.ReadAt(window[:min(int64(len(window)), end-at)], at)
		if err != nil {
			return 0, err
		}
		count += bytes.Count(window[:n], needle)
	}
}
