package scrub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

const (
	fillStep = 1 << 30
	// fillerSize is within what any filesystem allows a file.
	fillerSize = 1 << 40
)

// filler takes a filesystem's free space with files that have no name, so that the
// room comes back however the process ends.
type filler struct {
	*run
	block int64
	files []*target
	size  int64          // of the last file, as far as it is verified
	swept []extent.Range // by address
}

// FreeSpace overwrites the free space of the filesystem that holds dir, and reads it back.
// The filesystem is full for the last of it. idle names files that only keep room, and
// so may lie on older data; they are overwritten too. It keeps no checkpoints.
func FreeSpace(ctx context.Context, dir *os.File, idle []string, o Options) (reach certificate.Sweep, done record.Checkpoint, err error) {
	o.From, o.Save, o.MakeRoom = record.Checkpoint{}, nil, nil
	done, err = start(dir, o, func(r *run) (err error) {
		r.noteFilesystem()
		r.fs.inPlace = true // a full filesystem is the aim, and no reason to wait
		f := &filler{run: r}
		defer f.release()
		for _, path := range idle {
			if err := f.overwriteIdle(ctx, path); err != nil {
				return err
			}
		}
		r.cp = record.Checkpoint{}
		reach, err = f.sweep(ctx)
		return err
	})
	return reach, done, err
}

func (f *filler) sweep(ctx context.Context) (reach certificate.Sweep, err error) {
	if reach.FreeBytes, err = f.settle(); err != nil {
		return reach, err
	}
	free, err := extent.Free(f.fd)
	if reach.Mapped = err == nil; reach.Mapped {
		reach.FreeBytes = max(reach.FreeBytes, length(free))
	} else if !errors.Is(err, errors.ErrUnsupported) {
		return reach, err
	}
	f.cp.Total = reach.FreeBytes
	if err := f.fill(ctx); err != nil {
		return reach, err
	}
	if err := f.fillReserve(ctx); err != nil {
		return reach, err
	}
	if !reach.Mapped {
		reach.MissedBytes = max(reach.FreeBytes-f.cp.Bytes, 0)
		return reach, nil
	}
	for trades, before := 0, reach.FreeBytes; ; trades, before = trades+1, reach.MissedBytes {
		if reach.MissedBytes, err = f.missed(free); err != nil || reach.MissedBytes == 0 || reach.MissedBytes >= before || trades == maxTrades {
			return reach, err
		}
		if err := f.trade(ctx, reach.MissedBytes); err != nil {
			return reach, err
		}
	}
}

// missed counts what was free at the start or is now, and was not overwritten. That
// includes what the map does not show: the blocks that ext4 sets aside for small files.
func (f *filler) missed(atStart []extent.Range) (int64, error) {
	counted, err := f.settle()
	now, mapErr := extent.Free(f.fd)
	return extent.Outside(now, f.swept) + extent.Outside(atStart, slices.Concat(f.swept, now)) + max(counted-length(now), 0), errors.Join(err, mapErr)
}

// settle has the filesystem finish freeing blocks, and returns how much is free, root's share included.
func (f *filler) settle() (int64, error) {
	var st unix.Statfs_t
	if err := errors.Join(unix.Syncfs(f.fd), unix.Fstatfs(f.fd, &st)); err != nil {
		return 0, fmt.Errorf("measure free space: %w", err)
	}
	f.block = min(st.Frsize, chunkSize)
	return int64(st.Bfree) * st.Frsize, nil
}

// fill goes on in ever smaller steps, until not one more block can be had.
func (f *filler) fill(ctx context.Context) error {
	for step := int64(fillStep); step >= f.block; {
		if err := f.extend(ctx, step); durable.Full(err) {
			step /= 2
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (f *filler) extend(ctx context.Context, step int64) error {
	if len(f.files) == 0 || f.size >= fillerSize {
		fd, err := unix.Openat(f.fd, ".", unix.O_TMPFILE|unix.O_RDWR|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return fmt.Errorf("make a file with no name: %w", err)
		}
		f.files, f.size = append(f.files, f.dense(fd, "the free space")), 0
	}
	if err := f.allocate(f.size, step); err != nil {
		return fmt.Errorf("allocate free space: %w", err)
	}
	return f.overwriteUpTo(ctx, f.size+step)
}

func (f *filler) last() *target { return f.files[len(f.files)-1] }

// allocate leaves in the file what a failed attempt has got, for the smaller steps.
func (f *filler) allocate(offset, length int64) error {
	if err := walk.RetryEINTR(func() error { return unix.Fallocate(f.last().fd, 0, offset, length) }); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// punch gives swept blocks back.
func (f *filler) punch(offset, length int64) error {
	return unix.Fallocate(f.last().fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

func (f *filler) overwriteUpTo(ctx context.Context, end int64) error {
	t, from := f.last(), f.size
	f.cp.Cursor.Offset = from
	err := t.sweep(ctx, end)
	f.size = f.cp.Cursor.Offset
	for r, mapErr := range extent.Allocated(t.fd, from) {
		if mapErr != nil || r.Offset >= f.size {
			return errors.Join(err, mapErr)
		}
		f.swept = append(f.swept, extent.Range{Offset: r.Offset + r.Shift, Length: min(r.End(), f.size) - r.Offset})
	}
	return err
}

// dense is a target that is written from end to end, as a device is.
func (f *filler) dense(fd int, name string) *target {
	t := &target{run: f.run, fd: fd, name: name, width: chunkWidth, device: true, pattern: keyed(newStream())}
	t.goDirect(&unix.Statx_t{})
	return t
}

func (f *filler) overwriteIdle(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	f.cp = record.Checkpoint{}
	return f.dense(int(file.Fd()), path).sweep(ctx, info.Size())
}

// release truncates the files, since a close may free their blocks only later.
func (f *filler) release() {
	for _, t := range f.files {
		_ = unix.Ftruncate(t.fd, 0)
		unix.Close(t.fd)
	}
	_ = unix.Syncfs(f.fd)
}
