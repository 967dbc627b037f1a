package pool

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/space"
)

// The ledger has an empty file, <id>.<bytes>, for each volume that was reserved
// space, so that the reservations can be summed without a record being read.
type ledger struct {
	mu     sync.Mutex
	total  int64
	listed time.Time
}

// ledgerAge is how long a sum may stand in for a listing.
const ledgerAge = 10 * time.Second

// Reservation is space set aside for one volume.
type Reservation struct {
	ID    string
	Bytes int64
}

func (s *Handle) reservationPath(p Reservation) string {
	return s.state(ledgerDir, p.ID+"."+strconv.FormatInt(p.Bytes, 10))
}

// Reservations gives each volume's entry in the ledger. A listing can miss one that a
// growth renames meanwhile, or show both of its names. So it takes the largest of two listings.
func (s *Handle) Reservations() ([]Reservation, error) {
	var reservations []Reservation
	for range 2 {
		listed, err := s.listLedger()
		if err != nil {
			return nil, err
		}
		reservations = append(reservations, listed...)
	}
	slices.SortFunc(reservations, func(a, b Reservation) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(b.Bytes, a.Bytes)) })
	reservations = slices.CompactFunc(reservations, func(a, b Reservation) bool { return a.ID == b.ID })

	l := &s.pool.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total, l.listed = 0, time.Now()
	for _, p := range reservations {
		l.total += p.Bytes
	}
	return reservations, nil
}

func (s *Handle) listLedger() (reservations []Reservation, err error) {
	names, err := visible(s.state(ledgerDir))
	for _, name := range names {
		id, digits, _ := strings.Cut(name, ".")
		if bytes, err := strconv.ParseInt(digits, 10, 64); err == nil {
			reservations = append(reservations, Reservation{id, bytes})
		}
	}
	return reservations, err
}

// RoughlyReserved sums the ledger. It may miss what other processes did in the
// last few seconds.
func (s *Handle) RoughlyReserved() (int64, error) {
	l := &s.pool.ledger
	l.mu.Lock()
	old := time.Since(l.listed) > ledgerAge
	l.mu.Unlock()
	if old {
		if _, err := s.Reservations(); err != nil {
			return 0, err
		}
	}
	return l.add(0), nil
}

func (l *ledger) add(bytes int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total += bytes
	return l.total
}

// AddReservation enters a volume in the ledger, in place of its entry for before bytes
// if that is not zero.
func (s *Handle) AddReservation(p Reservation, before int64) error {
	if before != 0 {
		old, err := s.changeReservation(Reservation{p.ID, before}, func(path string) error { return os.Rename(path, s.reservationPath(p)) })
		if err != nil {
			return err
		}
		if old.Bytes != 0 {
			s.pool.ledger.add(p.Bytes - old.Bytes)
			return durable.SyncDir(s.state(ledgerDir))
		}
	}
	f, err := os.OpenFile(s.reservationPath(p), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) { // its maker may have died before the sync
		return durable.SyncDir(s.state(ledgerDir))
	} else if err != nil {
		return err
	}
	s.pool.ledger.add(p.Bytes)
	return errors.Join(f.Close(), durable.SyncDir(s.state(ledgerDir)))
}

// DropReservation takes a volume out of the ledger.
func (s *Handle) DropReservation(p Reservation) error {
	p, err := s.changeReservation(p, os.Remove)
	if err != nil || p.Bytes == 0 {
		return err
	}
	s.pool.ledger.add(-p.Bytes)
	return durable.SyncDir(s.state(ledgerDir))
}

// changeReservation runs change on the path of a volume's entry, and returns that entry,
// or the zero one if there is none. An interrupted growth may have left another size than
// the likely one. It does not stat first, as an NFS client would answer from its cache.
func (s *Handle) changeReservation(likely Reservation, change func(path string) error) (Reservation, error) {
	if err := change(s.reservationPath(likely)); !gone(err) {
		return likely, err
	}
	reservations, err := s.listLedger()
	for _, p := range reservations {
		if p.ID != likely.ID {
			continue
		}
		if err := change(s.reservationPath(p)); !gone(err) {
			return p, err
		}
	}
	return Reservation{}, err
}

// Space is the size of the pool's filesystem and how much of it is free.
func (s *Handle) Space() (total, free int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(s.Root, &st); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: s.Root, Err: err}
	}
	figures := space.Of(&st)
	return figures.Total, figures.Available, nil
}
