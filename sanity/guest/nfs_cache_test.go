//go:build lab

package guest

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// The server's own directory stands for another client: this one is told of nothing done there.
func TestAScrubSeesWhatAnotherNFSClientDid(t *testing.T) {
	s, err := server()
	lab.Require(t, err)
	export, err := s.Export(t.Context(), lab.ExportOptions{Squash: lab.RootSquash})
	lab.Require(t, err)
	for _, version := range []string{"3", "4.0", "4.2"} {
		t.Run(version, func(t *testing.T) {
			mount := rig.TempDir(t)
			if out, err := exec.CommandContext(t.Context(), "mount", "-t", "nfs", "-o", "nolock,actimeo=600,vers="+version, lab.NFSHost+":"+export.Path, mount).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			t.Cleanup(func() { rig.Check(t, syscall.Unmount(mount, 0)) })
			t.Run("after the read-back", func(t *testing.T) { writeBeforeTheUnlink(t, cachedFile(t, mount, export, "written-"+version)) })
			t.Run("in its place", func(t *testing.T) { replaceBeforeTheUnlink(t, cachedFile(t, mount, export, "replaced-"+version)) })
			t.Run("before the scrub", func(t *testing.T) { changeWhatIsCached(t, mount, export, version) })
		})
	}
}

// cached is a directory with one file, whose attributes the client has cached.
type cached struct {
	dir      *os.File
	onServer string
}

func cachedFile(t *testing.T, mount string, export *lab.Export, name string) cached {
	rig.Check(t, os.Mkdir(filepath.Join(export.Dir, name), 0o755))
	c := cached{onServer: filepath.Join(export.Dir, name, "file")}
	rig.Check(t, os.WriteFile(c.onServer, rig.Random(4096), 0o600))
	rig.Check(t, errors.Join(os.Chown(filepath.Dir(c.onServer), 1000, 1000), os.Chown(c.onServer, 1000, 1000)))
	var err error
	c.dir, err = os.Open(filepath.Join(mount, name))
	rig.Check(t, err)
	t.Cleanup(func() { c.dir.Close() })
	_, err = scrub.Survey(t.Context(), c.dir, scrub.Options{})
	rig.Check(t, err)
	return c
}

// wantOverwritten scrubs c, and looks at the file through a descriptor that outlasts its name.
func (c cached) wantOverwritten(t *testing.T, canary []byte, o scrub.Options) {
	t.Helper()
	f, err := os.Open(c.onServer)
	rig.Check(t, err)
	defer f.Close()
	done, err := scrub.Tree(t.Context(), c.dir, o)
	rig.Check(t, err)
	var left bytes.Buffer
	_, err = left.ReadFrom(f)
	rig.Check(t, err)
	if done.Files != 1 || done.Bytes != int64(left.Len()) || bytes.Contains(left.Bytes(), canary) {
		t.Errorf("%d files and %d bytes were counted; the file has %d, and its canary: %t", done.Files, done.Bytes, left.Len(), bytes.Contains(left.Bytes(), canary))
	}
}

func (c cached) write(t *testing.T, data []byte, at int64) {
	f, err := os.OpenFile(c.onServer, os.O_WRONLY, 0)
	rig.Check(t, err)
	_, err = f.WriteAt(data, at)
	rig.Check(t, errors.Join(err, f.Close()))
}

func writeBeforeTheUnlink(t *testing.T, c cached) {
	canary, written := rig.Random(512), false
	c.wantOverwritten(t, canary, scrub.Options{Save: func(cp record.Checkpoint) error {
		if len(cp.Counted) > 0 && !written {
			c.write(t, canary, 0)
			written = true
		}
		return nil
	}})
	if !written {
		t.Error("no checkpoint counted the file")
	}
}

func replaceBeforeTheUnlink(t *testing.T, c cached) {
	other, err := os.Create(filepath.Join(c.onServer, "../../other"))
	rig.Check(t, err)
	defer other.Close()
	canary, replaced := rig.Random(4096), false
	_, err = other.Write(canary)
	rig.Check(t, errors.Join(err, other.Chown(1000, 1000)))
	_, err = scrub.Tree(t.Context(), c.dir, scrub.Options{Save: func(cp record.Checkpoint) error {
		if len(cp.Counted) == 0 || replaced {
			return nil
		}
		replaced = true
		return os.Rename(other.Name(), c.onServer)
	}})
	rig.Check(t, err)
	left := make([]byte, len(canary))
	if _, err := other.ReadAt(left, 0); err != nil || !replaced || bytes.Equal(left, canary) {
		t.Errorf("the file that took its place was not overwritten: %v", err)
	}
}

func changeWhatIsCached(t *testing.T, mount string, export *lab.Export, version string) {
	c, canary := cachedFile(t, mount, export, "grown-"+version), rig.Random(4096)
	c.write(t, canary, 4096)
	rig.Check(t, os.Chown(c.onServer, 1001, 1001))
	c.wantOverwritten(t, canary, scrub.Options{})

	c = cachedFile(t, mount, export, "renamed-"+version)
	c.write(t, canary, 0)
	rig.Check(t, os.Rename(c.onServer, c.onServer+"2"))
	c.onServer += "2"
	c.wantOverwritten(t, canary, scrub.Options{})

	c = cachedFile(t, mount, export, "emptied-"+version)
	rig.Check(t, os.Rename(c.onServer, filepath.Join(export.Dir, "aside")))
	_, err := scrub.Survey(t.Context(), c.dir, scrub.Options{}) // which caches an empty listing
	rig.Check(t, errors.Join(err, os.Rename(filepath.Join(export.Dir, "aside"), c.onServer)))
	c.write(t, canary, 0)
	c.wantOverwritten(t, canary, scrub.Options{})

	c = cachedFile(t, mount, export, "linked-"+version)
	c.write(t, canary, 0)
	outside := filepath.Join(export.Dir, "outside-"+version)
	rig.Check(t, os.Link(c.onServer, outside))
	if _, err := scrub.Tree(t.Context(), c.dir, scrub.Options{}); !errors.Is(err, scrub.ErrBlocked) {
		t.Errorf("a file with a name outside gave %v", err)
	}
	if got, err := os.ReadFile(outside); err != nil || !bytes.Equal(got, canary) {
		t.Errorf("the file outside has changed: %v", err)
	}
}
