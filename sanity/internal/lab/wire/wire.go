// Package wire is what the lab and the agent in a guest say to each other.
//
// One serial port carries many streams. The host opens a stream and sends a
// Request; the agent answers with a Reply. After Exec, the host's bytes are
// standard input and further Replies carry output and the exit status. After
// Dial, the stream is the connection.
package wire

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// Tags of the 9p mounts that every guest has.
const (
	RootTag    = "root"
	ModulesTag = "modules"
)

// Request has exactly one field set.
type Request struct {
	Exec   *Exec
	Signal *Signal
	Dial   *Dial
	Clock  time.Time // sets the guest's clock
}

// Exec starts a program in a session of its own.
type Exec struct {
	Args, Env             []string
	Dir                   string
	WaitDelay             time.Duration
	Stdin, Stdout, Stderr bool // which are connected; the rest are /dev/null
}

// Signal goes to the process group of a program that Exec started.
type Signal struct {
	Pid    int
	Number syscall.Signal
}

// Dial connects to a socket in the guest.
type Dial struct{ Network, Address string }

// Reply is an answer or an event.
type Reply struct {
	Error          string
	Pid            int
	Stdout, Stderr []byte
	Exited         bool
	Code           int
}

// Config is for both ends of the port. It has no timeouts: a guest on a loaded
// machine can stall for long, and its death closes the port anyway.
func Config() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = 24 * time.Hour
	c.StreamOpenTimeout, c.StreamCloseTimeout = 0, 0
	c.LogOutput = io.Discard
	return c
}

// Stream carries messages, and then perhaps plain bytes. Close ends only this
// side's writing.
type Stream struct {
	net.Conn
	reader  *bufio.Reader
	decoder *gob.Decoder
	sending sync.Mutex
	encoder *gob.Encoder
}

// NewStream wraps a stream of the port.
func NewStream(c net.Conn) *Stream {
	r := bufio.NewReader(c)
	return &Stream{Conn: c, reader: r, decoder: gob.NewDecoder(r), encoder: gob.NewEncoder(c)}
}

func (s *Stream) Read(p []byte) (int, error) { return s.reader.Read(p) }

// Ask sends the request and waits for its first reply.
func (s *Stream) Ask(r Request) (Reply, error) {
	if err := s.encoder.Encode(r); err != nil {
		return Reply{}, err
	}
	return s.NextReply()
}

// NextReply turns a reply's Error into an error.
func (s *Stream) NextReply() (r Reply, err error) {
	if err = s.decoder.Decode(&r); err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}

// Request reads what the host asks.
func (s *Stream) Request() (r Request, err error) {
	err = s.decoder.Decode(&r)
	return r, err
}

// Reply is safe for concurrent use.
func (s *Stream) Reply(r Reply) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.encoder.Encode(r)
}

// Join copies both ways until either side ends, and closes both.
func Join(a, b net.Conn) {
	done := make(chan struct{}, 2)
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // the peers see a failure as a closed connection
		done <- struct{}{}
	}
	go pump(a, b)
	go pump(b, a)
	<-done
	a.Close()
	b.Close()
}
