// Package transfer sends the content of a directory or a block device as a stream,
// builds it anew from that, and compares the two. It knows neither pools nor volumes,
// nor how the stream travels.
//
// A stream is a survey, and then the tree in order of name: each file, after a regular
// one its runs of blocks that are not zeros, and after a directory its entries. One that
// is for a comparison has each run's hash in place of its data.
package transfer

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/linux/replica"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

const (
	format = 1
	// chunkSize is the longest run. No run crosses a multiple of it, so equal content gives equal runs.
	chunkSize = 1 << 20
)

// End is a directory or a block device at one end of a transfer.
type End struct {
	Path string
	Pace sparse.Pace
	// Progress, if set, is called often at the end that reads the stream.
	Progress func(done, total int64)
}

type step int

const (
	stepSurvey step = iota + 1
	stepFile
	stepRun
	stepEnd   // of a file's runs, or of a directory's entries
	stepAlive // a chunk of zeros, which ends at its offset
	stepFault
)

// frame is one message. A run's data follows its frame.
type frame struct {
	Step   step
	Done   int64 // of the survey's bytes
	Survey *survey

	File replica.Model
	// Link is the same for the names of one file, from 1. Again marks all but the earliest.
	Link  int64
	Again bool

	Offset, Length int64
	Hash           []byte

	Kind  problem.Kind
	Fault string
}

// survey is what a receiver has to know before it takes anything.
type survey struct {
	Format int
	Device bool
	Bytes  int64 // a device's size, or what the files occupy
	// SectorSize is a device's. Partition tables and filesystems depend on it.
	SectorSize int
	Samples    []sample
}

// sample is a file that stands for those that ask the same of a filesystem.
type sample struct {
	Path   string
	File   replica.Model
	Linked bool
}

type writer struct {
	out     *bufio.Writer
	encoder *gob.Encoder
	flushed time.Time
}

func newWriter(w io.Writer) *writer {
	out := bufio.NewWriterSize(w, 64<<10)
	return &writer{out: out, encoder: gob.NewEncoder(out)}
}

func (w *writer) write(f frame, data []byte) error {
	if err := w.encoder.Encode(f); err != nil {
		return err
	}
	// Hashes are short, and the other end can only work as far as they have arrived.
	if _, err := w.out.Write(data); err != nil || time.Since(w.flushed) < 10*time.Millisecond {
		return err
	}
	w.flushed = time.Now()
	return w.out.Flush()
}

// close tells the other end of err, and returns it.
func (w *writer) close(err error) error {
	if err != nil {
		f := frame{Step: stepFault, Fault: err.Error()}
		errors.As(err, &f.Kind)
		_ = w.write(f, nil) // the stream itself may be what failed
	}
	return errors.Join(err, w.out.Flush())
}

// Fail sends a stream that only says why there is none.
func Fail(w io.Writer, err error) error { return newWriter(w).close(err) }

type reader struct {
	in       *bufio.Reader
	decoder  *gob.Decoder // it reads no further than a frame, as in can unread
	survey   survey
	progress func(done, total int64)
	// zerosUpTo, if set, hears of zeros as they are passed over, so that the stream never stalls for long.
	zerosUpTo func(offset int64) error
}

func newReader(r io.Reader, progress func(done, total int64)) (*reader, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	s := &reader{in: in, decoder: gob.NewDecoder(in), progress: progress}
	f, err := s.next()
	if err != nil {
		return nil, err
	} else if f.Survey == nil || f.Survey.Format != format {
		return nil, problem.Refused.Errorf("the two drivers are of different releases: finish the upgrade")
	}
	s.survey = *f.Survey
	return s, nil
}

var errBroken = errors.New("the stream from the source broke off")

// Read reads a run's data.
func (s *reader) Read(data []byte) (int, error) {
	n, err := s.in.Read(data)
	if err != nil {
		err = problem.Unavailable.Errorf("%w: %v", errBroken, err)
	}
	return n, err
}

func (s *reader) next() (frame, error) {
	for {
		var f frame
		if err := s.decoder.Decode(&f); err != nil {
			return f, problem.Unavailable.Errorf("%w: %v", errBroken, err)
		}
		if s.progress != nil {
			s.progress(f.Done, s.survey.Bytes)
		}
		switch {
		case f.Step == stepFault && f.Kind != "":
			return f, f.Kind.Errorf("at the source: %s", f.Fault)
		case f.Step == stepFault:
			return f, fmt.Errorf("at the source: %s", f.Fault)
		case f.Offset < 0 || f.Length < 0 || f.Length > chunkSize:
			return f, errGarbled
		case f.Step != stepAlive:
			return f, nil
		case s.zerosUpTo != nil:
			if err := s.zerosUpTo(min(f.Offset, s.survey.Bytes)); err != nil {
				return f, err
			}
		}
	}
}

var errGarbled = errors.New("the stream from the source is garbled")
