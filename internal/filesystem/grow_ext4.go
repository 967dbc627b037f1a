package filesystem

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/tool"
)

const (
	ext4ResizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
	ext4Magic    = 0xef53
)

// ext4Wants gives the number of blocks that would fill size, or 0 if there is
// nothing to grow.
func ext4Wants(device sysblock.Name, size int64) (uint64, error) {
	f, err := device.Open(os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	// A mounted ext4 keeps its superblock in the device's page cache.
	var super [1024]byte
	if _, err := f.ReadAt(super[:], 1024); err != nil {
		return 0, err
	}
	field := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint32(super[offset:])) }
	if uint16(field(0x38)) != ext4Magic || field(0x18) > 6 {
		return 0, nil
	}
	blocks, blockSize, perGroup := field(0x4)|field(0x150)<<32, uint64(1024)<<field(0x18), field(0x20)
	want := uint64(size) / blockSize
	// ext4 leaves out a last group that would hold little but its own metadata.
	const leastGroup = 8 << 20
	if want <= blocks || perGroup != 0 && blocks%perGroup == 0 && (want-blocks)*blockSize < leastGroup {
		return 0, nil
	}
	return want, nil
}

func growExt4(root *os.File, device sysblock.Name, size int64) error {
	want, err := ext4Wants(device, size)
	if err != nil || want == 0 {
		return err
	}
	if !mayResizeOnline() {
		return problem.Refused.Errorf("without CAP_SYS_RESOURCE a mounted ext4 cannot grow: stop its pods and it grows at the next mount, or give the driver that capability")
	}
	err = ioctl(root, ext4ResizeFS, unsafe.Pointer(&want))
	if errors.Is(err, unix.EPERM) {
		return problem.Refused.Errorf("%w: the filesystem has errors: run e2fsck on it", err)
	}
	return err
}

// growIdleExt4 is for hosts that deny the online growth, which is journalled
// and so the better one.
func growIdleExt4(ctx context.Context, device sysblock.Name) error {
	if mayResizeOnline() {
		return nil
	}
	size, err := device.Size()
	if err != nil {
		return err
	}
	if want, err := ext4Wants(device, size); err != nil || want == 0 {
		return err
	}
	idle, err := device.Open(os.O_RDONLY | unix.O_EXCL)
	if errors.Is(err, unix.EBUSY) {
		return nil
	} else if err != nil {
		return err
	}
	_ = idle.Close()
	_, err = tool.Command{Name: "e2fsck", Args: []string{"-f", "-p", "-E", "nodiscard", device.Path()}, Outlives: true}.Run(ctx)
	if exit := new(exec.ExitError); err != nil && (!errors.As(err, &exit) || exit.ExitCode() != 1) { // 1: it is now in order
		return err
	}
	_, err = tool.Command{Name: "resize2fs", Args: []string{device.Path()}, Outlives: true}.Run(ctx)
	return err
}

func mayResizeOnline() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err != nil || sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}
