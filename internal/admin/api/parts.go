package api

import (
	"bytes"
	"encoding/json"
	"io"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Part comes ahead of a reply: progress, or certificates that the agent need not keep.
type Part struct {
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`

	Pool         int          `json:"pool,omitempty"` // its place in the reply
	Certificates []audit.File `json:"certificates,omitempty"`
}

// Input is the request as an agent reads it, with nothing after it.
func (r Request) Input() io.Reader {
	r.Format, r.Parts = Format, true
	text, _ := json.Marshal(r) // it has nothing that cannot be encoded
	return bytes.NewReader(text)
}

// Parts joins the parts of one reply.
type Parts struct {
	// Progress may be nil.
	Progress     func(done, total int64)
	certificates map[int][]audit.File
}

// Add takes the next part.
func (p *Parts) Add(part Part) {
	if len(part.Certificates) > 0 {
		if p.certificates == nil {
			p.certificates = map[int][]audit.File{}
		}
		p.certificates[part.Pool] = append(p.certificates[part.Pool], part.Certificates...)
	} else if p.Progress != nil {
		p.Progress(part.Done, part.Total)
	}
}

// Join puts the parts into their reply.
func (p *Parts) Join(reply *Reply) {
	for i := range reply.Pools {
		if files := p.certificates[i]; len(files) > 0 {
			audit.OrderByName(files)
			reply.Pools[i].Certificates = files
		}
	}
}

// Exchange has run write an agent's output, and reads the reply in that. The error is the
// reply's fault, unless run itself failed.
func Exchange(run func(out io.Writer) error, progress func(done, total int64)) (reply Reply, err error) {
	r, w := io.Pipe()
	ran := make(chan error, 1)
	go func() { ran <- run(w); w.Close() }()
	parts, decoder := Parts{Progress: progress}, json.NewDecoder(r)
	for err = decoder.Decode(&reply); err == nil && reply.Part != nil; err = decoder.Decode(&reply) {
		parts.Add(*reply.Part)
		reply = Reply{}
	}
	_, _ = io.Copy(io.Discard, r)
	if failed := <-ran; failed != nil {
		return reply, failed
	} else if err != nil {
		return reply, problem.Unavailable.Errorf("the driver did not answer, and may go on with it: run this again: %w", err)
	}
	parts.Join(&reply)
	return reply, reply.Fault.Err()
}
