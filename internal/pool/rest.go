package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// A sweep fills a local pool. It has a lock on the pool's state directory alone, which
// creates and publishes share, so whichever process ends lets the others go on.

// KeepSweepsOut refuses while the pool is being swept.
func (s *Handle) KeepSweepsOut() (done func(), err error) {
	if !s.Remote {
		if done, err = s.flock(unix.LOCK_SH); err == nil {
			return done, nil
		} else if errors.Is(err, ErrLocked) {
			return nil, problem.Unavailable.Errorf("pool %s is being swept, which fills it: retry when that has ended", s.Name)
		}
	}
	return func() {}, nil // where there are no such locks, no sweep can begin
}

// KeepAtRest refuses while a sweep, a create or a publish is under way.
func (s *Handle) KeepAtRest() (done func(), err error) {
	if done, err = s.flock(unix.LOCK_EX); errors.Is(err, ErrLocked) {
		err = problem.InProgress.Errorf("pool %s is busy with a create, a publish or another sweep: retry", s.Name)
	}
	return done, err
}

func (s *Handle) flock(how int) (unlock func(), err error) {
	dir, err := os.Open(s.state())
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), how|unix.LOCK_NB); err != nil {
		dir.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: dir.Name(), Err: err}
	}
	return func() {
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) // a child between its fork and its exec has the descriptor too
		dir.Close()
	}, nil
}

// IdleFiles lists the reserve and the spares, which take room and are never written.
func (s *Handle) IdleFiles() (paths []string, err error) {
	pieces, err := visible(s.state(reserveDir))
	for _, name := range pieces {
		paths = append(paths, s.state(reserveDir, name))
	}
	keys, _, keysErr := s.Keys()
	for _, key := range keys {
		paths = append(paths, filepath.Join(s.state(recordsDir, key), spareFile))
	}
	return paths, errors.Join(err, keysErr)
}

// Others lists what lies in the pool's root beside its own directories.
func (s *Handle) Others() (names []string, err error) {
	entries, err := os.ReadDir(s.Root)
	for _, e := range entries {
		if name := e.Name(); name != record.StateDir && name != record.DataDir && name != "lost+found" {
			names = append(names, name)
		}
	}
	return names, err
}

const retiredFile = "retired.json"

type retirement struct {
	Format int       `json:"format"`
	Since  time.Time `json:"since"`
}

// Retired reports whether the pool takes no new volumes.
func (s *Handle) Retired() (bool, error) {
	_, err := os.Lstat(s.state(retiredFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// SetRetired takes the pool out of provisioning, or puts it back.
func (s *Handle) SetRetired(retired bool) error {
	data, err := durable.Encode(retirement{record.Format, time.Now().UTC()})
	if err == nil && retired {
		err = s.createOnce(s.state(retiredFile), data)
	} else if err == nil {
		err = os.Remove(s.state(retiredFile))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) && (retired || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	return durable.SyncDir(s.state())
}
