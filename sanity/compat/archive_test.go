//go:build archive

package compat_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/scratch"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/faults"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

var archive = flag.String("archive", "", "the file to write, such as testdata/format-2.tar.gz")

func TestMain(m *testing.M) {
	faults.Launch()
	os.Exit(m.Run())
}

// TestWriteArchive has this release store a volume in every state. Run it when
// a format changes, and keep the older archives. The keys in them guard nothing.
func TestWriteArchive(t *testing.T) {
	if _, err := os.Stat(*archive); *archive == "" || err == nil {
		t.Fatal("name a new file with -archive")
	}
	dir, supervisor := rig.TempDir(t), faults.New(t)
	d := rig.Start(t, rig.Options{PoolDir: filepath.Join(dir, "pool"), StateDir: filepath.Join(dir, "state"), Launch: supervisor.Exec})
	filled := func(kind rig.Kind) rig.Volume {
		v := d.MustCreate(t, kind, 0)
		d.Fill(t, v, content)
		return v
	}
	mustRun := func(args ...string) {
		if r := d.Run(t, args...); r.Code != 0 {
			t.Fatalf("%v: %+v", args, r)
		}
	}
	// stalled makes a call fail at the steps that match.
	stalled := func(call faults.Call, path string, try func() error) {
		supervisor.Decide(func(s faults.Step) faults.Fault {
			if s.Call == call && strings.Contains(s.Path+s.To, path) {
				return faults.Fail(unix.EIO)
			}
			return faults.Pass()
		})
		defer supervisor.Decide(nil)
		if try() == nil {
			t.Fatalf("no %s of %s failed", call, path)
		}
	}

	s := stored{
		Directory: filled(rig.Directory), Ext4: filled(rig.Ext4), Block: filled(rig.Block),
		Held: filled(rig.Directory), InGrace: filled(rig.Directory.With("gracePeriod", "8000h")),
		Scrubbing: filled(rig.Directory), Verified: filled(rig.Directory), Released: filled(rig.Directory), Abandoned: filled(rig.Directory),
		Encrypted: d.MustCreate(t, rig.Block.With("encrypted", "true"), 0),
	}
	s.Snapshot = d.MustSnapshot(t, s.Directory)
	s.Clone = d.MustCreateFrom(t, rig.Request{Kind: rig.Directory, FromVolume: s.Directory.ID})
	mustRun("hold", s.Held.ID, "--reason", "an audit")
	mustRun("abandon", s.Abandoned.ID, "--reason", "a dead disk", "--yes")
	rig.WantCode(t, d.Delete(rig.Context(t), s.InGrace.ID), codes.FailedPrecondition, "grace")
	d.MustDelete(t, s.Released)
	stalled(faults.Link, "/certificates/", func() error { return d.Delete(rig.Context(t), s.Verified.ID) })

	// A link from outside stops a scrub halfway. The archive does not hold it.
	outside := filepath.Join(dir, "outside")
	rig.Check(t, os.WriteFile(outside, content, 0o644))
	rig.Check(t, os.Link(outside, filepath.Join(d.Pool().DataPath(t, s.Scrubbing.ID), "linked")))
	rig.WantCode(t, d.Delete(rig.Context(t), s.Scrubbing.ID), codes.FailedPrecondition)
	rig.Check(t, os.Remove(outside))

	s.Creating = rig.Volume{Name: "half-made", Kind: rig.Directory, Size: rig.MiB}
	supervisor.Decide(func(step faults.Step) faults.Fault {
		if step.Call == faults.Mkdir && strings.Contains(step.Path, "half-made_") {
			return faults.Kill()
		}
		return faults.Pass()
	})
	_, err := d.Create(rig.Context(t), rig.Request{Name: s.Creating.Name, Kind: s.Creating.Kind, Size: s.Creating.Size})
	rig.WantCode(t, err, codes.Unavailable)
	record := scratch.Run(t, "grep", "-rh", "-B3", `"name": "half-made"`, d.Pool().State("records"))
	s.Creating.ID = strings.Split(record[strings.Index(record, `"cs1-`)+1:], `"`)[0]

	text, err := json.MarshalIndent(s, "", "  ")
	rig.Check(t, err)
	rig.Check(t, os.WriteFile(filepath.Join(dir, "volumes.json"), text, 0o644))
	scratch.Run(t, "tar", "--sparse", "--numeric-owner", "-czf", *archive, "-C", dir, "pool", "state", "volumes.json")
}
