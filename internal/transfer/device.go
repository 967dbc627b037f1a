package transfer

import (
	"context"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
)

// writeBehind is how much is written before the kernel is told to begin storing it.
const writeBehind = 8 << 20

type deviceWriter struct {
	End
	file    *os.File
	buffer  []byte
	at      int64 // all before this is right
	started int64 // all before this is on its way to the storage
}

func receiveDevice(ctx context.Context, in *reader, to End) error {
	f, err := os.OpenFile(to.Path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	d := &deviceWriter{End: to, file: f, buffer: make([]byte, chunkSize)}
	in.zerosUpTo = func(offset int64) error { return d.zeroUpTo(ctx, offset) }
	err = in.eachRun(func(run extent.Range) error {
		if run.Offset < d.at || run.End() > in.survey.Bytes {
			return errGarbled
		}
		if err := d.zeroUpTo(ctx, run.Offset); err != nil {
			return err
		}
		data := d.buffer[:run.Length]
		if _, err := io.ReadFull(in, data); err != nil {
			return err
		}
		d.at = run.End()
		return d.write(ctx, data, run.Offset)
	})
	if err == nil {
		err = d.zeroUpTo(ctx, in.survey.Bytes)
	}
	if err != nil {
		return err
	}
	return f.Sync()
}

// zeroUpTo writes only where the device does not read as zeros already, so that an image
// keeps its holes. An encrypted device reads as noise, and an earlier attempt leaves data.
func (d *deviceWriter) zeroUpTo(ctx context.Context, end int64) error {
	for ; d.at < end; d.at += min(chunkSize, end-d.at) {
		data := d.buffer[:min(chunkSize, end-d.at)]
		if err := d.Pace.BeforeRead(ctx, len(data)); err != nil {
			return err
		}
		if _, err := d.file.ReadAt(data, d.at); err != nil {
			return err
		}
		for r := range extent.NonZero(data, d.at) {
			zeros := data[r.Offset-d.at:][:r.Length]
			clear(zeros)
			if err := d.write(ctx, zeros, r.Offset); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *deviceWriter) write(ctx context.Context, data []byte, at int64) error {
	if err := d.Pace.BeforeWrite(ctx, len(data)); err != nil {
		return err
	}
	if _, err := d.file.WriteAt(data, at); err != nil || at-d.started < writeBehind {
		return err
	}
	from := d.started
	d.started = at
	return os.NewSyscallError("sync_file_range", unix.SyncFileRange(int(d.file.Fd()), from, at-from, unix.SYNC_FILE_RANGE_WRITE))
}
