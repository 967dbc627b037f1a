package pool

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
)

// The reserve lets a delete write its records on a pool that is full. It comes
// in pieces, so that it holds inodes too, and so that a tenant who takes every
// freed block does not get all of it at once.
const (
	reservePieces    = 32
	reservePieceSize = 256 << 10
)

// dropShortPieces removes those that a crash left without their blocks.
func (s *Site) dropShortPieces() {
	pieces, _ := os.ReadDir(s.state(reserveDir))
	for _, piece := range pieces {
		if info, err := piece.Info(); err == nil && info.Size() < reservePieceSize {
			_ = os.Remove(s.state(reserveDir, piece.Name()))
		}
	}
}

// Replenish makes the missing pieces of the reserve, as far as there is room.
func (s *Site) Replenish() {
	if names, err := visible(s.state(reserveDir)); err != nil || len(names) >= reservePieces {
		return
	}
	for i := range reservePieces {
		path := s.state(reserveDir, strconv.Itoa(i))
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			continue
		}
		if err = unix.Fallocate(int(f.Fd()), 0, 0, reservePieceSize); errors.Is(err, unix.EOPNOTSUPP) {
			_, err = f.Write(make([]byte, reservePieceSize))
		}
		if errors.Join(err, f.Close()) != nil {
			_ = os.Remove(path)
			return
		}
	}
}

// MakeRoom gives up a piece of the reserve, and reports whether one was left.
func (s *Site) MakeRoom() bool {
	names, _ := visible(s.state(reserveDir))
	for _, name := range names {
		if os.Remove(s.state(reserveDir, name)) == nil {
			// ext4 hands out freed blocks only after a commit.
			_ = durable.SyncDir(s.state(reserveDir))
			return true
		}
	}
	return false
}

// WithRoom repeats a small write, at the reserve's cost, while the pool is full.
func (s *Site) WithRoom(write func() error) error {
	for {
		if err := write(); !Full(err) || !s.MakeRoom() {
			return err
		}
	}
}

// Full reports whether err says that there is no room.
func Full(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
