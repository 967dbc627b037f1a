package operator

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const freed = "a line that was freed, 32 bytes\n"

type sweepCertificate struct {
	ID, Kind, Outcome string
	Sweep             struct {
		FreeBytes, MissedBytes int64
		Mapped                 bool
	}
}

func onDisk(t *testing.T, fsType, settings string) (site, *testenv.Disk) {
	t.Parallel()
	disk := testenv.NewDisk(t, testenv.DiskOptions{FSType: fsType, Size: 400 * rig.MiB})
	pool := filepath.Join(disk.Dir, "pool")
	rig.Check(t, os.Mkdir(pool, 0o755))
	return site{rig.New(t, rig.Options{PoolDir: pool, Settings: settings}), t}, disk
}

// free writes a file of up to this size, and deletes it unscrubbed.
func free(t *testing.T, path string, size int) {
	f, err := os.Create(path)
	rig.Check(t, err)
	piece := bytes.Repeat([]byte(freed), rig.MiB/len(freed))
	for range size / rig.MiB {
		if _, err := f.Write(piece); err != nil {
			break // the disk is full
		}
	}
	rig.Check(t, f.Sync())
	rig.Check(t, f.Close())
	rig.Check(t, os.Remove(path))
	syncFS(t, filepath.Dir(path))
}

func syncFS(t *testing.T, dir string) { testenv.Run(t, "sync", "--file-system", dir) }

func freeBytes(t *testing.T, dir string) int64 {
	var st unix.Statfs_t
	syncFS(t, dir)
	rig.Check(t, unix.Statfs(dir, &st))
	return int64(st.Bavail) * st.Bsize
}

func TestASweepReachesWhatWasFreedAndSaysWhatItMissed(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs", "btrfs"} {
		// An earlier driver may have had every block, also those that the pool's reserve takes later.
		for name, earlier := range map[string]int{"by a tenant": 0, "everywhere": 400 * rig.MiB} {
			t.Run(fsType+"/"+name, func(t *testing.T) {
				s, disk := onDisk(t, fsType, "overcommit: 1")
				free(t, filepath.Join(disk.Dir, "earlier"), earlier)
				s.Start()
				v := s.claim("shop", "db")
				live, data := filepath.Join(disk.Dir, "another program's"), rig.Random(8*rig.MiB)
				free(t, s.file(v)+".old", 64*rig.MiB)
				rig.Check(t, rig.WriteAt(live, data, 0))
				before, room := testenv.Count(t, disk.Image, []byte(freed))*len(freed), freeBytes(t, disk.Dir)
				if before < 48*rig.MiB {
					t.Fatalf("only %d bytes of canary are there to begin with", before)
				}

				c := decode[sweepCertificate](t, s.ok("pools", "sweep", "pool", "--yes", "-o", "json"))
				if device := filepath.Base(testenv.Run(t, "findmnt", "--noheadings", "--output=SOURCE", disk.Dir)); fsType == "ext4" {
					if testenv.Run(t, "cat", "/sys/fs/ext4/"+device+"/reserved_clusters") == "0" {
						t.Error("its reserved clusters were not put back")
					}
				}
				left := int64(testenv.Count(t, disk.Image, []byte(freed)) * len(freed))
				t.Logf("of %d bytes of canary, %d are left; the certificate says %+v", before, left, c.Sweep)
				if c.Kind != "sweep" || c.Sweep.Mapped != (fsType != "btrfs") || left > c.Sweep.MissedBytes || (earlier == 0 || fsType == "ext4") && left > 64*rig.MiB/1000 {
					t.Error("that is too much")
				}
				s.wantIntact(v)
				if !bytes.Equal(rig.ReadAt(t, live, len(data), 0), data) {
					t.Error("a live file has changed")
				}
				if after := freeBytes(t, disk.Dir); after < room*8/10 {
					t.Errorf("%d bytes were free, and %d are", room, after)
				}
				s.ok("certificates", "verify", c.ID)
			})
		}
	}
}

func TestASweepKeepsCreatesAndPublishesOutAndAKillGivesTheRoomBack(t *testing.T) {
	s, disk := onDisk(t, "ext4", "scrub: {bytesPerSecond: 2Mi}")
	s.Start()
	v := s.claim("shop", "db")
	target := s.MustPublish(t, v)
	want(t, s.Run(t, "pools", "sweep", "pool", "--yes"), refused, "shop_db", "is published")
	s.MustUnpublish(t, v, target)
	want(t, s.Run(t, "pools", "sweep", "pool"), refused, "not confirmed")

	room := freeBytes(t, disk.Dir)
	sweep, err := rig.Exec(append([]string{rig.Binary(t), "pools", "sweep", "pool", "--yes"}, s.PoolArgs()...), io.Discard)
	rig.Check(t, err)
	defer sweep.Signal(os.Kill) //nolint:errcheck // it has ended already, unless the test fails
	rig.Eventually(t, "the sweep has taken room", func() bool { return freeBytes(t, disk.Dir) < room/2 })
	_, err = s.Create(rig.Context(t), rig.Request{Kind: rig.Directory})
	rig.WantCode(t, err, codes.Unavailable, "being swept")
	rig.WantCode(t, s.Publish(rig.Context(t), v, s.NewTarget()), codes.Unavailable, "being swept")
	want(t, s.Run(t, "pools", "sweep", "pool", "--yes"), 5, "another sweep")

	rig.Check(t, sweep.Signal(os.Kill))
	_ = sweep.Wait()
	rig.Eventually(t, "the room is back", func() bool { return freeBytes(t, disk.Dir) >= room })
	s.MustUnpublish(t, v, s.MustPublish(t, v))
	s.wantIntact(v)
	want(t, s.Run(t, "certificates", "list"), 0, "No certificates")
}

// In a container, the pool is a mount at the path that the host has it at.
func TestASweepRefusesTheFilesystemOfTheRootOrTheKubelet(t *testing.T) {
	s, disk := onDisk(t, "ext4", "overcommit: 1")
	s.Start()
	s.Args = []string{"--kubelet-dir", disk.Dir}
	if _, err := s.Ask(t, api.Request{Op: api.Sweep}); err == nil || !strings.Contains(err.Error(), "the kubelet's filesystem") {
		t.Errorf("beside the kubelet, a sweep gave %v", err)
	}
	_, err := s.Ask(t, api.Request{Op: api.Sweep, Drained: true})
	rig.Check(t, err)

	path := rig.TempDir(t)
	rig.Check(t, os.MkdirAll(disk.Dir+path, 0o755))
	rig.Check(t, unix.Mount(disk.Dir+path, path, "", unix.MS_BIND, ""))
	defer func() { rig.Check(t, unix.Unmount(path, 0)) }()
	inContainer := rig.Start(t, rig.Options{PoolDir: path})
	defer inContainer.Kill()
	want(t, inContainer.Run(t, "pools", "sweep", "default", "--yes"), refused, "the node's root filesystem", "--node-is-drained")
}

func TestAReportListsASweepBesideACaveatAndNeverClearsIt(t *testing.T) {
	s, _ := onDisk(t, "ext4", "overcommit: 1")
	s.Start()
	s.MustDelete(t, s.claim("shop", "db"))
	c := decode[sweepCertificate](t, s.ok("pools", "sweep", "pool", "--yes", "-o", "json"))
	for _, args := range [][]string{{"report", "shop"}, {"report"}, {"report", "--node", s.Node, "--node-id", s.Node}} {
		r := decode[struct {
			Erased, Sweeps    []sweepCertificate
			ErasedExceptFreed []string
		}](t, s.ok(append(args, "-o", "json")...))
		if len(r.Erased) != 1 || len(r.ErasedExceptFreed) != 1 || len(r.Sweeps) != 1 || r.Sweeps[0].ID != c.ID {
			t.Errorf("%q gives %+v", args, r)
		}
	}
	want(t, s.Run(t, "report", "shop"), 0, "older data may remain", "The limits above still stand", c.ID)
	want(t, s.Run(t, "report", "--node", "elsewhere"), notFound, "no pool is known")
	bundle := filepath.Join(t.TempDir(), "shop.tar.gz")
	want(t, s.Run(t, "certificates", "export", "--statement", "--namespace", "shop", "--file", bundle), 0, "Saved 2 certificates", "lists 1 volume")
	s.ok("certificates", "verify", bundle, "--complete")
}
