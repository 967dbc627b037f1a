package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab/wire"
)

// stream is one request to the agent, tied to one boot of its guest.
type stream struct {
	*wire.Stream
	session *yamux.Session
}

func openStream(session *yamux.Session) (*stream, error) {
	conn, err := session.Open()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOff, err)
	}
	return &stream{wire.NewStream(conn), session}, nil
}

// ask returns the agent's first reply, and the stream for what follows.
func (g *Guest) ask(ctx context.Context, r wire.Request) (*stream, wire.Reply, error) {
	q := g.qemu.Load()
	if q == nil {
		return nil, wire.Reply{}, ErrOff
	}
	if err := ctx.Err(); err != nil {
		return nil, wire.Reply{}, err
	}
	s, err := openStream(q.session)
	if err != nil {
		return nil, wire.Reply{}, err
	}
	var reply wire.Reply
	answered := make(chan error, 1)
	go func() {
		var err error
		reply, err = s.Ask(r)
		answered <- err
	}()
	select {
	case err := <-answered:
		if err != nil {
			s.Close()
			return nil, wire.Reply{}, s.cause(ctx, err)
		}
		return s, reply, nil
	case <-ctx.Done():
		go func() {
			<-answered // the program may start all the same
			s.abandon(reply.Pid)
		}()
		return nil, wire.Reply{}, ctx.Err()
	}
}

// tell is ask for a request with nothing to follow.
func (g *Guest) tell(ctx context.Context, r wire.Request) error {
	s, _, err := g.ask(ctx, r)
	if err == nil {
		s.Close()
	}
	return err
}

// abandon kills the stream's program, if any, and discards what it still sends.
// It can fail only once the guest is off, which does as well.
func (s *stream) abandon(pid int) {
	if kill, err := openStream(s.session); err == nil {
		_, _ = kill.Ask(wire.Request{Signal: &wire.Signal{Pid: pid, Number: syscall.SIGKILL}})
		kill.Close()
	}
	s.Close()
	_ = s.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, s)
}

// cause prefers the reason for a broken stream to its symptom.
func (s *stream) cause(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.session.IsClosed():
		return ErrOff
	}
	return err
}

// Dial connects to a "unix" or "tcp" socket as the guest sees it, whatever the
// state of its links.
func (g *Guest) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	s, _, err := g.ask(ctx, wire.Request{Dial: &wire.Dial{Network: network, Address: address}})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", g.Name(), err)
	}
	return s, nil
}

// Forward makes a unix socket on the host that leads to one in the guest, until
// it is closed. It outlasts restarts of the listener and of the guest.
func (g *Guest) Forward(hostSocket, guestSocket string) (io.Closer, error) {
	listener, err := net.Listen("unix", hostSocket)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				if far, err := g.Dial(context.Background(), "unix", guestSocket); err == nil {
					wire.Join(near, far)
				}
			}()
		}
	}()
	return listener, nil
}
