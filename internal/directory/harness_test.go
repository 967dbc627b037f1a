package directory

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T, root string) *pool.Handle {
	handle := &pool.Handle{Location: pool.Location{Root: root}, Name: "test"}
	check(t, os.Mkdir(handle.DataDir(), 0o700))
	return handle
}

func ext4Site(t *testing.T) *pool.Handle {
	return newSite(t, testenv.NewDisk(t, testenv.DiskOptions{FSType: "ext4", Size: 32 << 20}).Dir)
}

// newVolume returns a volume that has no storage yet, and no stored record to update.
func newVolume(t *testing.T, handle *pool.Handle, n int) *volume.Volume {
	id, err := record.ParseID(fmt.Sprintf("cs1-%016x-%032x-%012x", 1, n, n))
	check(t, err)
	return &volume.Volume{Pool: volume.OpenPool{Handle: handle}, Record: record.Record{
		ID: id, Name: "pvc", NameOnDisk: "pvc_" + id.Token(), Size: 1 << 20,
		Spec: record.Spec{Mode: record.Filesystem, Erase: record.EraseOverwrite, Permissions: 0o2777},
	}}
}

func created(t *testing.T, handle *pool.Handle, n int) *volume.Volume {
	v := newVolume(t, handle, n)
	check(t, New().Create(t.Context(), v))
	return v
}

func names(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var all []string
	for _, e := range entries {
		all = append(all, e.Name())
	}
	return filepath.Join(all...)
}
