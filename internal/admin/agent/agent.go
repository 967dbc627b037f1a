// Package agent does an operator's request on the pools within one process's
// reach. A command calls it directly when there is no cluster, and through
// pods/exec in one, so each operation is written once. It knows no Kubernetes objects.
package agent

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/admin/doctor"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/directory"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

const (
	// timeout is how long a pool may take to be found, and a volume to be free.
	timeout = 30 * time.Second
	atOnce  = 8

	usualKubeletDir = "/var/lib/kubelet"
)

// Agent serves requests on a host's pools.
type Agent struct {
	life *volume.Lifecycle
	// These two return nothing where there is none yet.
	installation func(context.Context) (string, error)
	key          func(context.Context) (ed25519.PrivateKey, error)

	driverSocket string // "" if no driver stands behind it
	inDriver     bool   // life is the running driver's
}

// ForDriver is the agent of a running driver, with that driver's options.
func ForDriver(o volume.Options) *Agent {
	return &Agent{life: volume.New(o), installation: o.Installation, key: o.SigningKey, driverSocket: socketIn(o.StateDir)}
}

// Standalone is the agent of pools that no cluster stands behind. Its surveys make
// nothing in the state directory.
func Standalone(h *wiring.Host, version string) (*Agent, error) {
	o, err := h.Options()
	if err != nil {
		return nil, err
	}
	o.Version = version
	if _, err := os.Stat(usualKubeletDir); err == nil {
		o.KubeletDir = usualKubeletDir
	}
	return &Agent{
		life:         volume.New(o),
		installation: func(context.Context) (string, error) { return pool.PinDir(h.StateDir).KnownInstallation() },
		key:          func(context.Context) (ed25519.PrivateKey, error) { return ExistingKey(h) },
	}, nil
}

// ExistingKey reads the signing key of a state directory, or returns nil.
func ExistingKey(h *wiring.Host) (ed25519.PrivateKey, error) {
	if h.StateDir == "" {
		return nil, nil
	}
	text, err := durable.Read(string(h.KeyFile()))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return certificate.ParseKey(text)
}

// Call does a request. The faults of single pools and volumes are in the reply.
func (a *Agent) Call(ctx context.Context, r api.Request) (api.Reply, error) {
	if driver := a.dialDriver(ctx, r); driver != nil {
		return api.Exchange(func(out io.Writer) error { return handOver(ctx, driver, r, nil, out) }, nil)
	}
	var parts api.Parts
	ahead := &partWriter{write: func(p api.Part) error { parts.Add(p); return nil }}
	reply, err := a.do(ctx, r, nil, ahead)
	ahead.close()
	parts.Join(&reply)
	return reply, err
}

// do takes a stream from data, if the request has one.
func (a *Agent) do(ctx context.Context, r api.Request, data io.Reader, ahead *partWriter) (reply api.Reply, err error) {
	reply.Node = a.life.Node()
	switch r.Op {
	case api.Survey:
		// A pool can be read without either, as by a node that may not sign.
		reply.Installation, _ = a.installation(ctx)
		if r.Certificates != nil {
			if key, _ := a.key(ctx); key != nil {
				reply.Key = certificate.Public(key)
			}
		}
		reply.Pools = a.survey(ctx, r, ahead)
	case api.Examine:
		reply.Pools = a.survey(ctx, api.Request{}, ahead)
		var reached []*volume.Pool
		for i, p := range a.life.Pools() {
			if reply.Pools[i].Fault == nil {
				reached = append(reached, p)
			}
		}
		reply.Exam = doctor.Examine(ctx, reply.Node, reached, r.Exam)
	case api.Import:
		var made record.Record
		if made, err = a.life.Import(ctx, r.Pool, r.Import, holdsNoPool); err == nil {
			reply.Results = []api.Result{{ID: made.ID, Record: &made}}
		}
	case api.Measure:
		var found record.Progress
		found, err = a.life.MeasureImport(ctx, r.Pool, r.Import.Path, holdsNoPool)
		reply.Measured = api.Amount{Files: found.Files, Bytes: found.Bytes}
	case api.Enter:
		var made record.Record
		if made, err = a.life.Enter(ctx, r.Pool, r.Tenancy); err == nil {
			reply.Results = []api.Result{{ID: made.ID, Record: &made}}
		}
	case api.Replace:
		var p *volume.Pool
		if p, err = a.life.PoolNamed(r.Pool); err == nil {
			err = p.Replace(ctx)
		}
	case api.Retire, api.Reinstate:
		err = a.life.SetRetired(ctx, r.Pool, r.Op == api.Retire)
	case api.Sweep:
		reply.Results = make([]api.Result, 1)
		reply.Results[0].Signed, err = a.life.Sweep(ctx, r.Pool, volume.SweepOptions{Drained: r.Drained, Progress: func(p record.Progress) { ahead.progress(p.Bytes, p.Total) }})
	case api.Draft, api.Create:
		var made record.Record
		if made, err = a.create(ctx, r); r.Op == api.Draft {
			reply.Drafted = api.Drafted{Spec: made.Spec, Size: made.Size}
		} else if err == nil {
			reply.Results = []api.Result{{ID: made.ID, Record: &made}}
		}
	case api.Receive:
		err = a.receive(ctx, r.Move, data, ahead)
	case api.Hold, api.NamedHold, api.Unhold, api.Restore, api.EndGrace, api.Delete, api.Abandon, api.CheckEmpty, api.BeginMove, api.EndMove, api.DiscardMove:
		reply.Results = a.each(ctx, r)
	default:
		err = problem.Refused.Errorf("the driver does not know the request %.32q: use a plugin of the driver's release", r.Op)
	}
	return reply, err
}

// holdsNoPool keeps an import from carrying off what is another installation's.
func holdsNoPool(ctx context.Context, dir string) error {
	found, err := directory.Find(ctx, dir, record.StateDir, record.DataDir, wiring.StateMarker)
	if found != "" {
		return problem.Invalid.Errorf("the directory holds %s, which belongs to a cleanslate pool or driver: import the directories beside that one by one", found)
	}
	return err
}

func (a *Agent) each(ctx context.Context, r api.Request) []api.Result {
	results := make([]api.Result, len(r.IDs))
	var g errgroup.Group
	g.SetLimit(atOnce)
	for i, id := range r.IDs {
		g.Go(func() error {
			result, err := a.one(ctx, r, id)
			result.ID, result.Fault = id, api.FaultOf(err)
			results[i] = result
			return nil
		})
	}
	_ = g.Wait()
	if ctx.Err() != nil && !a.inDriver { // this process is about to end, so let scrubs stop at a checkpoint
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		a.life.Stop(ctx)
	}
	return results
}

func (a *Agent) one(ctx context.Context, r api.Request, id record.ID) (result api.Result, err error) {
	switch r.Op {
	case api.Hold, api.NamedHold:
		_, err = a.life.Hold(ctx, id, record.NewHold(r.Hold, r.Reason), r.Reference)
	case api.Unhold:
		_, err = a.life.Unhold(ctx, id, cmp.Or(r.Hold, record.ManualHold))
	case api.EndGrace:
		_, err = a.life.EndGrace(ctx, id)
	case api.CheckEmpty:
		result.Empty, err = a.life.Untouched(ctx, id)
	case api.Abandon:
		result.Signed, err = a.life.Abandon(ctx, id, r.Reason)
	case api.Restore:
		err = a.restore(ctx, id, r.Claim)
	case api.Delete:
		result.Signed, err = a.delete(ctx, id, r.Now)
	case api.BeginMove:
		err = a.life.BeginMove(ctx, id, r.Move.Name)
	case api.EndMove:
		err = a.life.EndMove(ctx, id, r.Move.Name, volume.MoveEnd{Successor: r.Move.Target, Holds: r.Move.Holds})
	case api.DiscardMove:
		err = a.discard(ctx, id, r.Move.Name)
	}
	return result, err
}

// restore waits for a delete that is in flight to win or lose.
func (a *Agent) restore(ctx context.Context, id record.ID, claim record.Claim) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return untilDone(ctx, func() error {
		_, err := a.life.Restore(ctx, id, claim)
		return err
	})
}

// delete waits for the scrub, also one that another process runs.
func (a *Agent) delete(ctx context.Context, id record.ID, now bool) ([]byte, error) {
	remove := a.life.Delete
	if now {
		remove = a.life.DeleteNow
	}
	r, err := a.life.Get(ctx, id)
	if errors.Is(err, problem.NotFound) { // released in the meantime
		r.Kind, err = record.KindVolume, nil
	}
	if err == nil {
		err = untilDone(ctx, func() error { return remove(ctx, r.Kind, id) })
	}
	if err != nil {
		return nil, err
	}
	for _, p := range a.life.Pools() {
		if p.Identity() == id.PoolIdentity() {
			return pool.Do(ctx, p.Pool, func(handle *pool.Handle) ([]byte, error) { return handle.Certificate(id.String()) })
		}
	}
	return nil, problem.Unavailable.Errorf("the pool of volume %s went away after its scrub", id)
}

// untilDone retries for as long as another call is in progress, and returns the last error.
func untilDone(ctx context.Context, try func() error) (err error) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		err = try()
		return !errors.Is(err, problem.InProgress), nil
	})
	return err
}
