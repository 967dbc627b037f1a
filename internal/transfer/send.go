package transfer

import (
	"context"
	"crypto/sha256"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
)

// Send writes the stream for Receive.
func Send(ctx context.Context, w io.Writer, from End) error { return send(ctx, w, from, false) }

// SendHashes writes the stream for Compare.
func SendHashes(ctx context.Context, w io.Writer, from End) error { return send(ctx, w, from, true) }

func send(ctx context.Context, w io.Writer, from End, hashes bool) error {
	out := newWriter(w)
	s := newSender(from, hashes, func(_ *walk.Entry, f frame, data []byte) error { return out.write(f, data) })
	found, err := s.survey(ctx)
	if err == nil {
		err = out.write(frame{Step: stepSurvey, Survey: &found}, nil)
	}
	if err == nil {
		err = s.content(ctx, found)
	}
	return out.close(err)
}

// sender reads an End, and turns it into frames.
type sender struct {
	End
	hashes bool
	// emit is also told the file that a frame is about, unless that is a device.
	emit   func(*walk.Entry, frame, []byte) error
	buffer []byte
	done   int64

	files int64
	links map[[2]uint64]*linked // by device and inode, until all names are seen
}

type linked struct{ number, namesLeft int64 }

func newSender(from End, hashes bool, emit func(*walk.Entry, frame, []byte) error) *sender {
	return &sender{End: from, hashes: hashes, emit: emit, buffer: make([]byte, chunkSize), links: map[[2]uint64]*linked{}}
}

func (s *sender) send(e *walk.Entry, f frame, data []byte) error {
	f.Done = s.done
	return s.emit(e, f, data)
}

// content sends all that follows the survey. Of a device that is the survey's bytes.
func (s *sender) content(ctx context.Context, found survey) error {
	if !found.Device {
		top, err := walk.Top(s.Path)
		if err != nil {
			return err
		}
		defer top.Close()
		return s.file(ctx, top)
	}
	f, err := os.Open(s.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	defer readPastCache(f)()
	for at := int64(0); at < found.Bytes; at += chunkSize {
		if err := s.chunk(ctx, nil, f, at, found.Bytes); err != nil {
			return err
		}
	}
	return s.send(nil, frame{Step: stepEnd}, nil)
}

// readPastCache drops what is cached of a file, so that a comparison sees the storage,
// and returns what drops it again.
func readPastCache(f *os.File) (done func()) {
	drop := func() { _ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) }
	drop()
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
	return drop
}

func (s *sender) file(ctx context.Context, e *walk.Entry) error {
	model, err := describe(e)
	if err != nil {
		return err
	}
	f := frame{Step: stepFile, File: model}
	f.Link, f.Again = s.link(e)
	if err := s.send(e, f, nil); err != nil {
		return err
	}
	switch {
	case e.IsDir():
		err = each(ctx, e, func(child *walk.Entry) error { return s.file(ctx, child) })
	case model.Size > 0 && !f.Again:
		err = s.data(ctx, e, model.Size)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	return s.send(e, frame{Step: stepEnd}, nil)
}

// link numbers a file that has several names by the place of its earliest.
func (s *sender) link(e *walk.Entry) (number int64, again bool) {
	if s.files++; e.IsDir() || e.Stat.Nlink < 2 {
		return 0, false
	}
	key := [2]uint64{unix.Mkdev(e.Stat.Dev_major, e.Stat.Dev_minor), e.Stat.Ino}
	l, again := s.links[key]
	if !again {
		l = &linked{s.files, int64(e.Stat.Nlink)}
		s.links[key] = l
	}
	if l.namesLeft--; l.namesLeft == 0 {
		delete(s.links, key)
	}
	return l.number, again
}

func (s *sender) data(ctx context.Context, e *walk.Entry, size int64) error {
	f, err := e.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	defer readPastCache(f)()
	var at int64
	for r, err := range extent.Data(int(f.Fd()), 0) {
		if err != nil {
			return e.Failed("reading", err)
		}
		for at = max(at, r.Offset/chunkSize*chunkSize); at < min(r.End(), size); at += min(chunkSize, size-at) {
			if err := s.chunk(ctx, e, f, at, size); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sender) chunk(ctx context.Context, e *walk.Entry, f *os.File, at, size int64) error {
	data := s.buffer[:min(chunkSize, size-at)]
	if err := s.Pace.BeforeRead(ctx, len(data)); err != nil {
		return err
	}
	if _, err := f.ReadAt(data, at); err != nil {
		return &os.PathError{Op: "read", Path: f.Name(), Err: err}
	}
	s.done += int64(len(data))
	last := frame{Step: stepAlive, Offset: at + int64(len(data))}
	for r := range extent.NonZero(data, at) {
		run := data[r.Offset-at:][:r.Length]
		last = frame{Step: stepRun, Offset: r.Offset, Length: r.Length}
		if s.hashes {
			sum := sha256.Sum256(run)
			last.Hash, run = sum[:], nil
		}
		if err := s.send(e, last, run); err != nil {
			return err
		}
	}
	if last.Step == stepAlive {
		return s.send(e, last, nil)
	}
	return nil
}
