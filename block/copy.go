package block

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/filesystem"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/luks"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// original is what a copy reads: a volume's storage, or a cut of it.
type original struct {
	*os.File
	size int64
	// layout, if set, shows where the data is. Otherwise all is read.
	layout *os.File
}

func (b image) Copy(ctx context.Context, to, from *volume.Volume, locked *os.File) error {
	info, err := locked.Stat()
	if err != nil {
		return err
	}
	dst, err := openImage(to, 0)
	if err != nil {
		return err
	}
	defer dst.Close()
	return b.fill(ctx, to, from, dst, storedSize(to), original{locked, info.Size(), locked})
}

func (b image) Allocate(ctx context.Context, v *volume.Volume) error { return b.Create(ctx, v) }

func (image) OpenStore(_ context.Context, _ *volume.Volume, locked *os.File) (sysblock.Name, io.Closer, error) {
	device, err := loop.Attach(locked, loop.Options{Autoclear: true})
	if err != nil {
		return "", nil, err
	}
	return sysblock.Name(device.Name), device, nil
}

// CopyCut takes the ranges from the image itself where it can, because a cut shows no holes.
func (b image) CopyCut(ctx context.Context, to, from *volume.Volume, locked *os.File, cut *devmapper.Device) (err error) {
	src := original{File: cut.File}
	if src.size, err = cut.Device.Size(); err != nil {
		return err
	}
	if keepsItsBlocks(from) {
		if src.layout, err = openAttached(from); err != nil {
			return err
		}
		defer src.layout.Close()
	}
	return b.fill(ctx, to, from, locked, storedSize(to), src)
}

// keepsItsBlocks reports whether an image still has every block that it had at a cut. ZFS,
// which may lie behind any NFS server, makes a hole where a tenant writes zeros.
func keepsItsBlocks(v *volume.Volume) bool {
	var st unix.Statfs_t
	return v.Spec.Encrypted || unix.Statfs(v.Pool.DataDir(), &st) == nil &&
		slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, uint32(st.Type))
}

// openAttached opens the image of a volume that this node has published.
func openAttached(v *volume.Volume) (*os.File, error) {
	here, err := devstack.Find(v.ID.Token())
	if err != nil {
		return nil, err
	}
	lockDev, err := here.OpenLock()
	if err != nil {
		return nil, err
	}
	defer lockDev.Close()
	if err := lockDev.Probe(); err != nil { // without the lock, the open could harm its new holder
		return nil, err
	}
	f, err := openImage(v, 0)
	if err != nil {
		return nil, err
	}
	if !lockDev.Serves(f) {
		return nil, errors.Join(replacedError(v), f.Close())
	}
	return f, nil
}

func (b logical) Copy(ctx context.Context, to, from *volume.Volume, _ *os.File) error {
	source, device, err := b.device(ctx, from)
	if err != nil {
		return err
	}
	src, err := openAlone(from, device, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer src.Close()
	return b.copyInto(ctx, to, from, original{File: src, size: source.lv.Size})
}

func (b logical) OpenStore(ctx context.Context, store *volume.Volume, _ *os.File) (sysblock.Name, io.Closer, error) {
	_, device, err := b.device(ctx, store)
	if err != nil {
		return "", nil, err
	}
	f, err := device.Open(os.O_RDONLY | unix.O_DIRECT)
	return device, f, err
}

// CopyCut zeroes the copy's extents only now, as that takes too long to come before the cut.
func (b logical) CopyCut(ctx context.Context, to, from *volume.Volume, _ *os.File, cut *devmapper.Device) error {
	size, err := cut.Device.Size()
	if err == nil {
		err = b.Create(ctx, to)
	}
	if err != nil {
		return err
	}
	return b.copyInto(ctx, to, from, original{File: cut.File, size: size})
}

func (b logical) copyInto(ctx context.Context, to, from *volume.Volume, src original) error {
	target, device, err := b.device(ctx, to)
	if err != nil {
		return err
	}
	dst, err := openAlone(to, device, os.O_RDWR)
	if err != nil {
		return err
	}
	defer dst.Close()
	return b.fill(ctx, to, from, dst, target.lv.Size, src)
}

// fill copies src durably into dst, which has room bytes of zeros.
func (k keyring) fill(ctx context.Context, to, from *volume.Volume, dst *os.File, room int64, src original) error {
	if err := checkSource(room, from, src); err != nil {
		return err
	}
	into := sparse.Destination{File: dst, As: to.Pool.As.Do}
	if from.Spec.Encrypted {
		var err error
		if into.Convert, err = k.rekey(ctx, to, from, dst, src.File); err != nil {
			return fmt.Errorf("give the copy a key of its own: %w", err)
		}
	}
	c, err := sparse.NewCopier(to.Pool.Pace())
	if err != nil {
		return err
	}
	defer c.Close()
	if isImage(to) {
		err = c.Like(ctx, into, src.File, src.layout, src.size)
	} else {
		err = c.Device(ctx, into, src.File, src.size)
	}
	if err != nil {
		return err
	}
	if err := c.Flush(ctx); err != nil {
		return err
	}
	return dst.Sync()
}

// checkSource goes by the source's storage, which can be larger or smaller than its record says.
func checkSource(room int64, from *volume.Volume, src original) error {
	size := src.size - headerSize(from)
	if src.size > room {
		return problem.OutOfRange.Errorf("%s holds %d bytes: ask for at least that", from.Name, size)
	}
	return checkNotTruncated(from, size, ifReadable(from, func() (filesystem.Found, error) { return probe(src.File) }))
}

// rekey writes the header of an encrypted copy, and returns what converts its data. With
// one key for both, the copy would undo the erase of its source.
func (k keyring) rekey(ctx context.Context, to, from *volume.Volume, dst, src *os.File) (convert func([]byte, int64) error, err error) {
	fromKey, fromErr := k.storedKey(ctx, from)
	toKey, toErr := k.storedKey(ctx, to)
	if err := errors.Join(fromErr, toErr); err != nil {
		return nil, err
	}
	var r *luks.Rekey
	err = withBuffer(luks.HeaderSize, func(header []byte) error {
		if _, err := src.ReadAt(header, 0); err != nil {
			return err
		}
		if r, err = luks.NewRekey(ctx, header, fromKey, toKey); err != nil {
			return err
		}
		copy(header, r.Header)
		_, err := dst.WriteAt(header, 0)
		return err
	})
	if errors.Is(err, luks.ErrNoHeader) && !from.Device.Formatted { // it was never published, so the copy stays blank
		return func(data []byte, offset int64) error {
			if clear(data); offset+int64(len(data)) > luks.HeaderSize {
				return notBlank(from, "data with no sound LUKS header")
			}
			return nil
		}, nil
	}
	return func(data []byte, offset int64) error { r.Convert(data, offset); return nil }, err
}
