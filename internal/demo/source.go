package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// source is the files that the volumes are filled with. They are only read.
type source struct {
	dir, origin string
	entries     []sourceEntry // parents before children

	count, unreadable int
	bytes             int64
}

type sourceEntry struct {
	path string // below dir
	kind fs.FileMode
	size int64
}

// newSource lists from, or sample files. It leaves out scratch, the demo's own directory.
func newSource(ctx context.Context, from, scratch string) (*source, error) {
	s := &source{origin: from}
	if from == "" {
		from, s.origin = filepath.Join(scratch, "sample"), "a sample that the demo made (--from DIR copies your own)"
		if err := writeSample(from); err != nil {
			return nil, err
		}
	}
	var err error
	if s.dir, err = filepath.EvalSymlinks(from); err == nil {
		_, err = os.ReadDir(s.dir)
	}
	if err != nil {
		return nil, problem.Invalid.Errorf("--from must name a directory that can be read: %w", err)
	}
	own, err := os.Stat(scratch)
	if err != nil {
		return nil, err
	}
	return s, filepath.WalkDir(s.dir, func(path string, e fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = e.Info()
		}
		if err == nil && e.Type().IsRegular() {
			err = unix.Access(path, unix.R_OK)
		}
		switch {
		case err != nil:
			s.unreadable++
		case os.SameFile(info, own):
			return fs.SkipDir
		case path != s.dir && e.Type()&^(fs.ModeDir|fs.ModeSymlink) == 0:
			rel, _ := filepath.Rel(s.dir, path)
			s.entries = append(s.entries, sourceEntry{rel, e.Type(), info.Size()})
			if e.Type().IsRegular() {
				s.count, s.bytes = s.count+1, s.bytes+info.Size()
			}
		}
		return ctx.Err()
	})
}

func writeSample(dir string) error {
	err := os.MkdirAll(filepath.Join(dir, "invoices"), 0o700)
	for i := 0; i < 300 && err == nil; i++ {
		text := strings.Repeat(fmt.Sprintf("invoice %d: confidential\n", i), 20+i)
		err = os.WriteFile(filepath.Join(dir, "invoices", fmt.Sprintf("%04d.txt", i)), []byte(text), 0o600)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "customers.db"), []byte(strings.Repeat("a customer's row", 2<<20)), 0o600)
}

// room is a volume size with space and inodes to spare.
func (s *source) room() int64 { return s.bytes + s.bytes/4 + int64(len(s.entries))*(20<<10) + 64<<20 }

// copyTo copies the tree into a directory.
func (s *source) copyTo(ctx context.Context, dir string) error {
	for _, e := range s.entries {
		to, err := filepath.Join(dir, e.path), ctx.Err()
		switch {
		case err != nil:
		case e.kind.IsDir():
			err = os.Mkdir(to, 0o755)
		case e.kind.IsRegular():
			err = writeFile(to, os.O_CREATE|os.O_EXCL, func(w io.Writer) error { return s.read(e, w) })
		default:
			var link string
			if link, err = os.Readlink(filepath.Join(s.dir, e.path)); err == nil {
				err = os.Symlink(link, to)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeTo writes the files onto a device, one after another.
func (s *source) writeTo(ctx context.Context, device string) error {
	return writeFile(device, 0, func(w io.Writer) error {
		buffered := bufio.NewWriterSize(w, 1<<20)
		for _, e := range s.entries {
			if e.kind.IsRegular() {
				if err := errors.Join(s.read(e, buffered), ctx.Err()); err != nil {
					return err
				}
			}
		}
		return buffered.Flush()
	})
}

func writeFile(path string, flag int, fill func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|flag, 0o644)
	if err != nil {
		return err
	}
	// As a bare Writer, so that io.Copy makes no reflink to the original.
	return errors.Join(fill(struct{ io.Writer }{f}), f.Close())
}

func (s *source) read(e sourceEntry, w io.Writer) error {
	f, err := os.OpenFile(filepath.Join(s.dir, e.path), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, io.LimitReader(f, e.size))
	return err
}
