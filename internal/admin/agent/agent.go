// Package agent does an operator's request on the pools within one process's
// reach. A command calls it directly when there is no cluster, and through
// pods/exec in one, so each operation is written once. It knows no Kubernetes objects.
package agent

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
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
func (a *Agent) Call(ctx context.Context, r api.Request) (reply api.Reply, err error) {
	if reply, taken, err := a.handOver(ctx, r); taken {
		return reply, err
	}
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
		reply.Pools = a.survey(ctx, r)
	case api.Examine:
		reply.Pools = a.survey(ctx, api.Request{})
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
	case api.Hold, api.NamedHold, api.Unhold, api.Restore, api.EndGrace, api.Delete, api.Abandon, api.CheckEmpty:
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

const maxRequestBytes = 16 << 20

// Answer reads one request and writes its reply. open is called only for a
// request that this release understands.
func Answer(ctx context.Context, in io.Reader, out io.Writer, open func() (*Agent, error)) error {
	var request json.RawMessage
	if err := json.NewDecoder(io.LimitReader(in, maxRequestBytes)).Decode(&request); err != nil {
		return problem.Invalid.Errorf("the agent takes one request in JSON on its input: %w", err)
	}
	var a *Agent
	var reply api.Reply
	r, err := durable.Decode[api.Request](request, api.Format)
	if err == nil {
		a, err = open()
	}
	if err == nil {
		reply, err = a.Call(ctx, r)
	}
	reply.Fault = api.FaultOf(err)
	return json.NewEncoder(out).Encode(reply)
}

// untilDone retries for as long as another call is in progress, and returns the last error.
func untilDone(ctx context.Context, try func() error) (err error) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		err = try()
		return !errors.Is(err, problem.InProgress), nil
	})
	return err
}
