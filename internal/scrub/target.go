package scrub

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// disk is the three system calls on which the scrub's guarantee rests.
type disk interface {
	write(fd int, buf []byte, offset int64) (int, error)
	flush(fd int) error
	read(fd int, buf []byte, offset int64) (int, error)
}

type kernel struct{}

func (kernel) write(fd int, buf []byte, at int64) (int, error) { return unix.Pwrite(fd, buf, at) }
func (kernel) flush(fd int) error                              { return unix.Fdatasync(fd) }
func (kernel) read(fd int, buf []byte, at int64) (int, error)  { return unix.Pread(fd, buf, at) }

// target is an open file or device that is being overwritten.
type target struct {
	*run
	fd      int
	name    string
	pattern pattern
	width   int // chunks in flight
	device  bool
	cached  atomic.Bool // I/O goes through the page cache
	proven  bool        // it has read back something that was written to it
}

// goDirect turns on direct I/O where the file has it.
func (t *target) goDirect(st *unix.Statx_t) {
	// ext4 accepts the flag for some files and then ignores it; statx tells.
	ignored := st.Mask&unix.STATX_DIOALIGN != 0 && st.Dio_offset_align == 0 && st.Blocks > 0
	if t.setDirect(true) != nil || ignored {
		t.goCached()
	}
}

func (t *target) goCached() {
	t.cached.Store(true)
	t.note(record.CachedReadBack)
	_ = t.setDirect(false) // if it stays on, the I/O says so
}

func (t *target) setDirect(on bool) error {
	flags, err := unix.FcntlInt(uintptr(t.fd), unix.F_GETFL, 0)
	if err == nil && on != (flags&unix.O_DIRECT != 0) {
		_, err = unix.FcntlInt(uintptr(t.fd), unix.F_SETFL, flags^unix.O_DIRECT)
	}
	return err
}

// transfer is one read or write, through the cache if it is too odd for direct I/O.
func (t *target) transfer(call func(int, []byte, int64) (int, error), buf []byte, offset int64) (n int, err error) {
	once := func() (err error) {
		n, err = call(t.fd, buf, offset)
		return err
	}
	err = walk.RetryEINTR(once)
	if errors.Is(err, unix.EINVAL) {
		t.goCached()
		err = walk.RetryEINTR(once)
	}
	return max(n, 0), err
}

// overwrite writes the pattern over chunks and returns what it wrote, which
// leaves out the blocks of Unknown chunks that read as zeros.
func (t *target) overwrite(ctx context.Context, chunks []extent.Range) ([]extent.Range, error) {
	written := make([][]extent.Range, len(chunks))
	err := t.each(ctx, len(chunks), t.width, func(ctx context.Context, i int) error {
		written[i] = chunks[i : i+1]
		if c := chunks[i]; c.Unknown {
			if err := t.read(ctx, c, func(got []byte) error {
				written[i] = nil
				for r := range extent.NonZero(got, c.Offset) {
					r.Length = min(wholeBlocks(r.End()), c.End()) - r.Offset
					written[i] = append(written[i], r)
				}
				return nil
			}); err != nil {
				return err
			}
		}
		for _, c := range written[i] {
			if err := t.write(ctx, c); err != nil {
				return err
			}
		}
		return nil
	})
	all := slices.Concat(written...)
	if err != nil || t.proven || length(all) == length(chunks) {
		return all, err
	}
	return t.proveReads(ctx, chunks[0], all)
}

// proveReads checks that reads work before any block is skipped as zeros, because some
// servers answer reads with zeros in place of data. It reads back the first range that
// was written. If there is none, it writes one block of first, and returns that.
func (t *target) proveReads(ctx context.Context, first extent.Range, written []extent.Range) ([]extent.Range, error) {
	if len(written) == 0 {
		written = []extent.Range{{Offset: first.Offset, Length: min(first.Length, extent.BlockSize)}}
		if err := t.write(ctx, written[0]); err != nil {
			return nil, err
		}
	}
	err := t.flush()
	if err == nil {
		err = t.readBack(ctx, written[:1])
	}
	t.proven = err == nil
	return written, err
}

func (t *target) write(ctx context.Context, c extent.Range) error {
	if err := t.throttle(ctx, int(c.Length)); err != nil {
		return err
	}
	defer t.room.wrote(c.Length)
	err := t.whenThereIsRoom(ctx, func() error {
		return t.buffers.with(c.Length, func(buf []byte) error {
			t.pattern.fill(buf, c.Offset)
			for done := 0; done < len(buf); {
				n, err := t.transfer(t.disk.write, buf[done:], c.Offset+int64(done))
				if err != nil {
					return err
				} else if n == 0 {
					return io.ErrShortWrite
				}
				done += n
			}
			return nil
		})
	})
	if err != nil {
		return fmt.Errorf("overwrite %q at byte %d: %w", t.name, c.Offset, err)
	}
	return nil
}

// flush is never tried twice: a failed flush may have dropped the data.
func (t *target) flush() error {
	if err := walk.RetryEINTR(func() error { return t.disk.flush(t.fd) }); err != nil {
		return fmt.Errorf("flush %q: %w", t.name, err)
	}
	return nil
}

// read hands fn the chunk's content, which is short at the end of the file.
func (t *target) read(ctx context.Context, c extent.Range, fn func([]byte) error) error {
	if err := t.throttleRead(ctx, int(c.Length)); err != nil {
		return err
	}
	return t.buffers.with(c.Length, func(buf []byte) error {
		done := 0
		for done < len(buf) {
			n, err := t.transfer(t.disk.read, buf[done:], c.Offset+int64(done))
			if err != nil {
				return fmt.Errorf("read %q at byte %d: %w", t.name, c.Offset+int64(done), err)
			}
			done += n
			if n == 0 || (n%512 != 0 && !t.cached.Load() && !t.fs.network) {
				break // the end, where a further direct read would be misaligned
			}
		}
		return fn(buf[:done])
	})
}

// readBack checks that flushed chunks hold the pattern. Blocks of Unknown
// chunks may be zeros instead.
func (t *target) readBack(ctx context.Context, chunks []extent.Range) error {
	if t.cached.Load() {
		_ = unix.Fadvise(t.fd, 0, 0, unix.FADV_DONTNEED) // only advice, hence the caveat
	}
	return t.each(ctx, len(chunks), t.width, func(ctx context.Context, i int) error {
		c := chunks[i]
		return t.read(ctx, c, func(got []byte) error {
			expected := []extent.Range{c}
			if c.Unknown {
				expected = slices.Collect(extent.NonZero(got, c.Offset))
			} else if int64(len(got)) < c.Length {
				return fmt.Errorf("%w: %q ends early, at byte %d", ErrReadBack, t.name, c.Offset+int64(len(got)))
			}
			for _, r := range expected {
				data, fix := got[r.Offset-c.Offset:][:r.Length], "check the storage, and that nothing else writes there"
				if t.fs.network && len(bytes.TrimLeft(data, "\x00")) == 0 {
					fix = "the server sent zeros, as NFS-Ganesha 4.3 does over NFS 4.2: mount it with nfsvers=4.1, or " + fix
				}
				if at := t.pattern.differs(data, r.Offset); at >= 0 {
					return fmt.Errorf("%w: %q at byte %d: %s", ErrReadBack, t.name, r.Offset+int64(at), fix)
				}
			}
			return nil
		})
	})
}
