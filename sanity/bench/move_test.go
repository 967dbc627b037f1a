//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// newFile is for fio to write where nothing was written yet, as a sweep and a move do.
func newFile(t *testing.T, d *rig.Driver, size int64) string {
	path := beside(d)
	run(t, "fallocate", "--length", fmt.Sprint(size), path)
	return path
}

func bestJobs(t *testing.T, d *rig.Driver) (write, read job) {
	trial := scaledSize(512 * rig.MiB)
	spare := fullFile(t, d, trial)
	defer os.Remove(spare)
	return bestJob(t, spare, "write", trial), bestJob(t, spare, "read", trial)
}

func TestSweep(t *testing.T) {
	testenv.NeedTools(t, "fio")
	size := scaledSize(2 * rig.GiB)
	disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: size, Mkfs: []string{"-m0"}})
	run(t, "losetup", "--direct-io=on", testenv.Run(t, "findmnt", "--noheadings", "--output=SOURCE", disk.Dir))
	pool := filepath.Join(disk.Dir, "pool")
	rig.Check(t, os.Mkdir(pool, 0o755))
	d := rig.Start(t, rig.Options{PoolDir: pool})
	write, read := bestJobs(t, d)
	sweep := func() {
		run(t, rig.Binary(t), append([]string{"pools", "sweep", "default", "--yes"}, d.PoolArgs()...)...)
	}
	sweep() // which gives the disk's own image its blocks
	free := d.Pool().Certificates(t)[0].Sweep.FreeBytes
	var ours, byFio series
	for range *repeats {
		ours.addTime(timed(sweep))
		most := free * 97 / 100 &^ (piece - 1)
		file := newFile(t, d, most)
		byFio.add(timed(func() { fio(t, file, []string{"--end_fsync=1"}, write, read) }).Seconds()*float64(free)/float64(most), "s")
		rig.Check(t, os.Remove(file))
	}
	printComparison(fmt.Sprintf("a sweep of %s of free space on ext4", sizeText(free)), ours, fmt.Sprintf("fio: direct write (%s), sync, direct read (%s)", write, read), byFio, timeAtMost(1.3))
}

func TestMove(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedTools(t, "fio")
	d, size := localDriver(t), scaledSize(2*rig.GiB)
	write, read := bestJobs(t, d)
	for _, c := range []struct {
		name     string
		from, to rig.Kind
	}{{"a full Block volume of %s", rig.Block, rig.Block}, {"a directory with a file of %s into an image", rig.Directory, rig.Ext4}} {
		from := d.MustCreate(t, c.from, size)
		source := d.Pool().DataPath(t, from.ID)
		if !c.from.Raw {
			source = filepath.Join(source, "data")
		}
		spread(t, source, 0, size, size)
		var ours, byFio series
		for range *repeats {
			var m rig.Move
			ours.addTime(timed(func() { m = d.BeginMove(t, from, c.to.With("erase", "remove"), size*5/4); m.Finish() }))
			d.MustDelete(t, m.To)
			file := newFile(t, d, size)
			byFio.addTime(timed(func() { fio(t, source, nil, read, read); fio(t, file, []string{"--end_fsync=1"}, write, read) }))
			rig.Check(t, os.Remove(file))
		}
		printComparison("a move of "+fmt.Sprintf(c.name, sizeText(size))+", within one node", ours, "fio: the source read twice, and the copy written, synced and read", byFio, timeAtMost(1.3))
	}
}
