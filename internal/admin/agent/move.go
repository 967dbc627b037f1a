package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/transfer"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// create makes or drafts the new volume of a move, as the provisioner would ask for it.
func (a *Agent) create(ctx context.Context, r api.Request) (made record.Record, err error) {
	m := r.Move
	request := volume.Request{Name: m.Name, Size: volume.Range{Least: m.Size}, Uses: volume.UsesOf(m.Mode, m.AccessModes), Move: m.Move, Ancestors: m.Ancestors, SectorSize: m.SectorSize}
	if request.Class, err = volume.ParseClass(m.Parameters); err != nil {
		return made, err
	}
	if request.Class.Claim = r.Claim; r.Op == api.Draft {
		return a.life.Draft(ctx, request)
	}
	err = untilDone(ctx, func() error { made, err = a.life.Create(ctx, request); return err })
	return made, err
}

func sendEnd(ctx context.Context, m api.Move, out io.Writer, from transfer.End) error {
	if m.Compare {
		return transfer.SendHashes(ctx, out, from)
	}
	return transfer.Send(ctx, out, from)
}

func (a *Agent) send(ctx context.Context, m api.Move, out io.Writer) error {
	began := false
	err := a.life.Lend(ctx, m.Source, m.Name, false, func(ctx context.Context, from transfer.End) error {
		began = true
		stream, drain := interruptibleTo(ctx, out)
		defer drain()
		return sendEnd(ctx, m, stream, from)
	})
	if !began {
		return transfer.Fail(out, err)
	}
	return err
}

// AnswerAt is Answer for a pod that only has another driver's volume at path, to be sent.
func AnswerAt(ctx context.Context, in io.Reader, out io.Writer, path string) error {
	request, rest, err := readRequest(in)
	if err != nil {
		return err
	}
	r, err := durable.Decode[api.Request](request, api.Format)
	if err == nil {
		_ = sendEnd(untilEndOf(ctx, rest), r.Move, out, transfer.End{Path: path}) // the stream tells of its own failure
	}
	return err
}

// receive fills the new volume, or compares it and records the result.
func (a *Agent) receive(ctx context.Context, m api.Move, data io.Reader, ahead *partWriter) error {
	if !m.Source.IsZero() {
		r, w := io.Pipe()
		sending, stop := context.WithCancel(ctx)
		sent := make(chan struct{})
		go func() { defer close(sent); w.CloseWithError(a.send(sending, m, w)) }()
		defer func() { stop(); r.Close(); <-sent }()
		data = r
	}
	return a.life.Lend(ctx, m.Target, m.Name, !m.Compare, func(ctx context.Context, to transfer.End) error {
		stream := interruptible(ctx, data)
		defer stream.Close()
		if to.Progress = ahead.progress; !m.Compare {
			return transfer.Receive(ctx, stream, to)
		}
		err := transfer.Compare(ctx, stream, to)
		if err == nil || errors.Is(err, problem.Conflict) {
			err = errors.Join(err, a.life.SetWhole(ctx, m.Target, m.Name, err == nil))
		}
		return err
	})
}

// interruptible lets a later command take over from one whose connection hangs.
func interruptible(ctx context.Context, in io.Reader) io.ReadCloser {
	r, ok := in.(*io.PipeReader)
	if !ok {
		var w *io.PipeWriter
		r, w = io.Pipe()
		go func() { _, err := io.Copy(w, in); w.CloseWithError(err) }()
	}
	context.AfterFunc(ctx, func() { r.Close() })
	return r
}

// interruptibleTo is interruptible for a sender. drain waits until out has it all, or ctx has ended.
func interruptibleTo(ctx context.Context, out io.Writer) (_ io.Writer, drain func()) {
	if w, ok := out.(*io.PipeWriter); ok {
		stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
		return w, func() { stop() }
	}
	r, w := io.Pipe()
	copied := make(chan struct{})
	go func() { defer close(copied); _, err := io.Copy(out, r); r.CloseWithError(err) }()
	context.AfterFunc(ctx, func() { r.Close() })
	return w, func() {
		w.Close()
		select {
		case <-copied:
		case <-ctx.Done():
		}
	}
}

// discard waits for a node that is still letting go of the volume.
func (a *Agent) discard(ctx context.Context, id record.ID, name string) error {
	began := time.Now()
	return untilDone(ctx, func() error {
		switch err := a.life.DiscardMove(ctx, id, name); {
		case errors.Is(err, problem.NotFound):
			return nil
		case errors.Is(err, problem.Refused) && time.Since(began) < timeout:
			return problem.InProgress.Errorf("%w", err)
		default:
			return err
		}
	})
}
