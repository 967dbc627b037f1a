package agent

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// An agent is a process of its own, and only the driver's has the pools' limits,
// the events, the metrics and the log. So an agent hands whatever ends, makes or
// fills a volume, or decides when, to its driver, through a socket in their state directory.

func socketIn(stateDir string) string { return filepath.Join(stateDir, "agent.sock") }

// Serve does the requests that agents hand over on a driver's lifecycle, until ctx
// ends. o are the options of that lifecycle.
func Serve(ctx context.Context, life *volume.Lifecycle, o volume.Options) error {
	socket := socketIn(o.StateDir)
	// Whoever can connect can destroy volumes, so it gets its name only once it is private.
	private, err := os.MkdirTemp(o.StateDir, ".s")
	if err != nil {
		return err
	}
	defer os.RemoveAll(private)
	listener, err := net.Listen("unix", filepath.Join(private, "s"))
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(listener.Addr().String(), 0o600), os.Rename(listener.Addr().String(), socket)); err != nil {
		return errors.Join(err, listener.Close())
	}
	a := &Agent{life: life, installation: o.Installation, key: o.SigningKey, inDriver: true}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err != nil { // as when the process is out of descriptors
				time.Sleep(time.Second)
				continue
			}
			go func() {
				defer conn.Close()
				_ = Answer(ctx, conn, conn, func() (*Agent, error) { return a, nil }) // the agent sees that no reply came
			}()
		}
	}()
	return nil
}

// dialDriver returns nil if the agent is to do the work itself.
func (a *Agent) dialDriver(ctx context.Context, r api.Request) *net.UnixConn {
	if a.driverSocket == "" || slices.Contains([]api.Op{api.Survey, api.Examine, api.Import, api.Measure, api.Enter, api.Replace, api.CheckEmpty}, r.Op) {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", a.driverSocket)
	if err != nil {
		return nil
	}
	return conn.(*net.UnixConn)
}

// handOver passes a request, the rest of its input if any, and the output through. The
// driver takes the end of its input for the caller's end.
func handOver(ctx context.Context, driver *net.UnixConn, r api.Request, rest io.Reader, out io.Writer) error {
	defer driver.Close()
	defer context.AfterFunc(ctx, func() { _ = driver.Close() })()
	if _, err := io.Copy(driver, r.Input()); err != nil {
		return err
	}
	if rest != nil {
		go func() {
			_, _ = io.Copy(driver, rest)
			_ = driver.CloseWrite()
		}()
	}
	_, _ = io.Copy(out, driver) // a driver that leaves input unread resets the connection after its reply
	return ctx.Err()
}
