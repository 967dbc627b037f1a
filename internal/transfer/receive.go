package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/extent"
	"github.com/cleanslate-csi/cleanslate/internal/linux/replica"
	"github.com/cleanslate-csi/cleanslate/internal/linux/space"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// Receive makes an End durably hold what Send read, in place of all that it held.
// It refuses what the End has no room for, or cannot keep, before it takes any data.
func Receive(ctx context.Context, r io.Reader, to End) error {
	in, err := newReader(r, to.Progress)
	if err != nil {
		return err
	}
	if err := checkFits(in.survey, to); err != nil {
		return err
	}
	if in.survey.Device {
		err = receiveDevice(ctx, in, to)
	} else {
		err = (&receiver{End: to, in: in}).tree(ctx)
	}
	if durable.Full(err) {
		return problem.NoSpace.Errorf("the new volume or its pool is full: pass a larger --size, or make room: %w", err)
	}
	return err
}

func checkFits(found survey, to End) error {
	ours, err := surveyDevice(to.Path)
	switch {
	case err != nil:
		return err
	case ours.Device != found.Device:
		return problem.Invalid.Errorf("a directory and a raw device cannot hold each other's content")
	case ours.SectorSize != found.SectorSize:
		return problem.Refused.Errorf("the source's device has sectors of %d bytes and the new one of %d, so a partition table or a filesystem on it might not open: name a class whose storage has the same", found.SectorSize, ours.SectorSize)
	case ours.Device && ours.Bytes < found.Bytes:
		return problem.NoSpace.Errorf("the source's device has %d bytes, and the new one %d: pass a larger --size", found.Bytes, ours.Bytes)
	}
	return nil
}

type receiver struct {
	End
	in *reader
}

func (r *receiver) tree(ctx context.Context) error {
	f, err := r.in.next()
	if err != nil {
		return err
	} else if f.Step != stepFile || f.File.Kind() != unix.S_IFDIR {
		return errGarbled
	}
	if err := r.build(ctx, f.File, r.rehearse); err != nil {
		return err
	}
	return r.build(ctx, f.File, r.directory)
}

// build scrubs what an earlier attempt left, as an unlink would free it unscrubbed.
func (r *receiver) build(ctx context.Context, model replica.Model, fill func(context.Context, *replica.Builder, *walk.Entry) error) error {
	dir, err := os.OpenFile(r.Path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err := scrub.Tree(ctx, dir, scrub.Options{Throttle: r.Pace.Writes, ThrottleRead: r.Pace.Reads}); err != nil {
		return fmt.Errorf("scrub what an earlier attempt left: %w", err)
	}
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &st); err != nil {
		return err
	}
	if room := space.Of(&st); room.Total > 0 && room.Available < r.in.survey.Bytes {
		return problem.NoSpace.Errorf("the files take %s, and the new volume has room for %s: pass a larger --size, or make room in its pool",
			display.Bytes(r.in.survey.Bytes), display.Bytes(room.Available))
	}
	top, err := walk.Top(r.Path)
	if err != nil {
		return err
	}
	defer top.Close()
	if top.Name = "."; !ownerMatters(model) {
		model.UID, model.GID = top.Stat.Uid, top.Stat.Gid
	}
	o := replica.Options{Scratch: ".cleanslate-links-" + rand.Text(), Remote: st.Type == unix.NFS_SUPER_MAGIC, Pace: r.Pace}
	return replica.Build(ctx, top, model, o, func(b *replica.Builder) error { return fill(ctx, b, top) })
}

// rehearse makes an empty file like each sample, and checks that the storage kept it so.
func (r *receiver) rehearse(ctx context.Context, b *replica.Builder, top *walk.Entry) error {
	for i, s := range r.in.survey.Samples {
		m, link := s.File, ""
		m.Name = fmt.Sprintf("%0*d", len(m.Name), i) // as long as its own, and like no other
		if s.Linked {
			link = m.Name
		}
		err := b.Add(ctx, top, m, link, replica.Content{Directory: func(*walk.Entry) error { return nil }})
		if err == nil {
			err = checkKept(top, m)
		}
		if err != nil && ctx.Err() == nil && !durable.Full(err) && !errors.Is(err, unix.EIO) {
			return problem.Refused.Errorf("the new volume cannot keep a file like %s (%v): change that file, or move to a class with backing: image", s.Path, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func checkKept(dir *walk.Entry, want replica.Model) error {
	e, err := dir.Child(want.Name)
	if err != nil {
		return err
	}
	defer e.Close()
	got, err := describe(e)
	if what := difference(want, got); err == nil && what != "" {
		return errors.New("it changed " + what)
	}
	return err
}

func (r *receiver) directory(ctx context.Context, b *replica.Builder, dir *walk.Entry) error {
	for {
		f, err := r.in.next()
		if err != nil || f.Step == stepEnd {
			return err
		}
		if name := f.File.Name; f.Step != stepFile || name == "." || name == ".." || strings.Contains(name, "/") || dir.Depth >= walk.MaxDepth {
			return errGarbled
		}
		var link string
		if f.Link != 0 {
			link = strconv.FormatInt(f.Link, 10)
		}
		err = b.Add(ctx, dir, f.File, link, replica.Content{
			Directory: func(sub *walk.Entry) error { return r.directory(ctx, b, sub) },
			Data: func(c *sparse.Copier, to sparse.Destination) error {
				return r.in.eachRun(func(run extent.Range) error { return c.Stream(ctx, to, r.in, run) })
			},
		})
		if err != nil {
			return err
		}
	}
}

// eachRun has take read the data of each run of one file.
func (s *reader) eachRun(take func(extent.Range) error) error {
	for {
		f, err := s.next()
		if err != nil || f.Step == stepEnd {
			return err
		} else if f.Step != stepRun || f.Hash != nil {
			return errGarbled
		}
		if err := take(extent.Range{Offset: f.Offset, Length: f.Length}); err != nil {
			return err
		}
	}
}
