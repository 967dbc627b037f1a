package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab/wire"
)

// Cmd is a program in a guest, after the pattern of exec.Cmd. As there, Wait
// also waits for children that keep Stdout or Stderr open.
type Cmd struct {
	Args           []string // a bare name is sought in the system's directories
	Env            []string // added to PATH and HOME
	Dir            string
	Stdin          io.Reader
	Stdout, Stderr io.Writer     // never written at the same time
	WaitDelay      time.Duration // when not zero, bounds the wait for those children
	Pid            int           // in the guest, after Start

	ctx   context.Context
	guest *Guest
	done  chan struct{}
	err   error
}

// ExitError is a status other than 0; for death by a signal, 128 plus its number.
type ExitError struct{ Code int }

func (e *ExitError) Error() string { return fmt.Sprint("exit status ", e.Code) }

// Command prepares a program. When ctx ends, its process group is killed and
// Wait returns, even if the program is stuck in the kernel.
func (g *Guest) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, args...), ctx: ctx, guest: g}
}

// Start runs the program in the background.
func (c *Cmd) Start() error {
	stream, reply, err := c.guest.ask(c.ctx, wire.Request{Exec: &wire.Exec{
		Args: c.Args, Env: c.Env, Dir: c.Dir, WaitDelay: c.WaitDelay,
		Stdin: c.Stdin != nil, Stdout: c.Stdout != nil, Stderr: c.Stderr != nil,
	}})
	if err != nil {
		return err
	}
	c.Pid, c.done = reply.Pid, make(chan struct{})
	if c.Stdin != nil {
		go func() {
			_, _ = io.Copy(stream, c.Stdin) // a program need not read its input
			stream.Close()
		}()
	}
	go func() {
		defer close(c.done)
		stop := context.AfterFunc(c.ctx, func() { _ = stream.SetReadDeadline(time.Now()) })
		defer stop()
		c.err = c.relay(stream)
	}()
	return nil
}

func (c *Cmd) relay(stream *stream) error {
	for {
		reply, err := stream.NextReply()
		switch {
		case err != nil:
		case reply.Exited:
			stream.Close()
			if reply.Code != 0 {
				return &ExitError{reply.Code}
			}
			return nil
		case len(reply.Stdout) > 0:
			_, err = c.Stdout.Write(reply.Stdout)
		default:
			_, err = c.Stderr.Write(reply.Stderr)
		}
		if err != nil {
			go stream.abandon(c.Pid)
			return stream.cause(c.ctx, err)
		}
	}
}

// Done is closed when Wait would return.
func (c *Cmd) Done() <-chan struct{} { return c.done }

// Wait tells how the program ended. It may be called more than once.
func (c *Cmd) Wait() error {
	if c.done == nil {
		return errors.New("the program was not started")
	}
	<-c.done
	return c.err
}

// Run is Start and Wait.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Signal signals the program's process group, unless the program has ended.
func (c *Cmd) Signal(s syscall.Signal) error {
	select {
	case <-c.done:
		return nil
	default:
		return c.guest.tell(c.ctx, wire.Request{Signal: &wire.Signal{Pid: c.Pid, Number: s}})
	}
}

// Output runs the program and returns its standard output. An error quotes
// the command and its standard error.
func (c *Cmd) Output() ([]byte, error) {
	var stdout, stderr bytes.Buffer
	c.Stdout, c.Stderr = &stdout, &stderr
	if err := c.Run(); err != nil {
		return stdout.Bytes(), fmt.Errorf("%s: %s: %w\n%s", c.guest.Name(), strings.Join(c.Args, " "), err, &stderr)
	}
	return stdout.Bytes(), nil
}

// Run runs a program and returns its standard output, trimmed.
func (g *Guest) Run(ctx context.Context, name string, args ...string) (string, error) {
	out, err := g.Command(ctx, name, args...).Output()
	return string(bytes.TrimSpace(out)), err
}

// Shell runs a script that stops at its first failure, with args as $1, $2...
func (g *Guest) Shell(ctx context.Context, script string, args ...string) (string, error) {
	return shell(ctx, g, script, args...)
}

// ReadFile returns a file of the guest.
func (g *Guest) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return g.Command(ctx, "cat", "--", path).Output()
}

// WriteFile writes a file in the guest, and makes its directory if need be.
func (g *Guest) WriteFile(ctx context.Context, path string, data []byte, mode os.FileMode) error {
	cmd := g.Command(ctx, "install", "-D", "-T", "-m", fmt.Sprintf("%o", mode.Perm()), "--", "/dev/stdin", path)
	cmd.Stdin = bytes.NewReader(data)
	_, err := cmd.Output()
	return err
}

// runner runs programs in a guest, from outside or from within.
type runner interface {
	Run(ctx context.Context, name string, args ...string) (string, error)
}

func shell(ctx context.Context, r runner, script string, args ...string) (string, error) {
	return r.Run(ctx, "sh", append([]string{"-euc", script, "sh"}, args...)...)
}
