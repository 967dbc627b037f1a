package block

import (
	"cmp"
	"context"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/filesystem"
	"github.com/cleanslate-csi/cleanslate/internal/linux/lvm"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// This file is how a logical volume gets extents. Anyone may have written to
// them before, so none reaches a tenant until it has been zeroed.

// zeroStep bounds the work that is lost when a call is interrupted.
const zeroStep = 2 << 30

func (b logical) Allocate(ctx context.Context, v *volume.Volume) error {
	_, err := b.allocate(ctx, v)
	return err
}

// allocate makes the logical volume, tagged as new, unless it is there.
func (b logical) allocate(ctx context.Context, v *volume.Volume) (located, error) {
	if err := b.createKey(ctx, v); err != nil {
		return located{}, err
	}
	p, err := b.locate(ctx, v)
	if err != nil || p.lv != nil {
		return p, err
	}
	if err := checkRoom(p.vg, storedSize(v)); err != nil {
		return p, err
	}
	// What an earlier attempt had zeroed went with its extents.
	if err := v.NoteDevice(func(d *record.Device) { d.VolumeGroup, d.Cleared, d.Reached = p.vg.UUID, 0, v.Size }); err != nil {
		return p, err
	}
	lv, err := p.vg.Create(ctx, logicalName(v), storedSize(v), poolTag+v.Pool.Identity, nameTag+v.NameOnDisk, newTag)
	p.lv = &lv
	return p, err
}

func (b logical) Create(ctx context.Context, v *volume.Volume) error {
	p, err := b.allocate(ctx, v)
	if err != nil {
		return err
	}
	if !slices.Contains(p.lv.Tags(), newTag) {
		return p.checkZeroed(ctx, v)
	}
	device, err := p.activate(ctx)
	if err != nil {
		return err
	}
	f, err := openAlone(v, device, os.O_RDWR)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := zeroRest(ctx, v, f, p.lv.Size); err != nil {
		return err
	}
	return p.vg.Untag(ctx, *p.lv, newTag)
}

// checkZeroed is for a logical volume that is not tagged as new, though its record
// is. What it holds may be a tenant's, which must not be zeroed, or a stranger's
// that an older release had yet to zero, which must not be handed out. Every error
// is Unavailable, as after any other the lifecycle would scrub the volume.
func (p located) checkZeroed(ctx context.Context, v *volume.Volume) error {
	device, err := p.activate(ctx)
	zeroed := false
	if err == nil {
		zeroed, err = readsZeros(ctx, device, v.Device.Cleared, p.lv.Size)
	}
	if err != nil {
		return problem.Unavailable.Errorf("%w", err)
	} else if !zeroed {
		return problem.Unavailable.Errorf("logical volume %s/%s is not blank and may have been in use, so it is not zeroed: "+
			"if the pool's records came from a backup, restore a later one; if it holds nothing that you need, run `lvchange --addtag %s %[1]s/%[2]s`", p.vg.Name, p.lv.Name, newTag)
	}
	return nil
}

func checkRoom(vg lvm.Group, size int64) error {
	if vg.Round(size) > vg.Free {
		return problem.NoSpace.Errorf("volume group %s has %d bytes free, and %d are needed: extend it, or ask for less", vg.Name, vg.Free, vg.Round(size))
	}
	return nil
}

// zeroRest is only for a volume that no tenant has had yet.
func zeroRest(ctx context.Context, v *volume.Volume, f *os.File, size int64) error {
	var o scrub.Options
	if pace := v.Pool.Pace(); v.Move.Name != "" || !v.Source.IsZero() { // a pod waits for a new volume
		o.Throttle, o.ThrottleRead = pace.Writes, pace.Reads
	}
	for from := v.Device.Cleared; from < size; from += zeroStep {
		length := min(zeroStep, size-from)
		if err := scrub.Zero(ctx, f, from, length, o); err != nil {
			return err
		}
		if err := v.NoteDevice(func(d *record.Device) { d.Cleared = from + length }); err != nil {
			return err
		}
	}
	return nil
}

// fit activates the volume and brings it up to the recorded size.
//
// lvextend shows new extents to a tenant at once. So they are zeroed as a spare
// volume first, and the volume is then extended by exactly those. Wherever this
// is interrupted, all that the volume has is the tenant's or zeros.
func (b logical) fit(ctx context.Context, v *volume.Volume) (sysblock.Name, error) {
	for {
		p, device, err := b.device(ctx, v)
		switch {
		case err != nil:
		case slices.Contains(p.lv.Tags(), newTag): // an older release finished making it
			err = p.vg.Untag(ctx, *p.lv, newTag)
		case p.spare != nil:
			err = p.vg.Remove(ctx, *p.spare)
		case p.lv.Size >= storedSize(v):
			noteReached(v)
			return device, nil
		default:
			size := p.lv.Size - headerSize(v)
			if err = checkNotTruncated(v, size, ifReadable(v, func() (filesystem.Found, error) { return probeDevice(device) })); err == nil {
				err = p.extend(ctx, v)
			}
			if volume.LacksRoom(err) { // the growth is given up
				err = cmp.Or(v.CorrectSize(size), err)
			}
		}
		if err != nil {
			return "", err
		}
	}
}

func (p located) extend(ctx context.Context, v *volume.Volume) error {
	if err := checkRoom(p.vg, storedSize(v)-p.lv.Size); err != nil {
		return err
	}
	token := v.ID.Token()
	spare, err := p.vg.Create(ctx, "cs."+token+".spare", min(storedSize(v)-p.lv.Size, zeroStep), poolTag+v.Pool.Identity, spareTag+token)
	if err != nil {
		return err
	}
	device, err := p.vg.Activate(ctx, spare)
	if err != nil {
		return err
	}
	f, err := device.Open(os.O_RDWR | unix.O_EXCL | unix.O_DIRECT)
	if err != nil {
		return err
	}
	err = scrub.Zero(ctx, f, 0, spare.Size, scrub.Options{})
	f.Close()
	if err != nil {
		return err
	}
	return p.vg.Absorb(ctx, *p.lv, spare)
}
