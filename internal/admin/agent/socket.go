package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// An agent is a process of its own, and only the driver's has the pools' limits,
// the events, the metrics and the log. So an agent hands whatever ends a volume,
// or decides when, to its driver, through a socket in their state directory.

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
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := Answer(r.Context(), r.Body, w, func() (*Agent, error) { return a, nil }); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go server.Serve(listener) //nolint:errcheck // it ends only with ctx
	return nil
}

// handOver reports whether a driver took the request. With none, the agent does the work itself.
func (a *Agent) handOver(ctx context.Context, r api.Request) (reply api.Reply, taken bool, err error) {
	if a.driverSocket == "" || !slices.Contains([]api.Op{api.Delete, api.Abandon, api.Hold, api.NamedHold, api.Unhold, api.Restore, api.EndGrace}, r.Op) {
		return reply, false, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", a.driverSocket)
	if err != nil {
		return reply, false, nil
	}
	defer conn.Close()
	r.Format = api.Format
	body, err := json.Marshal(r)
	if err != nil {
		return reply, true, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://driver/", bytes.NewReader(body))
	if err != nil {
		return reply, true, err
	}
	response, err := (&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}).RoundTrip(post)
	if err == nil {
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&reply)
	}
	if err != nil {
		return reply, true, problem.Unavailable.Errorf("the driver did not answer, and may go on with it: run this again: %w", err)
	}
	return reply, true, reply.Fault.Err()
}
