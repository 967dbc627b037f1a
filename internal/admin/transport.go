package admin

import (
	"context"
	"crypto/ed25519"
	"io"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Transport reaches the agents and the signing key: through the API server in a
// cluster, and in this process without one.
type Transport interface {
	Call(ctx context.Context, p client.Pod, r api.Request) (api.Reply, error)
	// Stream gives an agent its input and takes its output, for a request that takes long.
	Stream(ctx context.Context, p client.Pod, in io.Reader, out io.Writer) error
	// SigningKey returns the key that signs now. It never makes one.
	SigningKey(ctx context.Context) (ed25519.PrivateKey, error)
	// RotateKey replaces the signing key. Each pool keeps the public half of every
	// key that has signed there, so its certificates stay valid.
	RotateKey(ctx context.Context) (ed25519.PublicKey, error)
	// HasState reports whether the driver's signing key, pins and installation id
	// are within reach. They are not with no cluster and no --state-dir.
	HasState() bool
	// PrepareToSign comes before whatever ends in a certificate. It fails unless
	// HasState, and may create the state directory.
	PrepareToSign() error
}

// podExec is the Transport that runs the agent in the driver's pods.
type podExec struct {
	cluster *client.Client
	pods    []client.Pod
}

func (t podExec) Call(ctx context.Context, p client.Pod, r api.Request) (api.Reply, error) {
	if r.Op == api.Delete || r.Op == api.Abandon || r.Op == api.EndGrace || r.Op == api.Create || r.Op == api.DiscardMove {
		if err := checkCanSign(p); err != nil {
			return api.Reply{}, err
		}
	}
	if r.Op != api.Delete && r.Op != api.Create && r.Op != api.DiscardMove { // all else is brief, so silence means a lost node
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
	}
	return t.cluster.Call(ctx, p, r)
}

func (t podExec) Stream(ctx context.Context, p client.Pod, in io.Reader, out io.Writer) error {
	return t.cluster.Stream(ctx, p, in, out)
}

// stream runs a request that takes long, with data after it. With none, the input stays
// open, as its end would tell the agent to stop.
func (adm *Admin) stream(ctx context.Context, p client.Pod, r api.Request, data io.Reader, out io.Writer) error {
	if data == nil {
		open, w := io.Pipe()
		defer w.Close()
		data = open
	}
	return adm.Stream(ctx, p, io.MultiReader(r.Input(), data), out)
}

// follow is stream for a request that has a reply.
func (adm *Admin) follow(ctx context.Context, p client.Pod, r api.Request, data io.Reader, progress func(done, total int64)) (api.Reply, error) {
	return api.Exchange(func(out io.Writer) error { return adm.stream(ctx, p, r, data, out) }, progress)
}

func (t podExec) SigningKey(ctx context.Context) (ed25519.PrivateKey, error) {
	return t.cluster.SigningKey(ctx, t.pods)
}

func (t podExec) RotateKey(ctx context.Context) (ed25519.PublicKey, error) {
	return t.cluster.RotateKey(ctx, t.pods)
}

func (podExec) HasState() bool       { return true }
func (podExec) PrepareToSign() error { return nil }

// clusterState is what a cluster adds to the pools' own records.
type clusterState interface {
	Objects(context.Context) ([]client.Object, error)
	Certificates(context.Context) ([]audit.File, []ed25519.PublicKey, error)
	ServedPools(context.Context) ([]kube.ServedPool, error)
	RememberPool(context.Context, kube.ServedPool) error
	Awaited(context.Context, record.Record) (bool, error)
}

// noCluster adds nothing.
type noCluster struct{}

func (noCluster) Objects(context.Context) ([]client.Object, error)       { return nil, nil }
func (noCluster) ServedPools(context.Context) ([]kube.ServedPool, error) { return nil, nil }
func (noCluster) RememberPool(context.Context, kube.ServedPool) error    { return nil }
func (noCluster) Awaited(context.Context, record.Record) (bool, error)   { return false, nil }
func (noCluster) Certificates(context.Context) ([]audit.File, []ed25519.PublicKey, error) {
	return nil, nil, nil
}
