// Package sparse copies the blocks that are not all zeros, and shares none with
// the source. It knows neither pools nor volumes.
//
// A filesystem that loses power can forget blocks that it has already written
// data to, and no scrub would find those. So a file's blocks are allocated, and
// that is made durable, before any data goes into them.
package sparse

import (
	"context"
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
)

const (
	readSize  = 1 << 20
	batchSize = 16 << 20 // of data for each sync
)

// Destination is a file or a device that reads as zeros, and has its full size.
type Destination struct {
	*os.File
	// As runs each call that changes the file, because NFS 4.2 allocates as the calling
	// thread, not as whoever opened the file.
	As func(func() error) error
	// Convert, if set, changes each run of blocks before it is written.
	Convert func(data []byte, offset int64) error
}

// Pace waits until that many bytes may be read or written. The zero value never waits.
type Pace struct {
	Reads, Writes func(ctx context.Context, bytes int) error
}

// BeforeRead waits for the budget of reads.
func (p Pace) BeforeRead(ctx context.Context, bytes int) error { return wait(ctx, p.Reads, bytes) }

// BeforeWrite waits for the budget of writes.
func (p Pace) BeforeWrite(ctx context.Context, bytes int) error { return wait(ctx, p.Writes, bytes) }

func wait(ctx context.Context, budget func(context.Context, int) error, bytes int) error {
	if budget == nil {
		return ctx.Err()
	}
	return budget(ctx, bytes)
}

// Copier buffers data, so that one sync serves many blocks and many files. A
// destination is complete, though not synced, after the next Flush, and must stay open
// until then.
type Copier struct {
	pace    Pace
	buffer  []byte
	used    int
	waiting []portion // their data lies in buffer, in this order
}

// portion is what a batch holds for one destination.
type portion struct {
	to     Destination
	device bool
	runs   []extent.Range
}

// NewCopier returns a Copier, which the caller must close.
func NewCopier(pace Pace) (*Copier, error) {
	// Memory from mmap is aligned for direct I/O, and is allocated only as it fills.
	buffer, err := unix.Mmap(-1, 0, batchSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &Copier{pace: pace, buffer: buffer}, nil
}

// Close drops what was not flushed.
func (c *Copier) Close() { _ = unix.Munmap(c.buffer) }

// File copies the first size bytes of a file, or as many as it still has. The
// error for a size within a block of 8 EiB matches unix.EFBIG.
func (c *Copier) File(ctx context.Context, to Destination, from *os.File, size int64) error {
	return c.Like(ctx, to, from, from, size)
}

// Like is File for a source that shows no holes, and has data only where layout has.
// With no layout, it reads all of the source.
func (c *Copier) Like(ctx context.Context, to Destination, from, layout *os.File, size int64) error {
	const partial = extent.BlockSize - 1
	// The kernel's own sums overflow in the last block that an offset can name, and it may hide data there.
	if size > math.MaxInt64-partial {
		return &os.PathError{Op: "copy", Path: from.Name(), Err: unix.EFBIG}
	}
	if layout == nil {
		return c.read(ctx, portion{to: to}, from, 0, size)
	}
	var done int64
	for r, err := range extent.Data(int(layout.Fd()), 0) {
		if err != nil {
			return err
		}
		// Whole blocks, for direct I/O.
		start, end := max(r.Offset&^partial, done), min((min(r.End(), size)+partial)&^partial, size)
		if err := c.read(ctx, portion{to: to}, from, start, end); err != nil {
			return err
		}
		done = end
	}
	return nil
}

// Device copies the first size bytes of a block device.
func (c *Copier) Device(ctx context.Context, to Destination, from *os.File, size int64) error {
	return c.read(ctx, portion{to: to, device: true}, from, 0, size)
}

// Stream copies the next bytes of a stream, none of which is a block of zeros, to a range of a file.
func (c *Copier) Stream(ctx context.Context, to Destination, from io.Reader, r extent.Range) error {
	if r.Length > int64(len(c.buffer)-c.used) {
		if err := c.Flush(ctx); err != nil {
			return err
		}
	}
	n, err := io.ReadFull(from, c.buffer[c.used:][:r.Length])
	if err == nil {
		c.used += n
		c.note(portion{to: to}, r)
	}
	return err
}

func (c *Copier) read(ctx context.Context, into portion, from *os.File, start, end int64) error {
	for at := start; at < end; at += min(readSize, end-at) {
		length := int(min(readSize, end-at))
		if err := c.pace.BeforeRead(ctx, length); err != nil {
			return err
		}
		if c.used+length > len(c.buffer) {
			if err := c.Flush(ctx); err != nil {
				return err
			}
		}
		data := c.buffer[c.used:][:length]
		n, err := from.ReadAt(data, at)
		// A file in use may have shrunk.
		if err != nil && (into.device || !errors.Is(err, io.EOF)) {
			return err
		}
		for run := range extent.NonZero(data[:n], at) {
			kept := c.buffer[c.used:][:run.Length]
			c.used += copy(kept, data[run.Offset-at:run.End()-at])
			if into.to.Convert != nil {
				if err := into.to.Convert(kept, run.Offset); err != nil {
					return err
				}
			}
			c.note(into, run)
		}
	}
	return nil
}

func (c *Copier) note(into portion, run extent.Range) {
	if n := len(c.waiting); n == 0 || c.waiting[n-1].to.File != into.to.File {
		c.waiting = append(c.waiting, into)
	}
	p := &c.waiting[len(c.waiting)-1]
	if n := len(p.runs); n > 0 && p.runs[n-1].End() == run.Offset {
		p.runs[n-1].Length += run.Length
	} else {
		p.runs = append(p.runs, run)
	}
}

// Flush writes the buffered data. All destinations must be on one filesystem.
func (c *Copier) Flush(ctx context.Context) error {
	if err := c.allocate(ctx); err != nil {
		return err
	}
	data := c.buffer
	for _, p := range c.waiting {
		err := p.each(ctx, func(run extent.Range) error {
			for at := run.Offset; at < run.End(); at += min(readSize, run.End()-at) {
				piece := data[:min(readSize, run.End()-at)]
				if err := c.pace.BeforeWrite(ctx, len(piece)); err != nil {
					return err
				}
				if _, err := p.to.WriteAt(piece, at); err != nil {
					return err
				}
				data = data[len(piece):]
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.used, c.waiting = 0, nil
	return nil
}

// allocate durably allocates the batch's blocks, where the filesystem supports that.
func (c *Copier) allocate(ctx context.Context) error {
	var allocated []*os.File
	for _, p := range c.waiting {
		if p.device {
			continue
		}
		err := p.each(ctx, func(run extent.Range) error { return fallocate(p.to.File, run) })
		if err == nil {
			allocated = append(allocated, p.to.File)
		} else if !errors.Is(err, errors.ErrUnsupported) { // as on NFS before 4.2
			return err
		}
	}
	switch len(allocated) {
	case 0:
		return nil
	case 1: // a large file need not wait for what other tenants have written
		return allocated[0].Sync()
	}
	return os.NewSyscallError("syncfs", unix.Syncfs(int(allocated[0].Fd())))
}

func (p portion) each(ctx context.Context, fn func(extent.Range) error) error {
	return p.to.As(func() error {
		for _, run := range p.runs {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := fn(run); err != nil {
				return err
			}
		}
		return nil
	})
}

func fallocate(f *os.File, r extent.Range) error {
	for {
		err := unix.Fallocate(int(f.Fd()), 0, r.Offset, r.Length)
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &os.PathError{Op: "allocate", Path: f.Name(), Err: err}
		}
	}
}
