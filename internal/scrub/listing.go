package scrub

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/sys/unix"
)

// listing reads a directory of any size, a buffer at a time.
type listing struct {
	fd        int
	buf, rest []byte
	position  int64 // of the entry after the last one returned
}

// list opens n by way of access, which is n.try or n.force.
func (n *node) list(access func(func() error) error) (*listing, error) {
	if n.network {
		// Fresh attributes make the client drop a listing that is out of date.
		if _, err := stat(n.fd, "", unix.AT_STATX_FORCE_SYNC); err != nil {
			return nil, err
		}
	}
	l := &listing{}
	err := access(func() (err error) {
		l.fd, err = reopen(n.fd, unix.O_RDONLY|unix.O_DIRECTORY)
		return err
	})
	return l, err
}

// next gives a name, and whether it may be a directory. It ends with io.EOF.
func (l *listing) next() (name string, maybeDir bool, err error) {
	for {
		if len(l.rest) == 0 {
			if l.buf == nil {
				l.buf = make([]byte, 16<<10)
			}
			var n int
			if err := again(func() (err error) {
				n, err = unix.Getdents(l.fd, l.buf)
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
		l.rest, l.position = l.rest[size:], int64(binary.NativeEndian.Uint64(record[8:]))
		raw, _, _ := bytes.Cut(record[19:], []byte{0})
		if name := string(raw); name != "." && name != ".." {
			return name, record[18] == unix.DT_DIR || record[18] == unix.DT_UNKNOWN, nil
		}
	}
}

func (l *listing) close() {
	if l.fd >= 0 {
		unix.Close(l.fd)
	}
	l.fd, l.buf, l.rest = -1, nil, nil
}
