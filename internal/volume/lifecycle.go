// Package volume owns the life of a volume: creating, ready, scrubbing,
// verified, released. One state machine serves every backing, snapshots and
// recycled PVs. It takes the locks and writes the records, and a Backing does the
// work on the storage. It imports no backing, and nothing of CSI or Kubernetes.
//
// Start at Create, Publish, Unpublish or Delete, each in the file of its name.
package volume

import (
	"context"
	"crypto/ed25519"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sparse"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Pool is a pool and the ways in which it can hold a volume.
type Pool struct {
	*pool.Pool
	Backings []Backing // in order of preference
	Group    Group     // nil if volumes lie in the pool's own filesystem
	// BeforeInsert, if set, can refuse a new record. It gets the pool's identity.
	BeforeInsert func(identity string) error

	limits  *job.Limits
	copying chan struct{} // has an element for each copy that runs
	// admitting orders the checks for space, so that when two volumes want the
	// last of it, one gets it.
	admitting sync.Mutex
}

// Pace is the pool's rate limit, for work that takes no turns with the scrubs.
func (p *Pool) Pace() sparse.Pace {
	if p == nil || p.limits == nil { // it has no lifecycle
		return sparse.Pace{}
	}
	return sparse.Pace{Reads: p.limits.Read, Writes: p.limits.Write}
}

// OpenPool is a Pool whose storage was just found to be there.
type OpenPool struct {
	*pool.Handle
	*Pool
}

func (p *Pool) open(ctx context.Context) (OpenPool, error) {
	handle, err := p.Open(ctx)
	return OpenPool{handle, p}, err
}

// inPool opens a pool and runs fn on it, as pool.Do does.
func inPool[T any](ctx context.Context, p *Pool, fn func(OpenPool) (T, error)) (T, error) {
	return pool.Do(ctx, p.Pool, func(handle *pool.Handle) (T, error) { return fn(OpenPool{handle, p}) })
}

// Options wire a Lifecycle to its surroundings.
type Options struct {
	Node     string
	StateDir string
	Version  string // of this program, for certificates
	// KubeletDir, if set, is on a filesystem that a sweep must not fill unasked.
	KubeletDir string
	Pools      []*Pool
	// Recycler erases what Recycle is given.
	Recycler Recycler
	// Grace is the grace period of every volume whose class gave it none.
	Grace time.Duration

	Installation func(context.Context) (string, error)
	SigningKey   func(context.Context) (ed25519.PrivateKey, error)

	// BeforeDelete, if set, can refuse to let a scrub start. Otherwise it gives
	// the claim that was really bound, or the zero Claim.
	BeforeDelete func(context.Context, record.Record) (record.Claim, error)
	// Orders, if set, reads what the cluster's annotations ask for a volume now.
	Orders func(context.Context, record.Record) (record.Orders, error)
	// Identify, if set, returns the name and the claim that the cluster has for a
	// volume, or leaves them empty. The record may have only its id.
	Identify func(context.Context, record.Record) (name string, claim record.Claim, err error)
	// ClaimAt, if set, returns the claim for which a target is asked, or the zero Claim.
	ClaimAt func(ctx context.Context, id record.ID, target string) (record.Claim, error)
	// ReleasedAt, if set, returns when the cluster saw the volume's claim go, or the zero time.
	ReleasedAt func(context.Context, record.Record) (time.Time, error)
	// SteerToSource, if set, has a claim provisioned on the node of its source, and returns that or "".
	SteerToSource func(ctx context.Context, claim record.Claim, source record.ID) string
	// PodsOf, if set, names the pods that use a claim, for an error message. It must be brief.
	PodsOf func(record.Claim) []string
	// Observe, if set, must not block.
	Observe func(Event)
	// ControllerOnly says that another process publishes volumes, even those of a local pool.
	ControllerOnly bool
	// UnpublishOnLostLock is for a node that has no kubelet to do it.
	UnpublishOnLostLock bool
}

// Lifecycle runs the volumes of a set of pools. Any number of processes may
// have one on the same pools.
type Lifecycle struct {
	o    Options
	jobs *job.Runner

	mu     sync.Mutex
	scrubs map[record.ID]runningScrub

	changes    atomic.Int64 // counts the jobs that have changed devices or mounts
	publishing sync.Map     // the targets that a publish is working on
	lent       sync.Map     // by id, the *loan of the move that has the volume mounted
	sources    sync.Map     // by id, a channel that is closed when the copy of that volume ends
}

// New returns a Lifecycle. It does no I/O, and starts or resumes no scrub.
func New(o Options) *Lifecycle {
	for _, p := range o.Pools {
		p.limits = job.NewLimits(p.Config.Scrub.Concurrency, p.Config.Scrub.BytesPerSecond)
		p.copying = make(chan struct{}, copiesAtOnce)
	}
	return &Lifecycle{o: o, jobs: job.NewRunner(), scrubs: map[record.ID]runningScrub{}}
}

// OpenPools opens each pool once, so that a new one is marked and a fault is logged
// at the start. It waits only briefly: a pool that is away is served when it is back.
func (l *Lifecycle) OpenPools(ctx context.Context) {
	var wg sync.WaitGroup
	for _, p := range l.o.Pools {
		wg.Go(func() {
			if handle, err := p.Open(ctx); err != nil {
				klog.ErrorS(err, "Pool is not ready", "pool", p.Config.Name)
			} else {
				klog.InfoS("Pool is ready", "pool", handle.Name, "identity", handle.Identity)
			}
		})
	}
	opened := make(chan struct{})
	go func() { wg.Wait(); close(opened) }()
	select {
	case <-opened:
	case <-time.After(2 * time.Second):
	}
}

// Stop interrupts background work, and waits for it while ctx lasts. A scrub
// goes on from its checkpoint when the delete is retried.
func (l *Lifecycle) Stop(ctx context.Context) { l.jobs.Stop(ctx) }

// Node is the name of this node.
func (l *Lifecycle) Node() string { return l.o.Node }

// Pools lists the pools in the order of the config.
func (l *Lifecycle) Pools() []*Pool { return l.o.Pools }

// PoolNamed finds a pool. The name may be empty where there is only one.
func (l *Lifecycle) PoolNamed(name string) (*Pool, error) {
	var names []string
	for _, p := range l.o.Pools {
		if p.Config.Name == name || name == "" && len(l.o.Pools) == 1 {
			return p, nil
		}
		names = append(names, p.Config.Name)
	}
	if name == "" {
		return nil, problem.Invalid.Errorf("there are several pools: set pool to one of %s", strings.Join(names, ", "))
	}
	return nil, problem.Invalid.Errorf("there is no pool %.64q: set pool to one of %s", name, strings.Join(names, ", "))
}

// ErrUnknownPool marks an id that may well be good on another node.
var ErrUnknownPool = errors.New("no pool here has that identity")

// poolOf finds the pool of an id. It reads the pins and not the pools, so that a
// pool that hangs holds up no other.
func (l *Lifecycle) poolOf(ctx context.Context, id record.ID) (*Pool, error) {
	if i := slices.IndexFunc(l.o.Pools, func(p *Pool) bool { return p.Identity() == id.PoolIdentity() }); i >= 0 {
		return l.o.Pools[i], nil
	}
	var unpinned []*Pool
	for _, p := range l.o.Pools {
		switch identity, err := p.Repin(ctx); {
		case err != nil:
			return nil, err
		case identity == id.PoolIdentity():
			return p, nil
		case identity == "":
			unpinned = append(unpinned, p)
		}
	}
	var unreachable error
	for _, p := range unpinned {
		if handle, err := p.Open(ctx); err != nil {
			unreachable = err
		} else if handle.Identity == id.PoolIdentity() {
			return p, nil
		}
	}
	if unreachable != nil {
		return nil, unreachable
	}
	return nil, l.unknownPool(id)
}

func (l *Lifecycle) unknownPool(id record.ID) error {
	return problem.Refused.Errorf("volume %s belongs to pool %s, and on node %s %w: bring its disk or export back, or if that is lost for good, run `kubectl cleanslate abandon` on its PV",
		id, id.PoolIdentity(), l.o.Node, ErrUnknownPool)
}

// handleOf opens the pool that holds a volume.
func (l *Lifecycle) handleOf(ctx context.Context, id record.ID) (OpenPool, error) {
	p, err := l.poolOf(ctx, id)
	if err != nil {
		return OpenPool{}, err
	}
	handle, err := p.open(ctx)
	if err == nil && handle.Identity != id.PoolIdentity() { // it has been replaced
		err = l.unknownPool(id)
	}
	return handle, err
}

func (l *Lifecycle) eraser(v *Volume) (Eraser, error) {
	if v.Kind == record.KindRecycled {
		if l.o.Recycler == nil {
			return nil, problem.Refused.Errorf("%s is a recycled PV, which only the cluster's recycler can scrub", v)
		}
		return l.o.Recycler, nil
	}
	return v.backing()
}

func (p *Pool) backingNamed(name string) (Backing, error) {
	var names []string
	for _, b := range p.Backings {
		if b.Name() == name {
			return b, nil
		}
		names = append(names, b.Name())
	}
	return nil, problem.Invalid.Errorf("pool %s has no backing %.64q: set backing to %s", p.Config.Name, name, strings.Join(names, " or "))
}
