package devstack

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fixture struct {
	*testing.T
	token, dir, lock string
}

func newFixture(t *testing.T) fixture {
	testenv.NeedLoop(t)
	random := make([]byte, 6)
	_, _ = rand.Read(random)
	f := fixture{T: t, token: hex.EncodeToString(random), dir: t.TempDir()}
	image := filepath.Join(f.dir, "ns_claim_"+f.token+".img")
	must(t, os.WriteFile(image, make([]byte, 1<<20), 0o600))
	f.lock = f.attach(image, false)
	t.Cleanup(func() {
		for _, target := range f.find().Targets {
			must(t, mounts.Unmount(context.Background(), target.Path))
		}
		must(t, f.find().Trim(context.Background()))
	})
	return f
}

func (f fixture) attach(path string, readOnly bool) string {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(f.T, err)
	defer file.Close()
	d, err := loop.Attach(file, loop.Options{ReadOnly: readOnly})
	must(f.T, err)
	defer d.Close()
	return d.Path()
}

func (f fixture) find() *Stack {
	a, err := Find(f.token)
	must(f.T, err)
	return a
}

// drop unpublishes one target, and says how many devices are left.
func (f fixture) drop(target string) int {
	must(f.T, mounts.Unmount(f.Context(), filepath.Join(f.dir, target)))
	must(f.T, f.find().Trim(f.Context()))
	return len(f.find().devices())
}

func TestDevicesStayWhileATargetNeedsThem(t *testing.T) {
	f := newFixture(t)
	must(t, mounts.Bind(f.lock, filepath.Join(f.dir, "rw"), false, nil))
	for _, name := range []string{"ro1", "ro2"} {
		must(t, mounts.Bind(f.attach(f.lock, true), filepath.Join(f.dir, name), true, nil))
	}
	if target, ok := f.find().At(filepath.Join(f.dir, "ro1")); !ok || target.Device == "" || !target.ReadOnly {
		t.Errorf("found %+v", target)
	}
	if got := [...]int{f.drop("ro1"), f.drop("rw"), f.drop("ro2")}; got != [...]int{2, 2, 0} {
		t.Errorf("devices left: %v", got)
	}
}

func TestDirectoryKeepsItsLockWhileAnyPartIsMounted(t *testing.T) {
	f := newFixture(t)
	data := filepath.Join(f.dir, "cleanslate-volumes", "ns_claim_"+f.token)
	must(t, os.MkdirAll(data+"/sub", 0o700))
	must(t, mounts.Bind(data, filepath.Join(f.dir, "whole"), false, nil))
	must(t, mounts.Bind(data+"/sub", filepath.Join(f.dir, "part"), false, nil))
	must(t, os.Remove(data+"/sub"))
	if got := [...]int{f.drop("whole"), f.drop("part")}; got != [...]int{1, 0} {
		t.Errorf("devices left: %v", got)
	}
}

func TestHeldDeviceNamesItsHolderAndGoesWithIt(t *testing.T) {
	f := newFixture(t)
	holder, err := os.Open(f.lock)
	must(t, err)
	defer holder.Close()
	err = f.find().Trim(t.Context())
	if !errors.Is(err, ErrHeld) || !strings.Contains(err.Error(), fmt.Sprintf("process %d ", os.Getpid())) {
		t.Fatalf("got %v", err)
	}
	held := f.find()
	must(t, holder.Close())
	must(t, held.awaitRemoval(t.Context(), held.locks))
}

func TestTargetsAreKnownByTheTokenAtTheEnd(t *testing.T) {
	a := &Stack{token: "0123456789ab"}
	for line, want := range map[string]int{
		"/ /t rw - nfs4 nas:/e/cleanslate-volumes/a_b_0123456789ab rw":           1,
		"/ /t rw - nfs nas:/e/cleanslate-volumes/.scrub_0123456789ab/sub rw":     1,
		"/cleanslate-volumes/a_b_0123456789ab//deleted /t rw - ext4 /dev/a rw":   1,
		"/cleanslate-volumes/a_0123456789ab_ffffffffffff /t rw - ext4 /dev/a rw": 0,
		"/ /pool/cleanslate-volumes/a_b_0123456789ab/nested rw - tmpfs tmpfs rw": 0,
	} {
		table, err := mounts.Parse("9 1 0:99 " + line)
		must(t, err)
		if targets := a.targetsIn(table, nil); len(targets) != want {
			t.Errorf("%s: got %v", line, targets)
		}
	}
}

func TestOnlyAHolderThatIsLVMsComesWithLVMsFix(t *testing.T) {
	for uuid, want := range map[string]bool{"LVM-abc": true, "CRYPT-LUKS2-abc": false, "": false} {
		if got := heldBy("loop8192", "dm-1", "tenant-data", uuid); strings.Contains(got, "vgchange -an --devices /dev/loop8192") != want {
			t.Errorf("%q: got %s", uuid, got)
		}
	}
}
