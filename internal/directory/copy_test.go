package directory

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/linux/walk"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
)

func TestACopyEqualsItsSource(t *testing.T) {
	handle := ext4Site(t)
	from, to := created(t, handle, 1), created(t, handle, 2)
	testenv.Shell(t, from.Path(), `
		mkdir -p a/b .snapshot; head -c 3000000 /dev/urandom >a/big; ln a/big a/b/link; echo x >"$(printf 'odd\377')"
		truncate -s 64M sparse; echo end >>sparse; truncate -s 128M sparse; echo mine >.snapshot/file
		ln -s /nowhere symlink; ln symlink symlink2; mkfifo fifo; mknod null c 1 3
		chown -hR 1000:2000 a symlink null .snapshot; chown 5:6 .; chmod 6555 a/big; chmod 0 a/b; chmod 1750 .`)
	attributes := map[string]string{".": "user.root", "a/big": "user.file", "symlink": "trusted.link"}
	long := strings.Repeat("v", 300)
	for path, name := range attributes {
		check(t, unix.Lsetxattr(filepath.Join(from.Path(), path), name, []byte(long), 0))
	}
	testenv.Shell(t, from.Path(), "find . -exec touch -h -d '2001-02-03 04:05:06.789' {} +")
	check(t, New().Copy(t.Context(), to, from, nil))

	const describe = `find . -exec stat -c '%N %F %a %u:%g %h %s %y %t:%T' {} + | sort; find . -type f -exec cksum {} + | sort`
	if got, want := testenv.Shell(t, to.Path(), describe), testenv.Shell(t, from.Path(), describe); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	testenv.Shell(t, to.Path(), `test a/big -ef a/b/link; test "$(stat -c %b sparse)" -le 16`)
	for path, name := range attributes {
		value := make([]byte, len(long))
		if _, err := unix.Lgetxattr(filepath.Join(to.Path(), path), name, value); err != nil || string(value) != long {
			t.Errorf("%s of %s: %v", name, path, err)
		}
	}
}

func TestACopyOfSeveralBatchesOfFilesIsWholeAndLeavesNoneOpen(t *testing.T) {
	handle := ext4Site(t)
	from, to := created(t, handle, 1), created(t, handle, 2)
	const filesPerBatch = 512
	for i := range 2*filesPerBatch + 1 {
		name := strconv.Itoa(i)
		check(t, os.WriteFile(filepath.Join(from.Path(), name), []byte(name), 0o444))
	}
	before := names(t, "/proc/self/fd")
	check(t, New().Copy(t.Context(), to, from, nil))
	if after := names(t, "/proc/self/fd"); len(after) > len(before) {
		t.Errorf("open before: %s, and after: %s", before, after)
	}
	const describe = `stat -c '%n %a %y' *; cksum *`
	if testenv.Shell(t, to.Path(), describe) != testenv.Shell(t, from.Path(), describe) {
		t.Error("the copy differs from its source")
	}
}

func TestACopyThatCannotBeTrueIsRefused(t *testing.T) {
	handle := ext4Site(t)
	deep, mounted, large := created(t, handle, 1), created(t, handle, 2), created(t, handle, 3)
	check(t, os.MkdirAll(deep.Path()+strings.Repeat("/d", walk.MaxDepth+1), 0o755))
	if err := New().Copy(t.Context(), created(t, handle, 4), deep, nil); !errors.Is(err, problem.Refused) {
		t.Errorf("too deep: got %v", err)
	}
	check(t, mounts.Bind(t.TempDir(), mounted.Path()+"/m", false, nil))
	defer func() { check(t, mounts.Unmount(t.Context(), mounted.Path()+"/m")) }()
	if err := New().Copy(t.Context(), created(t, handle, 5), mounted, nil); !errors.Is(err, problem.Refused) {
		t.Errorf("a mount: got %v", err)
	}
	testenv.Shell(t, large.Path(), "head -c 16000000 /dev/urandom >file")
	if err := New().Copy(t.Context(), created(t, handle, 6), large, nil); !errors.Is(err, problem.NoSpace) {
		t.Errorf("too large: got %v", err)
	}
}
