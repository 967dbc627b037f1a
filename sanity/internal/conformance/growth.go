package conformance

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// step is enough for either filesystem to make use of.
const step = 32 * rig.MiB

// growsOnline reports whether this machine lets a mounted volume of the kind
// grow. A privileged pod has the capability that ext4 asks for; a sandbox may not.
func growsOnline(k rig.Kind) bool {
	has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	return has == 1 || k.FSType != "ext4"
}

func (s suite) expansion(t *testing.T) {
	v, data := s.MustCreate(t, s.Kind, 0), rig.Random(rig.MiB)
	target, reader := s.MustPublish(t, v), s.NewTarget()
	rig.Check(t, s.PublishReadOnly(rig.Context(t), v, reader))
	rig.Write(t, v, target, data)
	before := s.room(t, v, target)

	if growsOnline(s.Kind) {
		s.grow(t, &v, target)
		s.wantGrown(t, v, reader, before, data)
	} else {
		v.Size += step
		_, err := s.Expand(rig.Context(t), v, target, v.Size)
		rig.WantCode(t, err, codes.FailedPrecondition, "CAP_SYS_RESOURCE", "next mount")
		s.MustUnpublish(t, v, reader)
		s.MustUnpublish(t, v, target)
		rig.Check(t, s.Publish(rig.Context(t), v, target))
	}
	before = s.wantGrown(t, v, target, before, data)
	s.MustUnpublish(t, v, reader)
	s.useNewRoom(t, v, target)

	_, err := s.NodeClient.NodeExpandVolume(rig.Context(t), &csi.NodeExpandVolumeRequest{
		VolumeId: v.ID, VolumePath: target, CapacityRange: &csi.CapacityRange{RequiredBytes: v.Size - step, LimitBytes: v.Size - step},
	})
	rig.WantCode(t, err, codes.OutOfRange, "shrink")
	for _, least := range []int64{v.Size, v.Size - step} {
		if size, err := s.Expand(rig.Context(t), v, target, least); err != nil || size != v.Size {
			t.Errorf("a volume of %d bytes, asked to have at least %d, has %d: %v", v.Size, least, size, err)
		}
	}
	s.MustUnpublish(t, v, target)

	// For an idle claim, kubelet asks right after the next publish.
	_, err = s.Expand(rig.Context(t), v, target, v.Size+step)
	rig.WantCode(t, err, codes.NotFound)
	if growsOnline(s.Kind) {
		rig.Check(t, s.PublishReadOnly(rig.Context(t), v, reader))
		s.grow(t, &v, reader)
		s.wantGrown(t, v, reader, before, data)
		s.MustUnpublish(t, v, reader)
	}
	if c := s.MustDelete(t, v); c.SizeBytes != v.Size {
		t.Errorf("the certificate of a volume of %d bytes says %d", v.Size, c.SizeBytes)
	}
}

func (s suite) grow(t *testing.T, v *rig.Volume, target string) {
	t.Helper()
	v.Size += step
	if size, err := s.Expand(rig.Context(t), *v, target, v.Size); err != nil || size != v.Size {
		t.Fatalf("asked for %d bytes, got %d: %v", v.Size, size, err)
	}
}

// room is the size that a tenant sees. A directory has only the one in its stats.
func (s suite) room(t *testing.T, v rig.Volume, target string) int64 {
	t.Helper()
	if !v.Kind.IsDirectory() {
		return rig.SizeAt(t, v, target)
	}
	usage, _, err := s.Stats(rig.Context(t), v, target)
	rig.Check(t, err)
	return usage.GetTotal()
}

func (s suite) wantGrown(t *testing.T, v rig.Volume, target string, before int64, data []byte) (now int64) {
	t.Helper()
	if now = s.room(t, v, target); now < before+step*3/4 || now > v.Size {
		t.Errorf("%s had %d bytes and has %d, in a volume of %d", target, before, now, v.Size)
	}
	rig.WantData(t, v, target, data)
	return now
}

func (s suite) useNewRoom(t *testing.T, v rig.Volume, target string) {
	t.Helper()
	if !v.Kind.Raw {
		rig.Check(t, rig.WriteAt(filepath.Join(target, "more"), rig.Random(4096), 0))
		return
	}
	// Encryption turns the zeros beneath into noise.
	if end := rig.ReadAt(t, target, 4096, v.Size-4096); !s.encrypted() && !bytes.Equal(end, make([]byte, 4096)) {
		t.Error("the new end of the device does not read as zeros")
	}
	rig.Check(t, rig.WriteAt(target, rig.Random(4096), v.Size-4096))
}
