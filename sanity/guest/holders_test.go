//go:build lab

package guest

import (
	"fmt"
	"os/exec"
	"strconv"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func checksum(t *testing.T, path string) string {
	t.Helper()
	return sh(t, `cksum <"$1"`, path)
}

func TestNoScrubWhileTheHostsLVMHoldsATenantsBlockVolume(t *testing.T) {
	d := rig.Start(t, rig.Options{})
	v := d.MustCreate(t, rig.Block, 16*rig.MiB)
	target := d.MustPublish(t, v)
	device := "/dev/" + rig.Devices(v.ID)[0]
	sh(t, `vgcreate tenant "$1"; lvcreate --size 4m --name data tenant`, device)
	d.MustUnpublish(t, v, target)

	image := d.Pool().DataPath(t, v.ID)
	before := checksum(t, image)
	fix := "vgchange -an --devices " + device
	rig.WantCode(t, d.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "held by", "tenant-data", fix)
	if checksum(t, image) != before {
		t.Error("the image has changed")
	}
	sh(t, fix)
	d.CheckNoLeaks(t)
	d.MustDelete(t, v)
}

// A new mount namespace holds on to every mount of the machine, so this is no test for a host.
func TestNoScrubWhileAPrivateMountNamespaceHasTheVolume(t *testing.T) {
	d := rig.Start(t, rig.Options{})
	v, data := d.MustCreate(t, rig.Ext4, 0), rig.Random(4096)
	target := d.MustPublish(t, v)
	rig.Write(t, v, target, data)
	// At a place of its own: removing the target would unmount that everywhere.
	elsewhere := rig.TempDir(t)
	holder := exec.Command("unshare", "--mount", "--propagation", "private", "sh", "-ec", `mount --bind "$0" "$1"; echo; exec cat`, target, elsewhere)
	input, err := holder.StdinPipe()
	rig.Check(t, err)
	defer input.Close()
	output, err := holder.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, holder.Start())
	_, err = output.Read(make([]byte, 1))
	rig.Check(t, err)
	d.MustUnpublish(t, v, target)

	rig.WantCode(t, d.Delete(rig.Context(t), v.ID), codes.FailedPrecondition, "mount namespace of process "+strconv.Itoa(holder.Process.Pid))
	rig.WantData(t, v, fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, elsewhere), data)
	rig.Check(t, input.Close())
	rig.Check(t, holder.Wait())
	d.CheckNoLeaks(t)
	d.MustDelete(t, v)
}

func TestAnImageWhoseReadsFailIsNotFormattedAgain(t *testing.T) {
	pool := rig.TempDir(t)
	sectors := sh(t, `blockdev --getsz "$1"`, smallDisk)
	whole := "0 " + sectors + " linear " + smallDisk + " 0"
	sh(t, `dmsetup create --noudevsync flaky --table "$1"; dmsetup mknodes flaky
		mkfs.ext4 -qF -b 4096 /dev/mapper/flaky; mount /dev/mapper/flaky "$2"`, whole, pool)
	t.Cleanup(func() { sh(t, `umount "$1"; dmsetup remove --noudevsync flaky; wipefs -aq "$2"`, pool, smallDisk) })
	load := func(table string) {
		sh(t, `echo "$1" | dmsetup load flaky; dmsetup resume --noudevsync flaky`, table)
	}
	d := rig.Start(t, rig.Options{PoolDir: pool})
	v, data := d.MustCreate(t, rig.Ext4, 16*rig.MiB), rig.Random(4096)
	d.Fill(t, v, data)
	image := d.Pool().DataPath(t, v.ID)
	before := checksum(t, image)

	var bad, end int // in sectors; the block that holds the superblock
	_, err := fmt.Sscan(sh(t, `filefrag -v -b512 "$1" | awk '$1 == "0:" { print $4 + 0 }'`, image)+" "+sectors, &bad, &end)
	rig.Check(t, err)
	load(fmt.Sprintf("0 %[1]d linear %[2]s 0\n%[1]d 8 error\n%[3]d %[4]d linear %[2]s %[3]d", bad, smallDisk, bad+8, end-bad-8))
	rig.WantCode(t, d.Publish(rig.Context(t), v, d.NewTarget()), codes.Internal)
	d.CheckNoLeaks(t)
	load(whole)
	if checksum(t, image) != before {
		t.Error("the image has changed")
	}
	d.WantFilled(t, v, data)
}
