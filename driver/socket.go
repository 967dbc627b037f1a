package driver

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

func listen(endpoint string) (net.Listener, error) {
	socket, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok || !filepath.IsAbs(socket) {
		return nil, problem.Invalid.Errorf("endpoint %q is not a unix socket: write unix:///PATH", endpoint)
	}
	if info, err := os.Lstat(socket); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, problem.Invalid.Errorf("%s exists and is not a socket: choose another endpoint", socket)
		}
		if conn, err := net.DialTimeout("unix", socket, time.Second); err == nil {
			_ = conn.Close()
			return nil, problem.Refused.Errorf("another process is serving %s: stop it, or choose another endpoint", socket)
		}
		_ = os.Remove(socket) // left by a crash
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%w (a socket's path may have 107 bytes)", err)
	}
	// Whoever can connect can destroy volumes.
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
