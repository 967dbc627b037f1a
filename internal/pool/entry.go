package pool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// ErrChanged says that a record is no longer the version that was read.
var ErrChanged = errors.New("the record has changed")

// Entry is the directory of one record: its numbered versions, its lock files,
// its holders' notes and its spare.
//
// A directory appears with version 1 already in it, and once it has no version it
// is never used again. An Entry works through a descriptor of the directory, so a
// writer that was partitioned cannot touch a later record under the same key.
type Entry struct {
	handle *Handle
	*openEntry
}

// openEntry is what an Entry shares with the one that WithSpare returns.
type openEntry struct {
	key  string
	dir  *os.Root
	work *os.File
	own  bool // this Entry made the directory, and synced its name

	spareSpent atomic.Bool
}

var keyForm = regexp.MustCompile(`^[0-9a-f]{32}$`)

// Keys lists the pool's records in order. Litter is what else lies among them,
// such as the thumbnails of a file manager.
func (s *Handle) Keys() (keys, litter []string, err error) {
	names, err := visible(s.state(recordsDir))
	for _, name := range names {
		if keyForm.MatchString(name) {
			keys = append(keys, name)
		} else {
			litter = append(litter, name)
		}
	}
	return keys, litter, err
}

// Entry opens a record's directory, or returns fs.ErrNotExist.
func (s *Handle) Entry(key string) (*Entry, error) {
	dir, err := os.OpenRoot(s.state(recordsDir, key))
	// An NFS client may still know the name as a directory that another node has removed.
	for pause := 10 * time.Millisecond; errors.Is(err, unix.ESTALE) && pause < 2*time.Second; pause *= 3 {
		time.Sleep(pause)
		dir, err = os.OpenRoot(s.state(recordsDir, key))
	}
	if errors.Is(err, fs.ErrNotExist) {
		// Only a directory of records that is there can say that one is not.
		if _, err := os.Stat(s.state(recordsDir)); err != nil {
			return nil, fmt.Errorf("the pool's records are gone: restore them from a backup: %v", err) //nolint:errorlint // must not read as "no such record"
		}
	}
	if err != nil {
		return nil, err
	}
	return &Entry{s, &openEntry{key: key, dir: dir}}, nil
}

// NewEntry makes a record, with its work lock held, or returns fs.ErrExist.
func (s *Handle) NewEntry(key string, data []byte, withSpare bool) (*Entry, error) {
	staged := s.state(stagingDir, key+"."+rand.Text())
	if err := os.Mkdir(staged, 0o700); err != nil {
		return nil, err
	}
	e := &Entry{s, &openEntry{key: key, own: true}}
	var err error
	if e.dir, err = os.OpenRoot(staged); err == nil {
		if err = e.publish(staged, data, withSpare); err != nil {
			e.Close()
		}
	}
	if err != nil {
		_ = os.RemoveAll(staged)
		if gone(err) { // the winner of a race swept ours away
			err = fs.ErrExist
		}
		return nil, err
	}
	s.sweepStaging(key)
	return e, nil
}

func (e *Entry) publish(staged string, data []byte, withSpare bool) error {
	if withSpare {
		if err := e.makeSpare(); err != nil {
			return err
		}
	}
	if err := e.writeFile(versionName(1), data); err != nil {
		return err
	}
	if err := errors.Join(e.LockWork(), e.Sync()); err != nil {
		return err
	}
	if old, err := e.handle.Entry(e.key); err == nil {
		err = old.RemoveIfDead()
		old.Close()
		if err != nil {
			return err
		}
	}
	// A rename fails on a directory that has anything in it.
	if err := unix.Rename(staged, e.handle.state(recordsDir, e.key)); err != nil {
		return &fs.PathError{Op: "create record", Path: e.key, Err: err}
	}
	return durable.SyncDir(e.handle.state(recordsDir))
}

// sweepStaging removes what crashed or losing attempts on key left. Each is
// renamed first, so that its owner cannot publish it half emptied.
func (s *Handle) sweepStaging(key string) {
	names, _ := visible(s.state(stagingDir))
	for _, name := range names {
		if strings.HasPrefix(name, key+".") {
			path := s.state(stagingDir, name)
			if os.Rename(path, path+"~") == nil {
				_ = os.RemoveAll(path + "~")
			}
		}
	}
}

// Close lets go of the directory and of the work lock.
func (e *Entry) Close() {
	e.unlockWork()
	_ = e.dir.Close()
}

// Read returns the newest version, or fs.ErrNotExist.
func (e *Entry) Read() (data []byte, version int, err error) {
	for range 100 { // each miss means that a writer got ahead
		versions, _, err := e.list()
		if err != nil {
			return nil, 0, err
		}
		if len(versions) == 0 {
			return nil, 0, fs.ErrNotExist
		}
		version = versions[len(versions)-1]
		f, err := e.dir.Open(versionName(version))
		if err == nil {
			data, err = durable.Drain(f)
		}
		if !gone(err) {
			return data, version, err
		}
	}
	return nil, 0, fmt.Errorf("version %d of %s is listed but cannot be opened", version, e.Path())
}

// Swap publishes the successor of version, or returns ErrChanged. ErrChanged may
// also mean that the swap worked and has a successor already.
func (e *Entry) Swap(version int, data []byte) error {
	if version == 1 && !e.own { // its maker may have died before it synced the directory's name
		if err := durable.SyncDir(e.handle.state(recordsDir)); err != nil {
			return err
		}
	}
	temp, next := ".tmp"+rand.Text(), versionName(version+1)
	err := e.handle.WithRoom(func() error {
		defer e.dir.Remove(temp) //nolint:errcheck // Remove sweeps the directory in the end
		if err := e.writeFile(temp, data); err != nil {
			return err
		}
		return e.dir.Link(temp, next)
	})
	if errors.Is(err, fs.ErrExist) || gone(err) {
		return ErrChanged
	} else if err != nil {
		return err
	}
	// Old versions are removed, so a late writer can win a number that was
	// already used. Only the list can tell.
	versions, _, err := e.list()
	if err != nil {
		return err
	}
	if len(versions) == 0 || versions[len(versions)-1] != version+1 {
		return ErrChanged // ours stays: a writer that built on it has yet to find it there
	}
	if !slices.Contains(versions, version) { // the record has ended
		_ = e.dir.Remove(next)
		return ErrChanged
	}
	if err := e.Sync(); err != nil {
		return err
	}
	for _, old := range versions[:len(versions)-1] {
		_ = e.dir.Remove(versionName(old))
	}
	return nil
}

// Sync makes durable a version whose writer may have died before it could.
func (e *Entry) Sync() error {
	dir, err := e.dir.Open(".")
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Remove ends the record and frees its key. It outlasts a writer that slips
// one more version in, which would otherwise bring the record back.
func (e *Entry) Remove() error { return e.clear(true) }

// RemoveIfDead clears away a directory that has no version left.
func (e *Entry) RemoveIfDead() error { return e.clear(false) }

func (e *Entry) clear(versionsToo bool) error {
	for pause := time.Millisecond; pause < time.Second; pause *= 4 {
		versions, others, err := e.list()
		if err != nil || len(versions) > 0 && !versionsToo {
			return err
		}
		for _, version := range versions { // oldest first, so that the state never goes back
			if err := e.dir.Remove(versionName(version)); err != nil && !gone(err) {
				return err
			}
		}
		e.unlockWork() // NFS cannot remove a file that is open
		for _, name := range others {
			_ = e.dir.Remove(name)
		}
		err = unix.Rmdir(e.Path())
		if err != nil && !gone(err) && !errors.Is(err, fs.ErrExist) {
			return &fs.PathError{Op: "remove record", Path: e.Path(), Err: err}
		}
		if !errors.Is(err, fs.ErrExist) || e.superseded() {
			break
		}
		time.Sleep(pause) // a racer has made a file, or has one open
	}
	return durable.SyncDir(e.handle.state(recordsDir))
}

// SetAside frees the key of a damaged record, and keeps its directory under a hidden name.
func (e *Entry) SetAside() error {
	if err := os.Rename(e.Path(), e.handle.state(recordsDir, ".damaged-"+e.key+"-"+rand.Text()[:8])); err != nil {
		return err
	}
	return durable.SyncDir(e.handle.state(recordsDir))
}

// Files names what lies beside the record's versions, as far as that can be read.
func (e *Entry) Files() []string {
	_, others, _ := e.list()
	return others
}

// superseded reports whether the key has another directory by now, or none.
func (e *Entry) superseded() bool {
	ours, err := e.dir.Stat(".")
	current, currentErr := os.Lstat(e.Path())
	return err != nil || currentErr != nil || !os.SameFile(ours, current)
}

// Path is where the directory is, or was.
func (e *Entry) Path() string { return filepath.Join(e.handle.state(recordsDir), e.key) }

// list finds no version only in a directory that stood still. A listing is not atomic,
// and one that overlaps a swap can miss both the old version and the new.
func (e *Entry) list() (versions []int, others []string, err error) {
	versions, others, err = e.listOnce()
	for still := false; err == nil && len(versions) == 0 && !still; {
		before := e.modified()
		time.Sleep(10 * time.Millisecond) // a tick of the kernel's clock, so that a further change gets another time
		versions, others, err = e.listOnce()
		still = e.modified().Equal(before)
	}
	return versions, others, err
}

// modified is the zero time once the directory has gone. Opening it makes an NFS client ask the server.
func (e *Entry) modified() time.Time {
	dir, err := e.dir.Open(".")
	if err != nil {
		return time.Time{}
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (e *Entry) listOnce() (versions []int, others []string, err error) {
	dir, err := e.dir.Open(".")
	var names []string
	if err == nil {
		names, err = dir.Readdirnames(0)
		_ = dir.Close()
	}
	if gone(err) {
		// A stale handle may as well mean that the whole export went.
		if _, err := os.ReadFile(e.handle.state(markerFile)); err != nil {
			return nil, nil, fmt.Errorf("the pool went away: %v", err) //nolint:errorlint // must not read as "no such record"
		}
		return nil, nil, nil
	}
	for _, name := range names {
		if n, err := strconv.Atoi(strings.TrimSuffix(name, ".json")); err == nil && name == versionName(n) {
			versions = append(versions, n)
		} else {
			others = append(others, name)
		}
	}
	slices.Sort(versions)
	return versions, others, err
}

func (e *Entry) writeFile(name string, data []byte) error {
	f, err := e.dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return durable.Fill(f, data)
}

func versionName(n int) string { return strconv.Itoa(n) + ".json" }

// gone covers both ways in which a removed file answers.
func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE) }
