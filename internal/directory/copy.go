package directory

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/replica"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

type copier struct {
	*replica.Builder
	remote bool
}

func (*backing) Copy(ctx context.Context, to, from *volume.Volume, _ *os.File) error {
	source, err := openRoot(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := openRoot(to)
	if err != nil {
		return err
	}
	defer target.Close()
	c := copier{remote: to.Pool.Remote}
	model, err := c.model(source)
	if err != nil {
		return err
	}
	o := replica.Options{Scratch: ".cleanslate-links_" + to.ID.Token(), Remote: c.remote, Pace: to.Pool.Pace()}
	return outOfSpace(replica.Build(ctx, target, model, o, func(b *replica.Builder) error {
		c.Builder = b
		return c.directory(ctx, target, source)
	}))
}

func (c copier) directory(ctx context.Context, to, from *walk.Entry) error {
	return from.Each(ctx, func(e *walk.Entry) error { return c.entry(ctx, to, e) })
}

func (c copier) entry(ctx context.Context, parent, from *walk.Entry) error {
	if from.IsServerSnapshots() {
		return nil
	} else if err := from.CheckCopyable(); err != nil {
		return err
	}
	model, err := c.model(from)
	if err != nil {
		return err
	}
	var link string
	if !from.IsDir() && from.Stat.Nlink > 1 {
		// The mtime tells files apart if a live volume reuses an inode number.
		link = fmt.Sprint(from.Stat.Dev_minor, "-", from.Stat.Ino, "-", from.Stat.Mtime.Sec, ".", from.Stat.Mtime.Nsec)
	}
	return c.Add(ctx, parent, model, link, replica.Content{
		Directory: func(to *walk.Entry) error { return c.directory(ctx, to, from) },
		Data: func(data *sparse.Copier, to sparse.Destination) error {
			in, err := from.Open()
			if err != nil {
				return err
			}
			defer in.Close()
			return to.As(func() error { return data.File(ctx, to, in, model.Size) })
		},
	})
}

// model fetches attributes from the NFS server. The client's cache may be from before
// another node's last write, and the size decides what is copied.
func (c copier) model(e *walk.Entry) (replica.Model, error) {
	if c.remote {
		if err := e.Examine(unix.AT_STATX_FORCE_SYNC); err != nil {
			return replica.Model{}, e.Failed("examining", err)
		}
	}
	return replica.ModelOf(e)
}
