// Package compat_test holds each release to the promises of the earlier ones:
// what they stored still opens, and what they offered is still there.
package compat_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/need"
	"github.com/cleanslate-csi/cleanslate/internal/scratch"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// stored is what an archive's volumes.json holds: each volume by its part in the story.
type stored struct {
	Directory, Ext4, Block, Encrypted, Clone rig.Volume
	Held, InGrace                            rig.Volume
	Creating, Scrubbing, Verified            rig.Volume
	Released, Abandoned                      rig.Volume
	Snapshot                                 string
}

// content is what every filled volume holds.
var content = bytes.Repeat([]byte("stored by an earlier release.\n\x00\xff"), 256)

// eachRelease unpacks each archive of a pool and its state directory, and serves it.
func eachRelease(t *testing.T, test func(*testing.T, *rig.Driver, stored)) {
	need.Tools(t, "tar")
	archives, _ := filepath.Glob("testdata/*.tar.gz")
	if len(archives) == 0 {
		t.Fatal("no archive in testdata")
	}
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			dir := rig.TempDir(t)
			scratch.Run(t, "tar", "-xpzf", archive, "-C", dir)
			var s stored
			text, err := os.ReadFile(filepath.Join(dir, "volumes.json"))
			rig.Check(t, err)
			rig.Check(t, json.Unmarshal(text, &s))
			test(t, rig.Start(t, rig.Options{PoolDir: filepath.Join(dir, "pool"), StateDir: filepath.Join(dir, "state")}), s)
		})
	}
}

func TestStoredVolumesOpenWhole(t *testing.T) {
	need.Loop(t)
	eachRelease(t, func(t *testing.T, d *rig.Driver, s stored) {
		restored := d.MustCreateFrom(t, rig.Request{Kind: s.Directory.Kind, FromSnapshot: s.Snapshot})
		for _, v := range []rig.Volume{s.Directory, s.Ext4, s.Block, s.Clone, s.Held, s.InGrace, restored} {
			d.WantFilled(t, v, content)
		}
	})
}

func TestStoredNamesFindTheirVolumes(t *testing.T) {
	eachRelease(t, func(t *testing.T, d *rig.Driver, s stored) {
		for _, v := range []rig.Volume{s.Directory, s.Ext4, s.Block, s.Encrypted, s.Creating} {
			if again := d.MustCreateFrom(t, rig.Request{Name: v.Name, Kind: v.Kind, Size: v.Size}); again.ID != v.ID {
				t.Errorf("%s is now %s, was %s", v.Name, again.ID, v.ID)
			}
		}
	})
}

func TestStoredDeletesGoOnWhereTheyWere(t *testing.T) {
	eachRelease(t, func(t *testing.T, d *rig.Driver, s stored) {
		rig.WantCode(t, d.Delete(rig.Context(t), s.Held.ID), codes.FailedPrecondition, "an audit")
		rig.Check(t, d.Delete(rig.Context(t), s.Released.ID))
		if c := d.MustDelete(t, s.Abandoned); c.Outcome != certificate.Abandoned || len(d.Pool().DataPaths(t, s.Abandoned.ID)) != 1 {
			t.Errorf("abandoned: %+v", c)
		}
		// One file of the scrubbing volume was done, and one is left.
		for v, files := range map[*rig.Volume]int64{&s.Scrubbing: 2, &s.Verified: 1, &s.Released: 1} {
			if c := d.MustDelete(t, *v); c.Outcome != certificate.Scrubbed || c.FilesVerified != files || c.KeyID != d.Pool().MustCertificate(t, s.Released.ID).KeyID {
				t.Errorf("%s: %+v", v.Name, c)
			}
		}
		if c := d.MustDelete(t, s.Directory); len(c.Copies) != 2 {
			t.Errorf("the snapshot and the clone are not in %+v", c)
		}
		c := d.MustDelete(t, s.Encrypted)
		if keys, _ := os.ReadDir(filepath.Join(d.StateDir, "volume-keys")); !c.KeyDestroyed || len(keys) > 0 {
			t.Errorf("got %+v, and keys %v", c, keys)
		}
	})
}

func TestCommandsReadWhatWasStored(t *testing.T) {
	eachRelease(t, func(t *testing.T, d *rig.Driver, s stored) {
		if r := d.Run(t, "certificates", "verify"); r.Code != 0 {
			t.Errorf("%+v", r)
		}
		listing := d.Run(t, "volumes", "-o", "json").Stdout
		for _, want := range []string{s.Creating.ID, s.Scrubbing.ID, s.Verified.ID, s.Snapshot, "an audit", "graceEnds"} {
			if !strings.Contains(listing, want) {
				t.Errorf("%s is not in\n%s", want, listing)
			}
		}
	})
}
