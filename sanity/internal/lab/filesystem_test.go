package lab

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCountFindsEachNeedleOfItsStretchOnce(t *testing.T) {
	const mib = 1 << 20
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	Require(t, err)
	defer disk.Close()
	f, needle := filesystem{offset: 2 * mib, size: 64 * mib}, []byte("canary")
	inside := []int64{2 * mib, 3*mib - 3, 4 * mib, 40*mib + 5, 66*mib - 6}
	for _, at := range append([]int64{2*mib - 6, 66 * mib}, inside...) {
		_, err := disk.WriteAt(needle, at)
		Require(t, err)
	}
	if n, err := f.count(disk.Name(), needle); n != len(inside) || err != nil {
		t.Fatalf("got %d, %v; want %d", n, err, len(inside))
	}
}
