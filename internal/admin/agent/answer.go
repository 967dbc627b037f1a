package agent

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/transfer"
)

const maxRequestBytes = 16 << 20

// readRequest also returns the input that follows the request.
func readRequest(in io.Reader) (request json.RawMessage, rest io.Reader, err error) {
	decoder := json.NewDecoder(io.LimitReader(in, maxRequestBytes))
	if err := decoder.Decode(&request); err != nil {
		return nil, nil, problem.Invalid.Errorf("the agent takes one request in JSON on its input: %w", err)
	}
	return request, io.MultiReader(decoder.Buffered(), in), nil
}

// Answer reads one request and writes its reply. open is called only for a
// request that this release understands.
func Answer(ctx context.Context, in io.Reader, out io.Writer, open func() (*Agent, error)) error {
	request, rest, err := readRequest(in)
	if err != nil {
		return err
	}
	var a *Agent
	var reply api.Reply
	r, err := durable.Decode[api.Request](request, api.Format)
	if err == nil {
		a, err = open()
	}
	switch {
	case err == nil:
		return a.answer(ctx, r, rest, out)
	case r.Op == api.Send:
		_ = transfer.Fail(out, err)
		return nil
	}
	reply.Fault = api.FaultOf(err)
	return json.NewEncoder(out).Encode(reply)
}

func (a *Agent) answer(ctx context.Context, r api.Request, rest io.Reader, out io.Writer) (err error) {
	takesLong := r.Op == api.Sweep || r.Op == api.Send || r.Op == api.Receive
	if driver := a.dialDriver(ctx, r); driver != nil && takesLong {
		return handOver(ctx, driver, r, rest, out)
	} else if driver != nil {
		return handOver(ctx, driver, r, nil, out)
	}
	// A stream that breaks off ends its receiver by itself.
	if hasStream := r.Op == api.Receive && r.Move.Source.IsZero(); !hasStream && (takesLong || a.inDriver) {
		ctx = untilEndOf(ctx, rest)
	}
	if r.Op == api.Send {
		_ = a.send(ctx, r.Move, out) // the stream tells of its own failure
		return nil
	}
	var reply api.Reply
	encoder := json.NewEncoder(out)
	if r.Parts {
		ahead := &partWriter{write: func(p api.Part) error { return encoder.Encode(api.Reply{Part: &p}) }}
		reply, err = a.do(ctx, r, rest, ahead)
		ahead.close()
	} else {
		reply, err = a.Call(ctx, r)
	}
	reply.Fault = api.FaultOf(err)
	return encoder.Encode(reply)
}

// untilEndOf is how work learns that its caller has gone: no signal reaches an exec.
func untilEndOf(ctx context.Context, in io.Reader) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, in)
	}()
	return ctx
}

// partWriter takes parts from any goroutine, also from one that a hung pool lets go on too late.
type partWriter struct {
	mu    sync.Mutex
	write func(api.Part) error
	shown time.Time
}

func (w *partWriter) add(p api.Part) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.write == nil {
		return io.ErrClosedPipe
	}
	return w.write(p)
}

func (w *partWriter) progress(done, total int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.write != nil && time.Since(w.shown) > time.Second/2 {
		w.shown = time.Now()
		_ = w.write(api.Part{Done: done, Total: total})
	}
}

func (w *partWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.write = nil
}
