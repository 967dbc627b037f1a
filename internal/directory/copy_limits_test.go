package directory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
)

func siteOn(t *testing.T, fsType string) *pool.Handle {
	o := testenv.DiskOptions{FSType: fsType, Size: 320 << 20}
	if fsType == "ext4" {
		o.Size, o.Mkfs = 32<<20, []string{"-b", "4096", "-I", "256"}
	}
	return newSite(t, testenv.NewDisk(t, o).Dir)
}

func TestACopyOfTheLargestFileHasItsLastBytes(t *testing.T) {
	for fsType, largest := range map[string]int64{"ext4": 1<<44 - 4096, "xfs": math.MaxInt64, "btrfs": math.MaxInt64} {
		t.Run(fsType, func(t *testing.T) {
			handle := siteOn(t, fsType)
			for i, size := range []int64{largest - 8192, largest - 1, largest} {
				from, to := created(t, handle, 2*i+1), created(t, handle, 2*i+2)
				f, err := os.Create(from.Path() + "/file")
				check(t, err)
				_, err = f.WriteAt([]byte("end"), size-3)
				check(t, errors.Join(err, f.Close()))
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // a copy that read the holes would never end
				err = New().Copy(ctx, to, from, nil)
				cancel()
				if size > math.MaxInt64-4096 && errors.Is(err, problem.Refused) && strings.Contains(err.Error(), "shorten") {
					continue
				}
				check(t, err)
				f, err = os.Open(to.Path() + "/file")
				check(t, err)
				end := make([]byte, 3)
				_, err = f.ReadAt(end, size-3)
				if check(t, errors.Join(err, f.Close())); string(end) != "end" {
					t.Errorf("the copy of a file of %d bytes ends in %q", size, end)
				}
			}
		})
	}
}

func TestACopyOfMoreAttributesThanCanBeListedIsRefused(t *testing.T) {
	handle := siteOn(t, "xfs")
	from := created(t, handle, 1)
	for i := range 300 {
		check(t, unix.Setxattr(from.Path(), fmt.Sprintf("user.%0240d", i), nil, 0))
	}
	if err := New().Copy(t.Context(), created(t, handle, 2), from, nil); !errors.Is(err, problem.Refused) || !strings.Contains(err.Error(), "remove some") {
		t.Errorf("got %v", err)
	}
}

// ext4 has room for attributes in the inode and in one block, so the order in which they are set matters.
func TestACopyOfAttributesThatOnlyJustFitIsEqualOrRefused(t *testing.T) {
	handle := siteOn(t, "ext4")
	from, to := created(t, handle, 1), created(t, handle, 2)
	file := from.Path() + "/file"
	check(t, os.WriteFile(file, nil, 0o644))
	// An ACL that fills the inode: a version, then a tag, permissions and an id for each entry.
	acl := []byte{2, 0, 0, 0}
	for id, tag := range []byte{0x01, 0x02, 0x02, 0x02, 0x02, 0x02, 0x04, 0x10, 0x20} {
		acl = append(acl, tag, 0, 6, 0, byte(id), 0, 0, 0)
	}
	check(t, unix.Setxattr(file, "system.posix_acl_access", acl, 0))
	check(t, unix.Setxattr(file, "user.a", []byte("a"), 0))
	for size := 4096; unix.Setxattr(file, "user.b", make([]byte, size), 0) != nil; size -= 4 {
		if size == 0 {
			t.Fatal("no second attribute fits")
		}
	}
	err := New().Copy(t.Context(), to, from, nil)
	if errors.Is(err, problem.Refused) && strings.Contains(err.Error(), "remove some") {
		return
	}
	check(t, err)
	for _, name := range []string{"system.posix_acl_access", "user.a", "user.b"} {
		want, _ := unix.Getxattr(file, name, nil)
		if got, err := unix.Getxattr(to.Path()+"/file", name, nil); got != want {
			t.Errorf("%s has %d bytes of %d: %v", name, got, want, err)
		}
	}
}

func TestACopyOfAFileWithTheMostLinksHasThemAll(t *testing.T) {
	handle := siteOn(t, "ext4")
	from, to := created(t, handle, 1), created(t, handle, 2)
	check(t, os.WriteFile(from.Path()+"/0", []byte("x"), 0o644))
	const most = 65000
	for i := 1; i < most; i++ {
		check(t, os.Link(from.Path()+"/0", from.Path()+"/"+strconv.Itoa(i)))
	}
	check(t, New().Copy(t.Context(), to, from, nil))
	if got := testenv.Shell(t, to.Path(), "stat -c %h 0"); got != fmt.Sprintln(most) {
		t.Errorf("the copy has %s links", got)
	}
}
