package recycle

import (
	"context"
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func foreign(t *testing.T, script string) *volume.Volume {
	v := newVolume(t, newSite(t, t.TempDir()), 1)
	v.Foreign.Path = filepath.Join(t.TempDir(), "pv")
	check(t, os.Mkdir(v.Foreign.Path, 0o750))
	testenv.Shell(t, v.Foreign.Path, script)
	var root unix.Stat_t
	check(t, unix.Stat(v.Foreign.Path, &root))
	v.Scrub.RootMode = uint16(root.Mode) // as there is no stored record to note it in
	return v
}

func recycler(released *error) volume.Recycler {
	return New(func(_ context.Context, at record.Foreign, fn func(string) error) error {
		if _, err := os.Stat(at.Path); err != nil {
			return err
		}
		return fn(at.Path)
	}, func(context.Context, record.Record) error { return *released })
}

func TestRecyclingKeepsOnlyTheRoot(t *testing.T) {
	v, e := foreign(t, "mkdir -p .snapshot d; echo 1 >.snapshot/f; echo 2 >d/f; echo 3 >.f; chmod 2750 ."), recycler(new(error))
	r, c, err := e.Erase(t.Context(), v, nil, scrub.Options{})
	if err != nil || r.Outcome != certificate.Scrubbed || c.Files != 3 {
		t.Fatalf("got %+v, %+v, %v", r, c, err)
	}
	check(t, errors.Join(e.Free(t.Context(), v), e.Free(t.Context(), v)))
	if got := testenv.Shell(t, v.Foreign.Path, "ls -A; stat -c %a ."); got != "2750\n" {
		t.Errorf("got %q", got)
	}
	v.Foreign.RemoveRoot = true
	check(t, errors.Join(e.Free(t.Context(), v), e.Free(t.Context(), v)))
	if left := names(t, filepath.Dir(v.Foreign.Path)); left != "" {
		t.Errorf("left %s", left)
	}
	if _, _, err := e.Erase(t.Context(), v, nil, scrub.Options{}); err == nil {
		t.Error("a root that is not there was scrubbed")
	}
}

// recycling gives a way to recycle one tenancy, each time in a new process.
func recycling(t *testing.T, at record.Foreign) func(volume.Recycler) (certificate.Certificate, error) {
	_, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	state := t.TempDir()
	c, pins := config.Pool{Name: "pool", Directory: t.TempDir()}, pool.PinDir(state)
	return func(e volume.Recycler) (certificate.Certificate, error) {
		return volume.New(volume.Options{
			Node: "node", StateDir: state, Recycler: e, Installation: pins.Installation,
			Pools:      []*volume.Pool{{Pool: pool.New(c, pool.Directory(c.Directory), pins, pool.Controller)}},
			SigningKey: func(context.Context) (ed25519.PrivateKey, error) { return key, nil },
		}).Recycle(t.Context(), "", volume.Tenancy{PV: "pv", Foreign: at})
	}
}

func TestARootThatAnInterruptedGatheringOpenedUpGetsItsModeBack(t *testing.T) {
	at, killed := foreign(t, "echo old >file; chmod 2750 .").Foreign, errors.New("killed")
	recycle := recycling(t, at)
	if _, err := recycle(interrupted{recycler(new(error)), killed}); !errors.Is(err, killed) {
		t.Fatalf("got %v", err)
	}
	testenv.Shell(t, at.Path, "chmod 00777 .") // as a move under root_squash leaves it, if it is killed
	_, err := recycle(recycler(new(error)))
	check(t, err)
	if got := testenv.Shell(t, at.Path, "ls -A; stat -c %a ."); got != "2750\n" {
		t.Errorf("got %q", got)
	}
}

func TestInvariant1AnOldCertificateDoesNotHandOnAPVThatHoldsDataAgain(t *testing.T) {
	var released error
	at := foreign(t, "echo old >file").Foreign
	recycle, e := recycling(t, at), recycler(&released)
	first, err := recycle(e)
	check(t, err)
	released = errors.New("claimed again")
	testenv.Shell(t, at.Path, "echo new >file")
	if _, err := recycle(e); !errors.Is(err, released) || testenv.Shell(t, at.Path, "cat file; rm file") != "new\n" {
		t.Fatalf("with a new tenant: %v", err)
	}
	released = nil
	if again, err := recycle(e); err != nil || !again.Finished.Equal(first.Finished) {
		t.Fatalf("an empty PV got a second certificate: %+v, %v", again, err)
	}
	private := ".cleanslate-scrub_" + first.ID[len(first.ID)-12:]
	for _, restore := range []string{"echo 1 >a; echo 2 >b", "mkdir " + private + "; cd " + private + "; echo 1 >a; echo 2 >b"} {
		testenv.Shell(t, at.Path, restore)
		if c, err := recycle(e); err != nil || c.FilesVerified != 2 || names(t, at.Path) != "" {
			t.Fatalf("after %q: %+v, %v, and it holds %q", restore, c, err, names(t, at.Path))
		}
	}
}

func TestARecycleThatRemovedItsRootCanBeRepeated(t *testing.T) {
	at := foreign(t, "echo old >file").Foreign
	at.RemoveRoot = true
	recycle := recycling(t, at)
	for range 2 {
		if c, err := recycle(recycler(new(error))); err != nil || c.FilesVerified != 1 {
			t.Fatalf("got %+v, %v", c, err)
		}
	}
}

// interrupted fails at the first entry that it gathers.
type interrupted struct {
	volume.Recycler
	cause error
}

func (e interrupted) Erase(ctx context.Context, v *volume.Volume, locked *os.File, o scrub.Options) (record.Result, record.Checkpoint, error) {
	o.Throttle = func(context.Context, int) error { return e.cause }
	return e.Recycler.Erase(ctx, v, locked, o)
}

func TestAnOldScrubNeverTouchesANewTenantsFiles(t *testing.T) {
	var released error
	v, e, claimed := foreign(t, "echo old >file"), recycler(&released), errors.New("claimed again")
	_, _, err := e.Erase(t.Context(), v, nil, scrub.Options{Throttle: func(_ context.Context, bytes int) error {
		if bytes == 0 {
			return nil
		}
		released = claimed
		return os.WriteFile(filepath.Join(v.Foreign.Path, "file"), []byte("new"), 0o644)
	}})
	if !errors.Is(err, claimed) {
		t.Errorf("scrub: got %v", err)
	}
	// ErrNotEmpty would take the result away from the old tenancy.
	if err := e.Free(t.Context(), v); !errors.Is(err, claimed) || errors.Is(err, volume.ErrNotEmpty) {
		t.Errorf("free: got %v", err)
	}
	released = nil
	if err := e.Free(t.Context(), v); !errors.Is(err, volume.ErrNotEmpty) {
		t.Errorf("free, were the file the old tenant's: got %v", err)
	}
	if got := testenv.Shell(t, v.Foreign.Path, "ls -A; cat file"); got != "file\nnew" {
		t.Errorf("got %q", got)
	}
}

func TestAGatheringThatHadToWaitAsksAgain(t *testing.T) {
	var released error
	v, claimed := foreign(t, "echo old >file"), errors.New("claimed again")
	_, _, err := recycler(&released).Erase(t.Context(), v, nil, scrub.Options{Throttle: func(context.Context, int) error {
		if released != nil {
			return nil
		}
		released = claimed
		time.Sleep(releaseHolds)
		return os.WriteFile(filepath.Join(v.Foreign.Path, "file"), []byte("new"), 0o644)
	}})
	if got, _ := os.ReadFile(filepath.Join(v.Foreign.Path, "file")); !errors.Is(err, claimed) || string(got) != "new" {
		t.Errorf("got %v, and the new tenant's file holds %q", err, got)
	}
}

func TestAPathThatMeetsAPoolIsNotRecycled(t *testing.T) {
	for name, c := range map[string]struct{ state, root string }{
		"a marker":           {state: "mkdir .cleanslate; echo {} >.cleanslate/pool.json"},
		"a damaged marker":   {state: "mkdir -p .cleanslate/pool.json"},
		"a lost marker":      {state: "mkdir -p .cleanslate/records"},
		"a marker elsewhere": {state: "ln -s elsewhere .cleanslate"},
		"lost state":         {state: "touch cleanslate-volumes/shop_db_81d2c4e07a93.img"},
		"inside a pool":      {state: "true", root: "a/cleanslate-volumes/v"},
	} {
		v := foreign(t, "mkdir -p a/cleanslate-volumes/v; cd a; echo kept >cleanslate-volumes/v/file; "+c.state)
		base := v.Foreign.Path
		v.Foreign.Path = filepath.Join(base, c.root)
		if _, _, err := recycler(new(error)).Erase(t.Context(), v, nil, scrub.Options{}); !errors.Is(err, problem.Refused) {
			t.Fatalf("%s: got %v", name, err)
		}
		if got := testenv.Shell(t, base, "cat a/cleanslate-volumes/v/file"); got != "kept\n" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAnInterruptedScrubEmptiesItsFolderAfterThePVHasMovedOn(t *testing.T) {
	v, claimed := foreign(t, "echo new >file"), errors.New("claimed again")
	testenv.Shell(t, v.Foreign.Path, "mkdir "+privateDir(v)+"; echo old >"+privateDir(v)+"/file")
	if _, c, err := recycler(&claimed).Erase(t.Context(), v, nil, scrub.Options{}); !errors.Is(err, claimed) || c.Files != 1 {
		t.Errorf("got %+v, %v", c, err)
	}
	if got := testenv.Shell(t, v.Foreign.Path, "ls -A; cat file"); got != "file\nnew\n" {
		t.Errorf("got %q", got)
	}
}

func TestFoldersThatAreOnlyNamedLikeAPoolsAreRecycled(t *testing.T) {
	v := foreign(t, "mkdir -p .cleanslate a/cleanslate-volumes b/cleanslate-volumes; echo 1 >.cleanslate/f; echo 2 >a/cleanslate-volumes/f; echo 3 >b/.cleanslate")
	if _, c, err := recycler(new(error)).Erase(t.Context(), v, nil, scrub.Options{}); err != nil || c.Files != 3 {
		t.Fatalf("got %+v, %v", c, err)
	}
}
