package main

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab/wire"
)

type server struct {
	running sync.Map // process ids, so that a late signal hits no stranger
}

func serve() error {
	port, err := openPort()
	if err != nil {
		return err
	}
	// A read fails until the host's end is connected, but a write waits for it.
	if _, err := port.Write([]byte{0}); err != nil {
		return err
	}
	session, err := yamux.Server(port, wire.Config())
	if err != nil {
		return err
	}
	var s server
	for {
		conn, err := session.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			stream := wire.NewStream(conn)
			if err := s.handle(stream); err != nil {
				_ = stream.Reply(wire.Reply{Error: err.Error()}) // nobody else to tell
			}
		}()
	}
}

func openPort() (*os.File, error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		ports, _ := filepath.Glob("/dev/vport*")
		if len(ports) == 0 {
			continue
		}
		fd, err := unix.Open(ports[0], unix.O_RDWR|unix.O_CLOEXEC, 0)
		if errors.Is(err, unix.ENXIO) {
			continue
		} else if err != nil {
			return nil, err
		}
		return os.NewFile(uintptr(fd), ports[0]), nil
	}
}

func (s *server) handle(stream *wire.Stream) error {
	r, err := stream.Request()
	if err != nil {
		return err
	}
	switch {
	case r.Exec != nil:
		return s.exec(stream, r.Exec)
	case r.Dial != nil:
		return dial(stream, r.Dial)
	case r.Signal != nil:
		if _, ok := s.running.Load(r.Signal.Pid); ok {
			if err = unix.Kill(-r.Signal.Pid, r.Signal.Number); errors.Is(err, unix.ESRCH) {
				err = nil
			}
		}
	default:
		now := unix.NsecToTimeval(r.Clock.UnixNano())
		err = unix.Settimeofday(&now)
	}
	if err != nil {
		return err
	}
	return stream.Reply(wire.Reply{})
}

func dial(stream *wire.Stream, d *wire.Dial) error {
	conn, err := net.Dial(d.Network, d.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := stream.Reply(wire.Reply{}); err != nil {
		return err
	}
	wire.Join(conn, stream)
	return nil
}

func (s *server) exec(stream *wire.Stream, e *wire.Exec) error {
	cmd := exec.Command(e.Args[0], e.Args[1:]...)
	cmd.Dir, cmd.WaitDelay = e.Dir, e.WaitDelay
	cmd.Env = append(cmd.Environ(), e.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	announced := make(chan struct{})
	if e.Stdout {
		cmd.Stdout = output{stream: stream, announced: announced}
	}
	if e.Stderr {
		cmd.Stderr = output{stream: stream, announced: announced, stderr: true}
	}
	if e.Stdin {
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(stdin, stream) // a program need not read its input
			stdin.Close()
			_, _ = io.Copy(io.Discard, stream)
		}()
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.running.Store(cmd.Process.Pid, true)
	defer s.running.Delete(cmd.Process.Pid)
	_ = stream.Reply(wire.Reply{Pid: cmd.Process.Pid}) // the last reply fails too, after the wait
	close(announced)
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return err
	}
	code := cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return stream.Reply(wire.Reply{Exited: true, Code: code})
}

// output sends what a program prints, once the host has its process id.
type output struct {
	stream    *wire.Stream
	announced <-chan struct{}
	stderr    bool
}

func (o output) Write(p []byte) (int, error) {
	<-o.announced
	r := wire.Reply{Stdout: p}
	if o.stderr {
		r = wire.Reply{Stderr: p}
	}
	return len(p), o.stream.Reply(r)
}
