//go:build lab

package lab_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

var (
	rig     *lab.NFSRig
	bootRig = sync.OnceValue(func() (err error) {
		rig, err = lab.BootNFSRig(context.Background(), lab.RigOptions{})
		return err
	})
)

// In a guest, the test binary is a tool for the tests on the host.
func TestMain(m *testing.M) {
	if lab.InGuest() {
		tools := map[string]func(string) error{"lock": serveLock, "echo": serveEcho}
		lab.Exit(tools[os.Args[1]](os.Args[2]))
	}
	m.Run()
	if rig != nil {
		if err := rig.Close(); err != nil {
			lab.Exit(err)
		}
	}
}

// serveLock opens a file, then answers each line "lock" or "write".
func serveLock(path string) error {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if lines.Text() == "lock" {
			err = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		} else {
			_, err = unix.Pwrite(fd, make([]byte, 4096), 0)
		}
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			fmt.Println(unix.ErrnoName(errno))
		} else {
			fmt.Println("ok")
		}
	}
	return nil
}

func serveEcho(path string) error {
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	fmt.Println("ok")
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	_, err = io.Copy(conn, conn)
	return err
}

// tool is the test binary, running in a guest until the test ends.
type tool struct {
	t       *testing.T
	input   io.Writer
	answers *bufio.Reader
}

func startTool(t *testing.T, g *lab.Guest, args ...string) *tool {
	t.Helper()
	self, err := os.Executable()
	lab.Require(t, err)
	stdin, input := io.Pipe()
	answers, stdout := io.Pipe()
	cmd := g.Command(t.Context(), self, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
	lab.Require(t, cmd.Start())
	go func() {
		stdout.CloseWithError(cmd.Wait())
		input.Close()
	}()
	return &tool{t, input, bufio.NewReader(answers)}
}

func (l *tool) answer() string {
	l.t.Helper()
	line, err := l.answers.ReadString('\n')
	lab.Require(l.t, err)
	return strings.TrimSpace(line)
}

func (l *tool) ask(question string) string {
	l.t.Helper()
	_, err := fmt.Fprintln(l.input, question)
	lab.Require(l.t, err)
	return l.answer()
}

func sh(t *testing.T, g *lab.Guest, script string, args ...string) string {
	t.Helper()
	out, err := g.Shell(t.Context(), script, args...)
	lab.Require(t, err)
	return out
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
