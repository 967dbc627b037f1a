package rig

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// Random gives bytes that nothing else holds.
func Random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // documented never to fail
	return data
}

// DataFile is where Write and Read go: the device itself, or one file in the volume.
func DataFile(v Volume, target string) string {
	if v.Kind.Raw {
		return target
	}
	return filepath.Join(target, "data")
}

// WriteAt writes durably into a file, which it makes if need be, or a device.
func WriteAt(path string, data []byte, offset int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, offset); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// ReadAt reads exactly size bytes.
func ReadAt(t testing.TB, path string, size int, offset int64) []byte {
	t.Helper()
	f, err := os.Open(path)
	Check(t, err)
	defer f.Close()
	data := make([]byte, size)
	_, err = f.ReadAt(data, offset)
	Check(t, err)
	return data
}

// Write puts data at the start of a published volume's DataFile.
func Write(t testing.TB, v Volume, target string, data []byte) {
	t.Helper()
	Check(t, WriteAt(DataFile(v, target), data, 0))
}

// WantData ends the test unless the volume holds what Write put there.
func WantData(t testing.TB, v Volume, target string, data []byte) {
	t.Helper()
	if !bytes.Equal(ReadAt(t, DataFile(v, target), len(data), 0), data) {
		t.Fatalf("%s at %s does not hold what was written", v.Name, target)
	}
}

// Fill publishes a volume, writes data and unpublishes.
func (d *Driver) Fill(t testing.TB, v Volume, data []byte) {
	t.Helper()
	target := d.MustPublish(t, v)
	Write(t, v, target, data)
	d.MustUnpublish(t, v, target)
}

// WantFilled publishes a volume, checks what Fill wrote and unpublishes.
func (d *Driver) WantFilled(t testing.TB, v Volume, data []byte) {
	t.Helper()
	target := d.MustPublish(t, v)
	WantData(t, v, target, data)
	d.MustUnpublish(t, v, target)
}

// SizeAt is the size of the device at target, or of the filesystem there.
func SizeAt(t testing.TB, v Volume, target string) int64 {
	t.Helper()
	if !v.Kind.Raw {
		var st unix.Statfs_t
		Check(t, unix.Statfs(target, &st))
		return int64(st.Blocks) * st.Frsize
	}
	f, err := os.Open(target)
	Check(t, err)
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	Check(t, err)
	return size
}

// AsUser runs do with the file permissions of a user who is not root.
func AsUser(id int, do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		err := errors.Join(unix.Setfsgid(id), unix.Setfsuid(id))
		if err == nil {
			err = do()
		}
		done <- err
	}()
	return <-done
}

// Search counts needle in a disk or its image. It skips holes, so needle must
// not start with a zero byte.
func Search(t testing.TB, path string, needle []byte) (count int) {
	t.Helper()
	const step = MiB
	f, err := os.Open(path)
	Check(t, err)
	defer f.Close()
	window := make([]byte, step+len(needle)-1) // holds every needle that starts in its first step
	for at := int64(0); ; at += step {
		if next, err := f.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return count
		} else if err == nil { // a device has no holes to tell of
			at = next
		}
		n, err := f.ReadAt(window, at)
		count += bytes.Count(window[:n], needle)
		if errors.Is(err, io.EOF) {
			return count
		}
		Check(t, err)
	}
}
