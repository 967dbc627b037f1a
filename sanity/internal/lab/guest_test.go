//go:build lab

package lab_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

func TestGuest(t *testing.T) {
	shared := filepath.Join(t.TempDir(), "a b,c")
	lab.Require(t, os.Mkdir(shared, 0o755))
	g, err := lab.Boot(t.Context(), lab.Config{
		Shared: []string{shared},
		Disks:  []lab.Disk{{Path: filepath.Join(t.TempDir(), "disk,1"), Size: 64 << 20}},
	})
	lab.Require(t, err)
	defer g.Kill()
	payload := make([]byte, 2<<20)
	rand.Read(payload)

	t.Run("commands report output and status", func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		cmd := g.Command(t.Context(), "sh", "-c", `cat; echo "$WORD" "$PWD" >&2; exit 3`)
		cmd.Env, cmd.Dir = []string{"WORD=$x y"}, "/run"
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(payload), &stdout, &stderr
		equal(t, "status", status(t, cmd.Run()), 3)
		equal(t, "output is the input", bytes.Equal(stdout.Bytes(), payload), true)
		equal(t, "standard error", stderr.String(), "$x y /run\n")
	})

	t.Run("commands end by signal or context", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		signalled, cancelled := g.Command(ctx, "sleep", "1000"), g.Command(ctx, "sleep", "1000")
		lab.Require(t, errors.Join(signalled.Start(), cancelled.Start()))
		lab.Require(t, signalled.Signal(syscall.SIGTERM))
		equal(t, "status", status(t, signalled.Wait()), 128+int(syscall.SIGTERM))
		cancel()
		equal(t, "error", cancelled.Wait(), context.Canceled)
		sh(t, g, `timeout 120 tail --pid "$1" -s 0.1 -f /dev/null`, strconv.Itoa(cancelled.Pid))
	})

	t.Run("only shared directories reach the host", func(t *testing.T) {
		private := filepath.Dir(shared)
		sh(t, g, `echo hello >"$1/file"; echo hello >"$2/file"`, shared, private)
		got, err := os.ReadFile(filepath.Join(shared, "file"))
		lab.Require(t, err)
		equal(t, "shared file", string(got), "hello\n")
		_, err = os.Stat(filepath.Join(private, "file"))
		equal(t, "private file is absent", errors.Is(err, os.ErrNotExist), true)
		equal(t, "links", sh(t, g, `ls /sys/class/net`), "lo")
	})

	t.Run("an emulated CPU lacks the instruction that QEMU gets wrong", func(t *testing.T) {
		cpu := sh(t, g, `cat /proc/cpuinfo`)
		equal(t, "emulated with cx16", strings.Contains(cpu, "QEMU Virtual CPU") && strings.Contains(cpu, " cx16 "), false)
	})

	t.Run("a socket is forwarded", func(t *testing.T) {
		equal(t, "listening", startTool(t, g, "echo", "/run/echo").answer(), "ok")
		socket := filepath.Join(shared, "s")
		forward, err := g.Forward(socket, "/run/echo")
		lab.Require(t, err)
		defer forward.Close()
		conn, err := net.Dial("unix", socket)
		lab.Require(t, err)
		defer conn.Close()
		go func() { _, _ = conn.Write(payload) }() // the read shows a failure
		got := make([]byte, len(payload))
		_, err = io.ReadFull(conn, got)
		lab.Require(t, err)
		equal(t, "echo is the input", bytes.Equal(got, payload), true)
	})

	t.Run("a power cut keeps only what was synced", func(t *testing.T) {
		lab.Require(t, lab.Check("mkfs.ext4"))
		sleeper := g.Command(t.Context(), "sleep", "1000")
		lab.Require(t, sleeper.Start())
		sh(t, g, `echo 0 >/proc/sys/vm/dirty_writeback_centisecs
			mkfs.ext4 -q /dev/vda; mount -o commit=600 /dev/vda /mnt
			echo synced >/mnt/a; sync /mnt/a /mnt; echo cached >/mnt/b`)
		g.Kill()
		equal(t, "a running command's error", sleeper.Wait(), lab.ErrOff)
		lab.Require(t, g.Start(t.Context()))
		equal(t, "what is left", sh(t, g, `mount /dev/vda /mnt; cat /mnt/?`), "synced")
	})
}

func status(t *testing.T, err error) int {
	t.Helper()
	exit, ok := errors.AsType[*lab.ExitError](err)
	if !ok {
		t.Fatalf("got %v, want an exit status", err)
	}
	return exit.Code
}
