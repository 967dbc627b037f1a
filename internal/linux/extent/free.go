package extent

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/fsmap.h.
const (
	ioctlGetFSMap    = 0xC0C0583B
	flagSpecialOwner = 0x10
	flagLast         = 0x20
	ownerFree        = 1
)

type fsmapRecord struct {
	device, flags                   uint32
	physical, owner, offset, length uint64
	_                               [3]uint64
}

type fsmap struct {
	_, _, count, entries uint32
	_                    [6]uint64
	low, high            fsmapRecord
	records              [1024]fsmapRecord
}

// Free lists the free ranges of the disk that holds fd's filesystem, by their addresses.
// The error matches errors.ErrUnsupported unless the filesystem has a map, as ext4 and xfs have.
func Free(fd int) (free []Range, err error) {
	m := &fsmap{high: fsmapRecord{device: math.MaxUint32, flags: math.MaxUint32, physical: math.MaxUint64, owner: math.MaxUint64, offset: math.MaxUint64}}
	for {
		m.count, m.entries = uint32(len(m.records)), 0
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlGetFSMap, uintptr(unsafe.Pointer(m)))
		switch {
		case errno == unix.EINTR:
			continue
		case unsupported(errno):
			return nil, errors.ErrUnsupported
		case errno != 0:
			return nil, fmt.Errorf("read the filesystem's map: %w", errno)
		}
		for _, r := range m.records[:m.entries] {
			if m.low = r; r.flags&flagSpecialOwner != 0 && r.owner == ownerFree {
				free = append(free, Range{Offset: int64(r.physical), Length: int64(r.length)})
			}
		}
		if m.entries == 0 || m.low.flags&flagLast != 0 {
			return free, nil
		}
	}
}

// Outside counts the bytes of ranges that none of others covers. It sorts both.
func Outside(ranges, others []Range) (bytes int64) {
	byOffset := func(a, b Range) int { return cmp.Compare(a.Offset, b.Offset) }
	slices.SortFunc(ranges, byOffset)
	slices.SortFunc(others, byOffset)
	var covered int64 // up to here, by those of others that have been taken
	for _, r := range ranges {
		at := max(r.Offset, covered)
		for ; len(others) > 0 && others[0].Offset < r.End(); others = others[1:] {
			bytes += max(others[0].Offset-at, 0)
			covered = max(covered, others[0].End())
			at = max(at, covered)
		}
		bytes += max(r.End()-at, 0)
	}
	return bytes
}
