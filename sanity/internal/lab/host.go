package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// MissingError names a prerequisite that this machine lacks.
type MissingError struct{ What string }

func (e *MissingError) Error() string { return "missing prerequisite: " + e.What }

// Check returns a *MissingError unless guests can boot here and the tools,
// which guests take from the host, are installed.
func Check(tools ...string) error {
	if runtime.GOARCH != "amd64" {
		return &MissingError{"an amd64 host"}
	}
	if os.Geteuid() != 0 {
		return &MissingError{"root"}
	}
	var lacking []string
	for _, name := range append([]string{qemuProgram, "go", "modprobe", "ip", "nsenter"}, tools...) {
		if _, err := exec.LookPath(name); err != nil {
			lacking = append(lacking, name)
		}
	}
	if len(lacking) > 0 {
		return &MissingError{strings.Join(lacking, ", ") + " on PATH"}
	}
	return nil
}

// StartChild starts a host program that is killed when this process ends,
// however it ends. The channel yields the result of Wait and is then closed.
func StartChild(cmd *exec.Cmd) (<-chan error, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// The signal comes when the parent thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}

// host runs a program where this process runs.
func host(ctx context.Context, dir, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
