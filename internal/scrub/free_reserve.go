package scrub

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// This file is how a sweep reaches the free space that a filesystem keeps even from root.

// A trade gives blocks back in at most tradeHoles pieces.
const maxTrades, tradeHoles = 6, 4096

// fillReserve takes ext4's reserved clusters, if it may. It lowers them only for the moment
// of the allocation, because after a kill they would stay so until the next mount.
func (f *filler) fillReserve(ctx context.Context) error {
	var st unix.Stat_t
	if !f.fs.ext4 || f.size < 2*chunkSize || unix.Fstat(f.fd, &st) != nil {
		return nil
	}
	device, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(st.Dev), unix.Minor(st.Dev)))
	setting := filepath.Join("/sys/fs/ext4", filepath.Base(device), "reserved_clusters")
	before, err := os.ReadFile(setting)
	if err != nil || os.WriteFile(setting, []byte("0"), 0) != nil {
		return nil // the certificate counts what stays missed
	}
	end := f.size
	for step := int64(fillStep); step >= f.block; {
		if f.allocate(end, step) == nil {
			end += step
		} else {
			step /= 2
		}
	}
	if err := os.WriteFile(setting, before, 0); err != nil {
		return fmt.Errorf("put back %s: %w", setting, err)
	}
	// The writes may need room, in the file's map.
	if err := f.punch(f.size-chunkSize, chunkSize); err != nil && !durable.Full(err) {
		return fmt.Errorf("give back free space: %w", err)
	}
	if _, err := f.settle(); err != nil {
		return err
	}
	if err := f.overwriteUpTo(ctx, end); !durable.Full(err) {
		return err
	}
	return nil
}

// trade reaches what a filesystem holds back for itself. That is a number of blocks, and
// any will do for it. So we give back swept ones in small pieces and ask for a large
// piece, which the allocator prefers to take from the rest.
func (f *filler) trade(ctx context.Context, missed int64) error {
	if len(f.files) == 0 {
		return nil
	}
	// The holes themselves need room, in the file's map.
	f.size -= min(f.size/2, chunkSize) / f.block * f.block
	if err := unix.Ftruncate(f.last().fd, f.size); err != nil {
		return fmt.Errorf("give back free space: %w", err)
	}
	blocks := min(missed, f.size/2) / f.block
	holes := min(blocks, tradeHoles)
	for i := range holes {
		at, size := f.size/f.block/holes*i*f.block, (blocks+holes-1)/holes*f.block
		if f.punch(at, size) != nil {
			break // the certificate counts what stays missed
		}
	}
	if _, err := f.settle(); err != nil {
		return err
	}
	return f.fill(ctx)
}
