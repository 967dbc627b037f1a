package block

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/lvm"
	"github.com/cleanslate-csi/cleanslate/internal/media"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// sweepTag, with a pool's identity, marks the logical volume through which its sweep writes.
const sweepTag = "cleanslate.io/sweep="

var _ volume.Sweeper = group{}

// Sweep zeroes the free extents piece by piece, each as a passing logical volume, so that
// LVM keeps others off them. A kill leaves one such piece, which the next sweep removes.
func (g group) Sweep(ctx context.Context, poolIdentity string, o scrub.Options) (reach certificate.Sweep, disks []certificate.Medium, err error) {
	vg, err := lvm.Read(ctx, g.name)
	if err != nil {
		return reach, nil, err
	}
	s := &groupSweep{vg: vg, identity: poolIdentity}
	if err := s.removePiece(ctx); err != nil {
		return reach, nil, err
	}
	spans, err := vg.FreeSpans(ctx)
	if err != nil {
		return reach, nil, err
	}
	reach.Mapped = true
	for _, span := range spans {
		reach.FreeBytes += span.Count * vg.ExtentSize
	}
	var done int64
	if progress := o.Progress; progress != nil {
		o.Progress = func(p record.Progress) { progress(record.Progress{Bytes: done + p.Bytes, Total: reach.FreeBytes}) }
	}
	for _, rest := range spans {
		for rest.Count > 0 {
			piece := rest
			piece.Count = min(rest.Count, max(zeroStep/vg.ExtentSize, 1))
			if err := s.zero(ctx, piece, o); errors.Is(err, problem.NoSpace) { // someone has taken it, or its disk allows no allocation
				reach.MissedBytes += piece.Count * vg.ExtentSize
			} else if err != nil {
				return reach, nil, err
			}
			rest.Start, rest.Count, done = rest.Start+piece.Count, rest.Count-piece.Count, done+piece.Count*vg.ExtentSize
		}
	}
	return reach, s.disks, nil
}

type groupSweep struct {
	vg       lvm.Group
	identity string
	disks    []certificate.Medium
}

func (s *groupSweep) zero(ctx context.Context, piece lvm.Span, o scrub.Options) (err error) {
	defer func() { err = errors.Join(err, s.removePiece(context.WithoutCancel(ctx))) }()
	lv, err := s.vg.CreateOn(ctx, "cs.sweep."+s.identity, piece, sweepTag+s.identity)
	if err != nil {
		return err
	}
	device, err := s.vg.Activate(ctx, lv)
	if err != nil {
		return err
	}
	for _, disk := range media.OfDevice(string(device)) {
		if !slices.Contains(s.disks, disk) {
			s.disks = append(s.disks, disk)
		}
	}
	f, err := device.Open(os.O_RDWR | unix.O_EXCL | unix.O_DIRECT)
	if err != nil {
		return err
	}
	defer f.Close()
	return scrub.Zero(ctx, f, 0, lv.Size, o)
}

func (s *groupSweep) removePiece(ctx context.Context) error {
	all, err := s.vg.Volumes(ctx)
	for _, lv := range all {
		if slices.Contains(lv.Tags(), sweepTag+s.identity) {
			err = errors.Join(err, located{vg: s.vg, lv: &lv}.remove(ctx))
		}
	}
	return err
}
