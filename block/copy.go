package block

import (
	"context"
	"fmt"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/extent"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

const copyStep = 1 << 20

func checkCopy(to, from *volume.Volume, locked *os.File) error {
	switch {
	case from.Spec.Encrypted || to.Spec.Encrypted:
		return problem.Invalid.Errorf("encrypted volumes are not copied, since a copy would outlive the key's destruction: copy the files from inside a pod")
	case from.Spec.Backing != to.Spec.Backing:
		return problem.Invalid.Errorf("%s has the backing %s, and so must its copy", from.Name, from.Spec.Backing)
	case locked == nil:
		return problem.Refused.Errorf("%s can be copied only while no pod uses it", from.Name)
	}
	return nil
}

func (image) Copy(ctx context.Context, to, from *volume.Volume, locked *os.File) error {
	if err := checkCopy(to, from, locked); err != nil {
		return err
	}
	info, err := locked.Stat()
	if err != nil {
		return err
	}
	if info.Size() > to.Size {
		return problem.OutOfRange.Errorf("%s holds %d bytes: ask for at least that", from.Name, info.Size())
	}
	dst, err := openImage(to, 0)
	if err != nil {
		return err
	}
	defer dst.Close()
	// An earlier attempt may have copied what the source no longer holds.
	// Punching that out would free it unscrubbed.
	err = eachNonZero(ctx, dst, extent.Data(int(dst.Fd()), 0), to.Size, func(data []byte, offset int64) (int, error) {
		clear(data)
		return dst.WriteAt(data, offset)
	})
	if err == nil {
		err = eachNonZero(ctx, locked, extent.Data(int(locked.Fd()), 0), info.Size(), dst.WriteAt)
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", from.Name, err)
	}
	return dst.Sync()
}

// whole stands in for the extent map that a device has not.
func whole(size int64) iter.Seq2[extent.Range, error] {
	return func(yield func(extent.Range, error) bool) { yield(extent.Range{Length: size}, nil) }
}

// eachNonZero reads ranges of src, below size, and hands write the blocks that
// are not all zeros. Plain reads and writes share no blocks, as copy_file_range may.
func eachNonZero(ctx context.Context, src *os.File, ranges iter.Seq2[extent.Range, error], size int64, write func([]byte, int64) (int, error)) error {
	// A mapping is aligned as direct I/O needs.
	buf, err := unix.Mmap(-1, 0, copyStep, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(buf) }()
	for r, err := range ranges {
		if err != nil {
			return err
		}
		const partial = extent.BlockSize - 1
		end := (min(r.End(), size) + partial) &^ partial
		for at := r.Offset &^ partial; at < end; at += copyStep {
			if err := ctx.Err(); err != nil {
				return err
			}
			data := buf[:min(copyStep, end-at)]
			if _, err := src.ReadAt(data, at); err != nil {
				return err
			}
			for run := range extent.NonZero(data, at) {
				if _, err := write(data[run.Offset-at:run.End()-at], run.Offset); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
