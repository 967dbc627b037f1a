package directory

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func TestAPublishedDirectoryHasItsModeAndItsFiles(t *testing.T) {
	testenv.NeedRoot(t)
	v, target := created(t, newSite(t, t.TempDir()), 1), filepath.Join(t.TempDir(), "target")
	testenv.Shell(t, v.Path(), "echo kept >file")
	check(t, New().Create(t.Context(), v))
	check(t, New().Mount(t.Context(), v, nil, volume.Target{Path: target, ReadOnly: true, Flags: []string{"noexec"}}))
	defer func() { check(t, mounts.Unmount(t.Context(), target)) }()
	if got := testenv.Shell(t, target, "stat -c %a .; cat file; test ! -w ."); got != "2777\nkept\n" {
		t.Errorf("got %q", got)
	}
}

func TestAMissingDirectoryIsReportedAndNotMadeAgain(t *testing.T) {
	v := newVolume(t, newSite(t, t.TempDir()), 1)
	err := New().Mount(t.Context(), v, nil, volume.Target{Path: filepath.Join(t.TempDir(), "target")})
	if !errors.Is(err, problem.NotFound) || !strings.Contains(err.Error(), v.NameOnDisk) || names(t, v.Pool.DataDir()) != "" {
		t.Errorf("got %v", err)
	}
	if r, _, err := New().Erase(t.Context(), v, nil, scrub.Options{}); err != nil || r.Outcome != certificate.Missing {
		t.Errorf("got %+v, %v", r, err)
	}
	check(t, os.Remove(v.Pool.DataDir()))
	if _, _, err := New().Erase(t.Context(), v, nil, scrub.Options{}); !errors.Is(err, problem.Unavailable) {
		t.Errorf("with the pool gone too: got %v", err)
	}
}

func TestASymlinkInAVolumesPlaceIsNeverFollowed(t *testing.T) {
	v, outside := newVolume(t, newSite(t, t.TempDir()), 1), t.TempDir()
	testenv.Shell(t, outside, "echo kept >file")
	check(t, os.Symlink(outside, v.Path()))
	_, _, scrubbed := New().Erase(t.Context(), v, nil, scrub.Options{})
	for _, err := range []error{scrubbed, New().Create(t.Context(), v), New().Mount(t.Context(), v, nil, volume.Target{})} {
		if !errors.Is(err, problem.Refused) {
			t.Errorf("got %v", err)
		}
	}
	if got := testenv.Shell(t, outside, "cat file"); got != "kept\n" {
		t.Errorf("got %q", got)
	}
}

func TestFreeLeavesWhatWasWrittenAfterTheScrub(t *testing.T) {
	b, v := New(), created(t, newSite(t, t.TempDir()), 1)
	testenv.Shell(t, v.Path(), "mkdir .snapshot; echo one >.snapshot/file")
	r, c, err := b.Erase(t.Context(), v, nil, scrub.Options{})
	if err != nil || r.Outcome != certificate.Scrubbed || c.Files != 1 || len(r.MayRemain) < 2 {
		t.Fatalf("got %+v, %+v, %v", r, c, err)
	}
	testenv.Shell(t, v.Pool.DataDir(), "cd .scrub_*; mkdir .snapshot; echo late >.snapshot/file")
	if err := b.Free(t.Context(), v); !errors.Is(err, volume.ErrNotEmpty) {
		t.Fatalf("got %v", err)
	}
	check(t, b.Create(t.Context(), v))
	testenv.Shell(t, v.Path(), "echo restored >file")
	if _, c, err = b.Erase(t.Context(), v, nil, scrub.Options{From: c}); err != nil || c.Files != 3 {
		t.Fatalf("got %+v, %v", c, err)
	}
	check(t, errors.Join(b.Free(t.Context(), v), b.Free(t.Context(), v)))
	if left := names(t, v.Pool.DataDir()); left != "" {
		t.Errorf("left %s", left)
	}
}

func TestAnOptionOfTheExportMustBeInEffect(t *testing.T) {
	handle := &pool.Handle{Location: pool.Location{Remote: true, MountOptions: []string{"vers=4.1", "hard", "proto=tcp6", "noac", "lookupcache=pos"}}}
	for option, want := range map[string]bool{
		"noatime": true, "nfsvers=4.1,hard": true, "nfsvers=4": true, "minorversion=1": true, "tcp": true, "intr": true, "lookupcache=positive": true,
		"nfsvers=4.2": false, "vers=3": false, "soft": false, "nolock": false, "ac": false, "rsize=4096": false,
	} {
		if _, err := bindFlags(handle, []string{option}); (err == nil) != want || err != nil && !strings.Contains(err.Error(), "pool's mountOptions") {
			t.Errorf("%s: got %v", option, err)
		}
	}
}

func TestNoexecInAnExportsOptionsStaysUnlessTheClassLiftsIt(t *testing.T) {
	handle := &pool.Handle{Location: pool.Location{Remote: true, MountOptions: []string{"vers=4.1", "noexec"}}}
	for _, class := range []string{"nodev", "exec"} {
		if flags, err := bindFlags(handle, []string{class}); err != nil || strings.Join(flags, ",") != class {
			t.Errorf("a class with %s gets %q: %v", class, flags, err)
		}
	}
}

func TestUsageIsNotWalkedForEachCall(t *testing.T) {
	b, v := &backing{}, created(t, newSite(t, t.TempDir()), 1)
	testenv.Shell(t, v.Path(), "head -c 2097152 /dev/urandom >a; ln a b; ln -s / c")
	_, first := b.meter.gauge(v)
	<-first.done
	testenv.Shell(t, v.Path(), "touch d")
	u, err := b.Usage(t.Context(), v, v.Path())
	if err != nil || u.Total != v.Size || u.Used < 2<<20 || u.Used > 3<<20 || u.Available != 0 || u.UsedInodes != 4 || b.meter.gauges[v.ID].scan != nil {
		t.Errorf("got %+v, %v", u, err)
	}
}

func TestADirectoryThatListsNothingButCannotBeRemovedIsNotScrubbedAgain(t *testing.T) {
	dir, err := walk.Top(t.TempDir())
	check(t, err)
	defer dir.Close()
	if err := CheckOnlySnapshots(t.Context(), dir, false); !errors.Is(err, problem.Refused) || errors.Is(err, volume.ErrNotEmpty) {
		t.Fatalf("got %v", err)
	}
}
