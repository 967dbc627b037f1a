package transfer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func copyTo(t *testing.T, to, from string) error {
	var stream bytes.Buffer
	_ = Send(t.Context(), &stream, End{Path: from}) // the stream tells of a failure
	return Receive(t.Context(), &stream, End{Path: to})
}

func compare(t *testing.T, to, from string) error {
	var stream bytes.Buffer
	check(t, SendHashes(t.Context(), &stream, End{Path: from}))
	return Compare(t.Context(), &stream, End{Path: to})
}

func disk(t *testing.T, fsType string, size int64, mkfs ...string) string {
	return testenv.NewDisk(t, testenv.DiskOptions{FSType: fsType, Size: size, Mkfs: mkfs}).Dir
}

// awkward makes a tree with a file of each kind.
func awkward(t *testing.T) string {
	dir := disk(t, "ext4", 64<<20)
	testenv.Shell(t, dir, `mkdir -p a/b closed; head -c 3000000 /dev/urandom >a/data; echo text >a/b/small; : >empty
		truncate -s 8G sparse; echo middle | dd of=sparse bs=1 seek=5000000000 conv=notrunc status=none
		ln a/data a/b/link; ln a/data closed/link; ln -s ../nowhere a/symlink; mkfifo fifo; mknod null c 1 3
		echo odd >"$(printf 'new\nline \377')"; echo x >closed/secret
		chown -hR 999:998 a closed; chmod 4750 a/data; chmod 2770 a; chmod 0 closed/secret closed; chown 7:8 .; chmod 750 .`)
	check(t, unix.Setxattr(filepath.Join(dir, "a/data"), "user.note", []byte("kept\x00"), 0))
	check(t, unix.Setxattr(filepath.Join(dir, "a"), "trusted.note", nil, 0))
	testenv.Shell(t, dir, `find . -exec touch -h -d '2001-02-03 04:05:06.123456789' {} +`)
	return dir
}

// listing is what find, and not this package, says of a tree.
func listing(t *testing.T, dir string) string {
	return testenv.Shell(t, dir, `find . -name lost+found -prune -o -type d -printf '%p %M %U:%G %T@\n' -o -printf '%p %M %U:%G %T@ %s %n %l\n' | sort
		md5sum a/data a/b/small closed/secret; stat -c %t:%T null; dd if=sparse bs=1 skip=5000000000 count=7 status=none`)
}

func TestATreeArrivesWithItsHolesOwnersTimesLinksAndAttributes(t *testing.T) {
	from, to := awkward(t), disk(t, "xfs", 320<<20)
	testenv.Shell(t, to, `mkdir a; echo from an earlier attempt >a/old`)
	check(t, copyTo(t, to, from))
	if got, want := listing(t, to), listing(t, from); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	value := make([]byte, 16)
	if n, err := unix.Getxattr(filepath.Join(to, "a/b/link"), "user.note", value); err != nil || string(value[:n]) != "kept\x00" {
		t.Errorf("the attribute is %q, %v", value, err)
	}
	check(t, compare(t, to, from))
}

func TestADirectoryNamedLikeSnapshotsIsCopiedFromAReadOnlyMount(t *testing.T) {
	from, to := disk(t, "ext4", 16<<20), t.TempDir()
	testenv.Shell(t, from, `mkdir -p .snapshot model/.ckpt; echo one >.snapshot/a; echo two >model/.ckpt/b`)
	check(t, unix.Mount("", from, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	check(t, copyTo(t, to, from))
	if got := testenv.Shell(t, to, `cat .snapshot/a model/.ckpt/b`); got != "one\ntwo\n" {
		t.Errorf("got %q", got)
	}
}

func TestAComparisonFindsEachKindOfDifference(t *testing.T) {
	from, to := awkward(t), disk(t, "ext4", 64<<20)
	const sameTimes = `; find . -exec touch -h -d '2001-02-03 04:05:06.123456789' {} +`
	for change, want := range map[string]string{
		`head -c 9 /dev/urandom | dd of=a/data bs=1 seek=2999990 conv=notrunc` + sameTimes: "its data",
		`echo y | dd of=sparse bs=1 seek=7000000000 conv=notrunc` + sameTimes:              "its data",
		`fallocate -p -o 4999995392 -l 8192 sparse` + sameTimes:                            "its data",
		`truncate -s +1 sparse` + sameTimes:                                                "its size",
		`rm empty` + sameTimes:                                                             "its entries",
		`: >zzz` + sameTimes:                                                               "its entries",
		`cp -a a/data x; mv x closed/link` + sameTimes:                                     "its hard links",
		`ln -sfn other a/symlink; chown -h 999:998 a/symlink` + sameTimes:                  "points to",
		`chmod u-s a/data`:                                                                 "its type or mode",
		`chown 1 fifo`:                                                                     "its owner",
		`chown 1 .`:                                                                        "its owner",
		`touch a/b`:                                                                        "its time",
		"":                                                                                 "its extended attributes",
	} {
		check(t, copyTo(t, to, from))
		if testenv.Shell(t, to, change); change == "" {
			check(t, unix.Removexattr(filepath.Join(to, "a"), "trusted.note"))
		}
		if err := compare(t, to, from); !errors.Is(err, problem.Conflict) || !strings.Contains(err.Error(), want) {
			t.Errorf("after %q, the comparison gave %v, want %s", change, err, want)
		}
	}
}

func TestWhatCannotBeKeptIsRefusedBeforeAnyData(t *testing.T) {
	from := awkward(t)
	for want, to := range map[string]string{
		"its time of modification": disk(t, "ext4", 64<<20, "-I", "128"),
		"--size":                   disk(t, "ext4", 3<<20),
	} {
		err := copyTo(t, to, from)
		if !errors.Is(err, problem.Refused) && !errors.Is(err, problem.NoSpace) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
		if data := testenv.Shell(t, to, `find . -type f -size +0`); data != "" {
			t.Errorf("it took %s", data)
		}
	}
	testenv.Shell(t, from, `chattr +a empty`)
	if err := copyTo(t, t.TempDir(), from); !errors.Is(err, problem.Refused) || !strings.Contains(err.Error(), "append-only") {
		t.Errorf("an append-only file gave %v", err)
	}
}

func TestAStreamThatBreaksOffIsNeverTakenForWhole(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	testenv.Shell(t, from, `mkdir d; echo one >d/file; echo two >last`)
	var data, hashes bytes.Buffer
	check(t, errors.Join(Send(t.Context(), &data, End{Path: from}), SendHashes(t.Context(), &hashes, End{Path: from})))
	for n := data.Len() - 1; n > 0; n -= 37 {
		if err := Receive(t.Context(), bytes.NewReader(data.Bytes()[:n]), End{Path: to}); !errors.Is(err, problem.Unavailable) {
			t.Fatalf("%d of %d bytes gave %v", n, data.Len(), err)
		}
	}
	check(t, Receive(t.Context(), &data, End{Path: to}))
	for n := range hashes.Len() {
		if err := Compare(t.Context(), bytes.NewReader(hashes.Bytes()[:n]), End{Path: to}); !errors.Is(err, problem.Unavailable) {
			t.Fatalf("%d of %d bytes of hashes gave %v", n, hashes.Len(), err)
		}
	}
	check(t, Compare(t.Context(), &hashes, End{Path: to}))
}

func device(t *testing.T, content []byte, flags ...string) (path, image string) {
	testenv.NeedLoop(t)
	testenv.NeedTools(t, "losetup")
	image = filepath.Join(t.TempDir(), "image")
	check(t, errors.Join(os.WriteFile(image, content, 0o600), os.Truncate(image, 8<<20)))
	path = testenv.Run(t, "losetup", append(flags, "--find", "--show", image)...)
	t.Cleanup(func() { testenv.Run(t, "losetup", "--detach", path) })
	return path, image
}

func TestADeviceGetsItsZerosTooAndKeepsItsHoles(t *testing.T) {
	content, noise := make([]byte, 8<<20), make([]byte, 3<<20)
	random := rand.NewChaCha8([32]byte{})
	for _, part := range [][]byte{noise, content[1<<20-5000:][:10000], content[len(content)-100:]} {
		_, _ = io.ReadFull(random, part)
	}
	from, _ := device(t, content)
	to, image := device(t, noise)
	if other, _ := device(t, nil, "--sector-size=4096"); !errors.Is(copyTo(t, other, from), problem.Refused) {
		t.Error("a device with other sectors was not refused")
	}
	if err := compare(t, to, from); !errors.Is(err, problem.Conflict) {
		t.Errorf("before the copy, the comparison gave %v", err)
	}
	check(t, copyTo(t, to, from))
	check(t, compare(t, to, from))
	var st unix.Stat_t
	check(t, unix.Stat(image, &st))
	if got, _ := os.ReadFile(image); !bytes.Equal(got, content) || st.Blocks*512 > 4<<20 {
		t.Errorf("the image differs, or has %d bytes allocated", st.Blocks*512)
	}
}

func TestAnNFSACLCountsOnlyIfItSaysMoreThanTheMode(t *testing.T) {
	acl := func(flags uint32, names ...string) []byte {
		b := binary.BigEndian.AppendUint32(nil, uint32(len(names)))
		for _, name := range names {
			for _, n := range []uint32{0, flags, 0x120081, uint32(len(name))} {
				b = binary.BigEndian.AppendUint32(b, n)
			}
			b = append(append(b, name...), make([]byte, -len(name)&3)...)
		}
		return b
	}
	if !onlyRepeatsMode(acl(0x40, "OWNER@", "GROUP@", "EVERYONE@")) || onlyRepeatsMode(acl(0, "OWNER@", "999")) || onlyRepeatsMode(acl(0x3, "OWNER@")) {
		t.Error("an ACL is judged wrongly")
	}
}
