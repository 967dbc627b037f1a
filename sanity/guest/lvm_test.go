//go:build lab

package guest

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/conformance"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func logical(k rig.Kind) conformance.Subject {
	return conformance.Subject{Kind: k, Backing: "lvm", Assurance: certificate.Device}
}

// onLVM serves a new group. The driver gets the settings of a usual host, not
// the lab's, which do without udev.
func onLVM(t *testing.T, disk string) *rig.Driver {
	t.Helper()
	settings := rig.TempDir(t)
	rig.Check(t, os.WriteFile(filepath.Join(settings, "lvm.conf"), []byte("activation { udev_sync = 1 udev_rules = 1 }\ndevices { issue_discards = 1 }\n"), 0o644))
	d := newLVM(t, disk)
	d.Launch = behind("env", "LVM_SYSTEM_DIR="+settings)
	d.Start()
	return d
}

// newLVM makes a group, and a driver for it that is not started.
func newLVM(t *testing.T, disk string) *rig.Driver {
	t.Helper()
	sh(t, `vgcreate --yes lab "$1"`, disk)
	t.Cleanup(func() { sh(t, `vgremove --force lab; dd if=/dev/zero of="$1" bs=1M count=1 conv=fsync`, disk) })
	return rig.New(t, rig.Options{Settings: "lvm: {volumeGroup: lab}"})
}

func logicalVolumes(t *testing.T) string {
	t.Helper()
	return sh(t, `lvs --noheadings --options lv_name lab`)
}

// searchDisk goes past the cache, which writes through a logical volume do not update.
func searchDisk(t *testing.T, disk string, canary []byte) int {
	t.Helper()
	sh(t, `blockdev --flushbufs "$1"`, disk)
	return rig.Search(t, disk, canary)
}

func TestForensicOnLVM(t *testing.T) {
	eachKind(t, devices, func(t *testing.T, k rig.Kind) {
		disk := smallDisk
		if k.FSType == "xfs" {
			disk = largeDisk
		}
		conformance.Forensic(t, onLVM(t, disk), logical(k), func(t *testing.T, canary []byte) int { return searchDisk(t, disk, canary) })
	})
}

func TestABackupPutOnAScrubbedLogicalVolumeIsScrubbedToo(t *testing.T) {
	path := func(rig.Volume) string { return "/dev/lab/" + strings.TrimSpace(logicalVolumes(t)) }
	conformance.RestoredAfterItsScrub(t, onLVM(t, smallDisk), path, func(t *testing.T, canary []byte) int { return searchDisk(t, smallDisk, canary) })
}

func TestASecondTenantFindsOnlyZerosInReusedExtents(t *testing.T) {
	d := onLVM(t, smallDisk)
	all, err := d.Capacity(rig.Context(t), rig.Block)
	rig.Check(t, err)
	secret := bytes.Repeat([]byte("an earlier secret, 32 bytes long"), int(all/32))
	wantZeros := func(v rig.Volume, target string, from int64) {
		t.Helper()
		if size := rig.SizeAt(t, v, target); size != v.Size || !bytes.Equal(rig.ReadAt(t, target, int(size-from), from), make([]byte, size-from)) {
			t.Fatalf("a device of %d bytes, meant to have %d, is not all zeros from %d on", size, v.Size, from)
		}
	}

	// Someone else leaves data in every extent.
	sh(t, `lvcreate --yes --extents 100%FREE --name stranger lab`)
	rig.Check(t, rig.WriteAt("/dev/lab/stranger", secret, 0))
	_, err = d.Create(rig.Context(t), rig.Request{Kind: rig.Block})
	rig.WantCode(t, err, codes.ResourceExhausted)
	sh(t, `lvremove --yes lab/stranger`)
	if found := searchDisk(t, smallDisk, secret[:32]); found != len(secret)/32 {
		t.Fatalf("the stranger left %d secrets of %d", found, len(secret)/32)
	}

	first := d.MustCreate(t, rig.Block, 32*rig.MiB)
	target := d.MustPublish(t, first)
	wantZeros(first, target, 0)
	first.Size, err = d.Expand(rig.Context(t), first, target, all)
	rig.Check(t, err)
	wantZeros(first, target, 0)
	rig.Write(t, first, target, secret)
	d.MustUnpublish(t, first, target)
	if c := d.MustDelete(t, first); c.Assurance != certificate.Device || c.BytesVerified != all || searchDisk(t, smallDisk, secret[:32]) > 0 {
		t.Errorf("the first tenant's %d bytes are not all gone: %+v", all, c)
	}

	second := d.MustCreate(t, rig.Block, all)
	target = d.MustPublish(t, second)
	wantZeros(second, target, 0)
	d.MustUnpublish(t, second, target)
}

func TestALogicalVolumeRaisedPastItsGroupsRoomStillMounts(t *testing.T) {
	d := onLVM(t, smallDisk)
	v, data := d.MustCreate(t, rig.Block, 16*rig.MiB), rig.Random(4096)
	d.Fill(t, v, data)
	// The second size would fit, but the group takes no further volume to zero its extents in.
	sh(t, `vgchange --logicalvolume 1 lab`)
	for _, size := range []int64{rig.GiB, 32 * rig.MiB} {
		target := d.MustPublish(t, v)
		_, err := d.Expand(rig.Context(t), v, target, size)
		rig.WantCode(t, err, codes.OutOfRange, "lower the request")
		d.MustUnpublish(t, v, target)
		d.WantFilled(t, v, data)
	}
	if c := d.MustDelete(t, v); c.SizeBytes != v.Size {
		t.Errorf("a volume of %d bytes was recorded with %d", v.Size, c.SizeBytes)
	}
}

// A container can see that the host runs udev, and never hear its answer.
func TestNothingWaitsForUdev(t *testing.T) {
	d, crypt := onLVM(t, smallDisk), rig.Start(t, rig.Options{})
	sh(t, `mkdir -p /run/udev; touch /run/udev/control`)
	defer sh(t, `rm -r /run/udev`)
	control := sh(t, `
		dmsetup create probe --table "0 8 error" & waiter=$!
		until dmsetup info probe >/dev/null 2>&1; do kill -0 $waiter; sleep 0.5; done
		sleep 1; kill $waiter && echo waits
		dmsetup remove --noudevsync probe`)
	if !strings.Contains(control, "waits") {
		t.Fatalf("dmsetup does not wait for udev here, so the test proves nothing: %s", control)
	}

	for d, k := range map[*rig.Driver]rig.Kind{d: rig.Ext4, crypt: encrypted(rig.Block).Kind} {
		v := d.MustCreate(t, k, 16*rig.MiB)
		target := d.MustPublish(t, v)
		if _, err := d.Expand(rig.Context(t), v, target, 48*rig.MiB); err != nil || rig.SizeAt(t, v, target) < 32*rig.MiB {
			t.Errorf("%s did not grow: %v", k.Name, err)
		}
		d.MustUnpublish(t, v, target)
		d.MustDelete(t, v)
	}
	if left := logicalVolumes(t); left != "" {
		t.Errorf("the group still holds %s", left)
	}
}

func TestAnEncryptedLogicalVolumeEndsWithItsKeyAndItsHeader(t *testing.T) {
	d := onLVM(t, smallDisk)
	v := d.MustCreate(t, encrypted(rig.Block).Kind.With("erase", "key"), 0)
	d.Fill(t, v, canaries(rig.MiB))
	header := []byte("LUKS\xba\xbe")
	if searchDisk(t, smallDisk, header) == 0 {
		t.Fatal("the search misses the header of a live volume")
	}
	c := d.MustDelete(t, v)
	keys, _ := os.ReadDir(filepath.Join(d.StateDir, "volume-keys"))
	if c.Outcome != certificate.KeyDestroyed || !c.KeyDestroyed || len(keys) > 0 || searchDisk(t, smallDisk, header) > 0 || logicalVolumes(t) != "" {
		t.Errorf("the key, the header or the volume is left, or the certificate is wrong: %+v", c)
	}
}

func TestATenantsVolumeGroupOfThePoolsNameHidesNothing(t *testing.T) {
	disk := filepath.Join(rig.TempDir(t), "disk")
	sh(t, `truncate -s 16M "$1"; device=$(losetup --find --show "$1"); vgcreate lab "$device"; losetup --detach "$device"`, disk)
	d := onLVM(t, smallDisk)
	v := d.MustCreate(t, rig.Block, 16*rig.MiB)
	target := d.MustPublish(t, v)
	sh(t, `dd if="$1" of="$2" bs=1M count=2 conv=fsync; rm -f /run/lvm/hints`, disk, target)
	d.MustDelete(t, d.MustCreate(t, rig.Block, 16*rig.MiB))
	d.MustUnpublish(t, v, target)
}

func TestASweepZeroesTheFreeExtentsAndNoOthers(t *testing.T) {
	const freed = "what an earlier driver left here"
	d, data := onLVM(t, smallDisk), rig.Random(rig.MiB)
	sh(t, `lvcreate --yes --name earlier --extents 100%FREE lab; yes "$1" | dd of=/dev/lab/earlier bs=1M conv=fsync 2>/dev/null || :; lvremove --yes lab/earlier`, freed)
	gap, v := d.MustCreate(t, rig.Block, 4*rig.MiB), d.MustCreate(t, rig.Block, 4*rig.MiB)
	d.Fill(t, v, data)
	d.MustDelete(t, gap)
	before := logicalVolumes(t)
	sh(t, `lvcreate --yes --name "cs.sweep.$1" --addtag "cleanslate.io/sweep=$1" --extents 1 lab`, certificate.PoolIdentity(v.ID)) // as a kill leaves it
	if searchDisk(t, smallDisk, []byte(freed)) == 0 {
		t.Fatal("the disk has no canary to begin with")
	}
	r := d.Run(t, "pools", "sweep", "pool", "--yes", "-o", "json")
	c, err := certificate.Parse([]byte(r.Stdout))
	if err != nil || c.Sweep.FreeBytes == 0 || c.Sweep.MissedBytes != 0 || c.BytesVerified != c.Sweep.FreeBytes {
		t.Fatalf("the sweep gave %+v", r)
	}
	if n := searchDisk(t, smallDisk, []byte(freed)); n > 0 || logicalVolumes(t) != before {
		t.Errorf("%d canaries are left, and the logical volumes %s", n, logicalVolumes(t))
	}
	d.WantFilled(t, v, data)
	d.MustDelete(t, v)
}

func TestAMoveIntoAnEncryptedLogicalVolumeKeepsDataAndZeros(t *testing.T) {
	d, data := onLVM(t, smallDisk), append(rig.Random(rig.MiB), make([]byte, 3*rig.MiB)...)
	from := d.MustCreate(t, rig.Block, 4*rig.MiB)
	d.Fill(t, from, data[:rig.MiB])
	m := d.BeginMove(t, from, rig.Block.With("encrypted", "true"), 4*rig.MiB)
	m.Finish()
	d.MustDelete(t, from)
	if searchDisk(t, smallDisk, bytes.TrimLeft(data, "\x00")[:64]) > 0 {
		t.Error("the disk has plain text")
	}
	d.WantFilled(t, m.To, data)
	d.MustDelete(t, m.To)
}
