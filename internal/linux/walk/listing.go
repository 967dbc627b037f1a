package walk

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"
)

// Listing reads a directory of any size, a buffer at a time.
type Listing struct {
	FD        int
	buf, rest []byte
	Position  int64 // of the entry after the last one returned
}

// List opens the directory n through access, which is n.Try or n.Force.
func (n *Node) List(access func(func() error) error) (*Listing, error) {
	if n.Network && !n.CloseToOpen {
		// Fresh attributes make the client drop a listing that is out of date.
		if _, err := Stat(n.FD, "", unix.AT_STATX_FORCE_SYNC); err != nil {
			return nil, err
		}
	}
	l := &Listing{}
	err := access(func() (err error) {
		l.FD, err = Reopen(n.FD, unix.O_RDONLY|unix.O_DIRECTORY)
		return err
	})
	return l, err
}

// Next returns a name, and whether it may be a directory. After the last name
// it returns io.EOF.
func (l *Listing) Next() (name string, maybeDir bool, err error) {
	for {
		if len(l.rest) == 0 {
			if l.buf == nil {
				l.buf = make([]byte, 16<<10)
			}
			var n int
			if err := RetryEINTR(func() (err error) {
				n, err = unix.Getdents(l.FD, l.buf)
				return err
			}); err != nil {
				return "", false, err
			} else if n == 0 {
				return "", false, io.EOF
			}
			l.rest = l.buf[:n]
		}
		// struct linux_dirent64: inode, position, length, type, name.
		size := binary.NativeEndian.Uint16(l.rest[16:])
		record := l.rest[:size]
		l.rest, l.Position = l.rest[size:], int64(binary.NativeEndian.Uint64(record[8:]))
		raw, _, _ := bytes.Cut(record[19:], []byte{0})
		if name := string(raw); name != "." && name != ".." {
			return name, record[18] == unix.DT_DIR || record[18] == unix.DT_UNKNOWN, nil
		}
	}
}

// Close releases the descriptor and keeps Position. It may be called twice.
func (l *Listing) Close() {
	if l.FD >= 0 {
		unix.Close(l.FD)
	}
	l.FD, l.buf, l.rest = -1, nil, nil
}
