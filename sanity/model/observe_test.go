package model

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// writeSize is a page, so that the model knows what a scrub has to cover.
var writeSize = os.Getpagesize()

// differs says how the pool and the targets are not as s has them.
func (w *world) differs(s state) error {
	var live []audit.Live
	var mounted int
	for _, t := range s {
		if live = append(live, audit.LiveVolume(t.Volume)); t.isSnapshot {
			live[len(live)-1].Promised = 0
		}
		for n, want := range t.published {
			var st unix.Statx_t
			err := unix.Statx(unix.AT_FDCWD, w.target(t.ID, n), 0, 0, &st)
			if is := err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0; is != want {
				return fmt.Errorf("%s is mounted at target %d: %t, and in the model: %t", t.ID, n, is, want)
			} else if is {
				mounted++
			}
		}
	}
	if entries, _ := os.ReadDir(w.TargetDir()); len(entries) != mounted {
		return fmt.Errorf("the model has %d targets, and there are %v", mounted, entries)
	}
	return audit.Holds(w.Pool(), live...)
}

func (w *world) checkReleased(t thing) {
	w.released[t.Name] = t
	w.seen.add("certificates checked", 1)
	got, err := audit.Released(w.Pool(), t.ID)
	want := audit.Totals{Files: int64(len(t.content)), Bytes: int64(len(t.content) * writeSize)}
	if !t.Kind.IsDirectory() {
		want.Files = 1
	}
	if t.Kind.FSType != "" { // its filesystem takes blocks too
		want.Bytes = max(want.Bytes, got.Bytes)
	}
	if err != nil || got != want {
		w.t.Errorf("%s is certified with %+v, and the model has %+v: %v", t.ID, got, want, err)
	}
}

// published is the first volume from a slot on that is published, if any is.
func (w *world) published(slot int) thing {
	for i := range slots {
		if t := w.state[nameOf((slot+i)%slots)]; t.inUse() {
			return t
		}
	}
	return thing{}
}

// open gives the place of a volume's nth write.
func (w *world) open(t thing, n, flag int) (*os.File, int64) {
	path, offset := w.target(t.ID, slices.Index(t.published[:], true)), int64(n*3*writeSize)
	if !t.Kind.Raw {
		path, offset = filepath.Join(path, strconv.Itoa(n)), 0
	}
	f, err := os.OpenFile(path, flag, 0o644)
	rig.Check(w.t, err)
	return f, offset
}

func (w *world) write(slot int) {
	t := w.published(slot)
	if !t.inUse() {
		w.list()
		return
	}
	c := audit.NewCanary()
	f, offset := w.open(t, len(t.content), os.O_WRONLY|os.O_CREATE|os.O_SYNC)
	defer f.Close()
	_, err := f.WriteAt(c.Bytes(writeSize), offset)
	rig.Check(w.t, err)
	t.content = append(slices.Clip(t.content), c)
	w.state, w.history = w.state.with(t), append(w.history, "write to "+t.ID)
	w.seen.add("writes", 1)
}

func (w *world) read(t thing) {
	if !t.inUse() {
		w.list()
		return
	}
	for n, c := range t.content {
		f, offset := w.open(t, n, os.O_RDONLY)
		got := make([]byte, writeSize)
		_, err := f.ReadAt(got, offset)
		if _ = f.Close(); err != nil || !bytes.Equal(got, c.Bytes(writeSize)) {
			w.t.Fatalf("%s has lost write %d: %v", t.ID, n, err)
		}
	}
	w.seen.add("writes read back", len(t.content))
}

func (w *world) list() {
	reply, err := w.Controller.ListVolumes(w.t.Context(), &csi.ListVolumesRequest{})
	rig.Check(w.t, err)
	got, want := map[string]int64{}, map[string]int64{}
	for _, e := range reply.GetEntries() {
		got[e.GetVolume().GetVolumeId()] = e.GetVolume().GetCapacityBytes()
	}
	for _, t := range w.state {
		if !t.isSnapshot {
			want[t.ID] = t.Size
		}
	}
	if !maps.Equal(got, want) {
		w.t.Fatalf("the driver lists %v, and the model has %v", got, want)
	}
	w.seen.add("list: OK", 1)
}
