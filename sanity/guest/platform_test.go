//go:build lab

package guest

import (
	"path/filepath"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// kind remounts /sys read-only on each node.
func TestVolumesMountWhereSysIsReadOnly(t *testing.T) {
	sh(t, `mount -o remount,ro /sys`)
	t.Cleanup(func() { sh(t, `mount -o remount,rw /sys`) })
	d := rig.Start(t, rig.Options{})
	for _, k := range []rig.Kind{rig.Directory, rig.Ext4, rig.Block} {
		v, data := d.MustCreate(t, k, 0), rig.Random(4096)
		target := d.MustPublish(t, v)
		rig.Write(t, v, target, data)
		rig.WantData(t, v, target, data)
		if limit := sh(t, `cat "/sys/block/$1/queue/discard_max_bytes"`, rig.Devices(v.ID)[0]); limit != "0" {
			t.Errorf("%s: the device takes discards of %s bytes", k.Name, limit)
		}
		d.MustUnpublish(t, v, target)
		d.MustDelete(t, v)
	}
	wantFinding(t, doctor(t, d), api.OK, "loop", "work", "")
	sh(t, `! test -w /sys/block/vda/queue/discard_max_bytes`)
}

// A node of kind has the devices that its host had when it started, and gets no new ones.
func TestVolumesMountWhereDevIsACopy(t *testing.T) {
	sh(t, `mount -t tmpfs tmpfs "$1"; cp -ax /dev/. "$1"; mount --bind "$1" /dev; umount "$1"`, rig.TempDir(t))
	t.Cleanup(func() { sh(t, `umount --lazy /dev`) })
	d := rig.Start(t, rig.Options{})
	for _, k := range []rig.Kind{rig.Directory, rig.Ext4, rig.Block, encrypted(rig.Ext4).Kind} {
		v, data := d.MustCreate(t, k, 0), rig.Random(4096)
		d.Fill(t, v, data)
		d.WantFilled(t, v, data)
		d.MustDelete(t, v)
	}
	sh(t, `ls /dev/dm-* /dev/loop????* && findmnt --types tmpfs /dev`)
}

// OpenZFS 2.3 refuses direct I/O of less than a page, and the loop driver cannot tell.
// The same is true of an overlay on a disk with large sectors, but for a file's holes.
func TestAnImageWorksWhereSmallDirectReadsFail(t *testing.T) {
	disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 256 * rig.MiB, SectorSize: 4096})
	sh(t, `cd "$1"; mkdir lower upper work pool; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay pool`, disk.Dir)
	pool := filepath.Join(disk.Dir, "pool")
	t.Cleanup(func() { sh(t, `umount "$1"`, pool) })
	d := rig.Start(t, rig.Options{PoolDir: pool})
	for _, k := range []rig.Kind{rig.Ext4, rig.Block} {
		v, data := d.MustCreate(t, k, 0), rig.Random(4096)
		rig.Check(t, rig.WriteAt(d.Pool().DataPath(t, v.ID), make([]byte, 4096), 0))
		d.Fill(t, v, data)
		d.WantFilled(t, v, data)
		d.MustDelete(t, v)
	}
}
