package filesystem

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/sysblock"
)

const (
	ext4ResizeFS  = 0x40086610 // EXT4_IOC_RESIZE_FS
	xfsGeometryV1 = 0x80705864 // XFS_IOC_FSGEOMETRY_V1
	xfsGrowData   = 0x4010586e // XFS_IOC_FSGROWFSDATA
)

// Grow makes the filesystem that is mounted at target fill its device, if it
// does not. It asks the kernel through a private, writable mount: resize2fs
// and xfs_growfs pick a mount themselves, and fail on a read-only one.
func (t Type) Grow(device sysblock.Name, target string) error {
	size, err := device.Size()
	if err != nil {
		return err
	}
	number, err := device.Number()
	if err != nil {
		return err
	}
	private, err := mounts.Clone(target)
	if err != nil {
		return err
	}
	defer private.Close()
	root, err := private.OpenWritable()
	if err != nil {
		return err
	}
	defer root.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(root.Fd()), &st); err != nil {
		return err
	}
	if st.Dev != number {
		return problem.NotFound.Errorf("the volume is not mounted at %s", target)
	}
	if err := t.grow(root, device, size); err != nil {
		return fmt.Errorf("grow the %s at %s: %w", t.Name, target, err)
	}
	return nil
}

func growExt4(root *os.File, device sysblock.Name, size int64) error {
	f, err := device.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	// A mounted ext4 keeps its superblock in the device's page cache.
	var super [1024]byte
	if _, err := f.ReadAt(super[:], 1024); err != nil {
		return err
	}
	field := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint32(super[offset:])) }
	blocks, blockSize, perGroup := field(0x4)|field(0x150)<<32, uint64(1024)<<field(0x18), field(0x20)
	want := uint64(size) / blockSize
	// ext4 leaves out a last group that would hold little but its own metadata.
	const leastGroup = 8 << 20
	if want <= blocks || perGroup != 0 && blocks%perGroup == 0 && (want-blocks)*blockSize < leastGroup {
		return nil
	}
	err = ioctl(root, ext4ResizeFS, unsafe.Pointer(&want))
	if errors.Is(err, unix.EPERM) {
		return problem.Refused.Errorf("%w: the driver needs CAP_SYS_RESOURCE, and the filesystem must be free of errors", err)
	}
	return err
}

func growXFS(root *os.File, _ sysblock.Name, size int64) error {
	var geometry struct {
		blockSize    uint32
		_            [6]uint32
		inodePercent uint32
		blocks       uint64
		_            [72]byte
	}
	if err := ioctl(root, xfsGeometryV1, unsafe.Pointer(&geometry)); err != nil {
		return err
	}
	request := struct {
		blocks       uint64
		inodePercent uint32
	}{uint64(size) / uint64(geometry.blockSize), geometry.inodePercent}
	if request.blocks <= geometry.blocks {
		return nil
	}
	return ioctl(root, xfsGrowData, unsafe.Pointer(&request))
}

func ioctl(f *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
