package pool

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func poolAt(root, state string, role Role) *Pool {
	return New(config.Pool{Name: "fast", Directory: root}, Directory(root), PinDir(state), role)
}

func open(t *testing.T, p *Pool) *Handle {
	t.Helper()
	handle, err := p.Open(t.Context())
	must(t, err)
	return handle
}

func newRecord(t *testing.T, data string) (*Handle, *Entry) {
	t.Helper()
	handle := open(t, poolAt(t.TempDir(), t.TempDir(), Controller))
	e, err := handle.NewEntry("key", []byte(data), true)
	must(t, err)
	t.Cleanup(e.Close)
	return handle, e
}

func reopen(t *testing.T, handle *Handle) *Entry {
	t.Helper()
	e, err := handle.Entry("key")
	must(t, err)
	t.Cleanup(e.Close)
	return e
}

func wantRecord(t *testing.T, e *Entry, want string) {
	t.Helper()
	if data, _, err := e.Read(); err != nil || string(data) != want {
		t.Fatalf("the record is %q, %v; want %q", data, err, want)
	}
}

func TestAnEmptyDirectoryNeverPassesForAPinnedPool(t *testing.T) {
	state, empty := t.TempDir(), t.TempDir()
	open(t, poolAt(t.TempDir(), state, Controller))
	_, err := poolAt(empty, state, Controller).Open(t.Context())
	if entries, _ := os.ReadDir(empty); !errors.Is(err, problem.Unavailable) || len(entries) > 0 {
		t.Fatalf("got %v, and the directory holds %v", err, entries)
	}
}

func TestAnotherPoolNeverPassesForAPinnedOneUntilItIsReplaced(t *testing.T) {
	state, other := t.TempDir(), t.TempDir()
	ours := poolAt(t.TempDir(), state, Controller)
	open(t, ours)
	want := open(t, poolAt(other, t.TempDir(), Controller)).Identity
	p := poolAt(other, state, Controller)
	if _, err := p.Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error that names the other pool", err)
	}
	if err := ours.Replace(t.Context()); !errors.Is(err, problem.Refused) {
		t.Fatalf("replacing a pool that is there: %v", err)
	}
	must(t, poolAt(other, state, Command).Replace(t.Context()))
	if got := open(t, p).Identity; got != want {
		t.Fatalf("the pool is %s, want %s", got, want)
	}
}

func TestOnlyAFounderMakesAPool(t *testing.T) {
	root := t.TempDir()
	for _, role := range []Role{Node, Command} {
		_, err := poolAt(root, t.TempDir(), role).Open(t.Context())
		if entries, _ := os.ReadDir(root); err == nil || len(entries) > 0 {
			t.Fatalf("role %d: got %v, and the directory holds %v", role, err, entries)
		}
	}
}

func TestFoundersThatRaceAgreeOnOnePool(t *testing.T) {
	root, state := t.TempDir(), t.TempDir()
	identities := make([]string, 8)
	var wg sync.WaitGroup
	for i := range identities {
		wg.Go(func() {
			if handle, err := poolAt(root, state, Controller).Open(t.Context()); err != nil {
				t.Error(err)
			} else {
				identities[i] = handle.Identity
			}
		})
	}
	wg.Wait()
	for _, identity := range identities {
		if identity != identities[0] {
			t.Fatalf("got %v", identities)
		}
	}
}

func TestAPoolThatLostItsMarkerAndPinIsNotMarkedAnew(t *testing.T) {
	handle, _ := newRecord(t, "one")
	must(t, os.Remove(handle.state(markerFile)))
	if _, err := poolAt(handle.Root, t.TempDir(), Controller).Open(t.Context()); err == nil || !strings.Contains(err.Error(), "restore") {
		t.Fatalf("got %v", err)
	}
}

func TestANewerMarkerIsRefused(t *testing.T) {
	handle, _ := newRecord(t, "one")
	must(t, os.WriteFile(filepath.Join(handle.Root, record.StateDir, markerFile), []byte(`{"format": 2}`), 0o600))
	if _, err := poolAt(handle.Root, t.TempDir(), Controller).Open(t.Context()); !errors.Is(err, problem.Refused) {
		t.Fatalf("got %v", err)
	}
}

type hungSource struct {
	Directory
	back chan struct{}
}

func (h hungSource) Reach(ctx context.Context) (Location, error) {
	<-h.back
	return h.Directory.Reach(ctx)
}

func TestCallersOfAHungPoolShareOneGoroutine(t *testing.T) {
	source := hungSource{Directory(t.TempDir()), make(chan struct{})}
	p := New(config.Pool{Name: "nas"}, source, PinDir(t.TempDir()), Controller)
	before := runtime.NumGoroutine()
	for range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
		if _, err := p.Open(ctx); !errors.Is(err, problem.Unavailable) {
			t.Fatalf("got %v", err)
		}
		cancel()
	}
	if more := runtime.NumGoroutine() - before; more > 20 {
		t.Fatalf("%d more goroutines", more)
	}
	close(source.back)
	open(t, p)
}

func TestWritersThatRaceLoseNoUpdate(t *testing.T) {
	handle, e := newRecord(t, "")
	var wg sync.WaitGroup
	for writer := range 4 {
		mine := reopen(t, handle)
		wg.Go(func() {
			for n := 0; n < 10; {
				mark := "<" + strconv.Itoa(writer*10+n) + ">"
				data, version, err := mine.Read()
				if err == nil && strings.Contains(string(data), mark) {
					n++
				} else if err == nil {
					if err = mine.Swap(version, append(data, mark...)); err == nil {
						n++
					}
				}
				if err != nil && !errors.Is(err, ErrChanged) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	if data, _, err := e.Read(); err != nil || strings.Count(string(data), "<") != 40 {
		t.Fatalf("got %s, %v; want 40 marks", data, err)
	}
}

func TestALateWriterCannotWinANumberThatWasUsed(t *testing.T) {
	handle, e := newRecord(t, "one")
	must(t, e.Swap(1, []byte("two")))
	must(t, e.Swap(2, []byte("three")))
	if err := reopen(t, handle).Swap(1, []byte("late")); !errors.Is(err, ErrChanged) {
		t.Fatalf("got %v", err)
	}
	wantRecord(t, e, "three")
	// It cannot tell this from a swap that another writer has built on, and
	// that writer takes a missing predecessor for the end of the record.
	if versions, _, err := e.list(); err != nil || len(versions) != 2 {
		t.Fatalf("got %v, %v", versions, err)
	}
}

func TestALateWriterCannotTouchALaterRecordOfTheSameKey(t *testing.T) {
	handle, e := newRecord(t, "old")
	late := reopen(t, handle)
	must(t, e.Remove())
	successor, err := handle.NewEntry("key", []byte("new"), true)
	must(t, err)
	defer successor.Close()
	if err := late.Swap(1, []byte("late")); !errors.Is(err, ErrChanged) {
		t.Fatalf("got %v", err)
	}
	must(t, late.Remove())
	wantRecord(t, reopen(t, handle), "new")
}

func TestAKeyHasOneRecord(t *testing.T) {
	handle, e := newRecord(t, "one")
	if _, err := handle.NewEntry("key", []byte("another"), true); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("got %v", err)
	}
	wantRecord(t, e, "one")
	if left, _ := os.ReadDir(handle.state(stagingDir)); len(left) > 0 {
		t.Fatalf("left behind: %v", left)
	}
}

func TestTheMakerOfARecordHoldsItsWorkLock(t *testing.T) {
	handle, e := newRecord(t, "one")
	other := reopen(t, handle)
	if err := other.LockWork(); !errors.Is(err, ErrLocked) {
		t.Fatalf("got %v", err)
	}
	e.unlockWork()
	must(t, other.LockWork())
}

func TestAMissingFolderOfRecordsIsNotAMissingRecord(t *testing.T) {
	handle, _ := newRecord(t, "one")
	must(t, os.Rename(handle.state(recordsDir), handle.state("elsewhere")))
	if _, err := handle.Entry("key"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("got %v", err)
	}
}

func TestAWriteThatOutlastsTheReserveNamesTheFix(t *testing.T) {
	handle, _ := newRecord(t, "one")
	if err := handle.WithRoom(func() error { return unix.ENOSPC }); !durable.Full(err) || !strings.Contains(err.Error(), "free a few megabytes") {
		t.Fatalf("got %v", err)
	}
}

// With this many files a listing takes several calls, as any may on NFS.
func TestARecordThatIsBeingChangedIsNeverTakenForDead(t *testing.T) {
	_, e := newRecord(t, "live")
	for i := range 1000 {
		must(t, os.WriteFile(filepath.Join(e.Path(), "fact-"+strconv.Itoa(i)), nil, 0o600))
	}
	before := len(e.Files())
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		var err error
		for n := 1; err == nil && ctx.Err() == nil; n++ { // a swap, without its syncs
			err = os.Rename(filepath.Join(e.Path(), versionName(n)), filepath.Join(e.Path(), versionName(n+1)))
		}
		ended <- err
	}()
	for range 100 {
		must(t, e.RemoveIfDead())
	}
	stop()
	if must(t, <-ended); len(e.Files()) != before {
		t.Errorf("%d of the record's %d files are left", len(e.Files()), before)
	}
}
