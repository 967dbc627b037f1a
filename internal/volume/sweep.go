package volume

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/media"
	"github.com/cleanslate-csi/cleanslate/internal/nfsclient"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// SweepOptions are for Sweep.
type SweepOptions struct {
	// Drained allows a filesystem that the node itself needs.
	Drained  bool
	Progress func(record.Progress)
}

// Sweep overwrites and reads back a local pool's free space, and returns the certificate
// of that. It keeps creates and publishes out meanwhile, and ends with ctx.
func (l *Lifecycle) Sweep(ctx context.Context, poolName string, o SweepOptions) ([]byte, error) {
	p, err := l.PoolNamed(poolName)
	if err != nil {
		return nil, err
	}
	handle, err := p.open(ctx)
	if err != nil {
		return nil, err
	}
	filled, err := l.filledBySweep(ctx, handle, o.Drained)
	if err != nil {
		return nil, err
	}
	for _, other := range filled {
		done, err := other.KeepAtRest()
		if err != nil {
			return nil, err
		}
		defer done()
		if err := other.checkNonePublished(ctx); err != nil {
			return nil, err
		}
	}
	if _, err := l.o.SigningKey(ctx); err != nil { // find out now, and not hours later
		return nil, err
	}
	c := certificate.Certificate{Kind: certificate.KindSweep, Volume: handle.Name, Pool: handle.Name, Node: l.o.Node, Location: handle.Root, Started: time.Now().UTC()}
	if c.Installation, err = l.o.Installation(ctx); err != nil {
		return nil, err
	}
	if err := handle.sweep(ctx, &c, scrub.Options{Throttle: p.limits.Write, ThrottleRead: p.limits.Read, Progress: o.Progress}); err != nil {
		return nil, err
	}
	c.ID, c.Finished = certificate.PoolID(c.Kind, handle.Identity, c.Started), time.Now().UTC()
	c.Outcome, c.BytesVerified = certificate.Scrubbed, c.BytesOverwritten
	c.MayRemain = append(c.MayRemain, certificate.OnlyFreeSpace(), certificate.BeyondReach())
	if _, err := l.certify(ctx, handle, c, nil, func(certificate.Certificate) bool { return false }); err != nil {
		return nil, err
	}
	return handle.Certificate(c.ID)
}

// filledBySweep returns the pools that share the space, or refuses to fill it.
func (l *Lifecycle) filledBySweep(ctx context.Context, handle OpenPool, drained bool) (filled []OpenPool, err error) {
	if handle.Remote || nfsclient.AnyIn(filepath.Join(handle.Root, record.StateDir)) {
		return nil, problem.Refused.Errorf("pool %s is used over NFS, where no sweep could keep others out or know what it reached: use the server's own means", handle.Name)
	}
	if handle.Group != nil {
		return []OpenPool{handle}, nil
	}
	table, err := mounts.Table()
	if err != nil {
		return nil, err
	}
	own := mounts.Holding(table, handle.Root)
	if shares := l.sharedWithNode(table, own); shares != "" && !drained {
		return nil, problem.Refused.Errorf("pool %s lies on %s filesystem, which a sweep would fill: drain node %s, and pass --node-is-drained", handle.Name, shares, l.o.Node)
	}
	for _, p := range l.o.Pools {
		if p.Config.NFS != nil || p.Group != nil || mounts.Holding(table, p.Config.Directory).Device != own.Device {
			continue
		}
		other, err := p.open(ctx)
		if err != nil {
			return nil, err
		}
		filled = append(filled, other)
	}
	return filled, nil
}

func (l *Lifecycle) sharedWithNode(table []mounts.Mount, m mounts.Mount) string {
	switch {
	case m.Device == mounts.Holding(table, "/").Device, m.IsFromHostRoot():
		return "the node's root"
	case l.o.KubeletDir != "" && m.Device == mounts.Holding(table, l.o.KubeletDir).Device:
		return "the kubelet's"
	}
	return ""
}

func (handle OpenPool) checkNonePublished(ctx context.Context) error {
	names, err := handle.namesOnDisk(ctx)
	if err != nil {
		return err
	}
	host, err := devstack.Scan()
	if err != nil {
		return err
	}
	for _, name := range names {
		if stack, err := host.Find(record.TokenIn(name)); err == nil && (stack.Lock != "" || len(stack.Targets) > 0) {
			return problem.Refused.Errorf("%s in pool %s is published, and a sweep would leave it no room to write: stop its pod, or move it", name, handle.Name)
		}
	}
	return nil
}

// sweep fills in what the certificate says of the work.
func (handle OpenPool) sweep(ctx context.Context, c *certificate.Certificate, o scrub.Options) (err error) {
	if group, ok := handle.Group.(Sweeper); ok {
		c.Sweep, c.Media, err = group.Sweep(ctx, handle.Identity, o)
		c.Method, c.Assurance, c.BytesOverwritten = certificate.Zeros, certificate.Device, c.Sweep.FreeBytes-c.Sweep.MissedBytes
		c.Location = "volume group " + handle.Config.LVM.VolumeGroup
		return err
	}
	idle, err := handle.IdleFiles()
	if err != nil {
		return err
	}
	dir, err := os.Open(filepath.Join(handle.Root, record.StateDir))
	if err != nil {
		return err
	}
	defer dir.Close()
	var done record.Checkpoint
	c.Sweep, done, err = scrub.FreeSpace(ctx, dir, idle, o)
	result := record.Overwritten(done)
	c.Method, c.Assurance, c.BytesOverwritten, c.Media = result.Method, result.Assurance, done.Bytes, media.Under(handle.Root)
	for _, caveat := range done.Caveats {
		if caveat.RulesOutInPlace() {
			c.MayRemain = append(c.MayRemain, certificate.Caveat{Code: string(caveat), Text: caveat.Explain()})
		}
	}
	return err
}

// SetRetired takes a pool out of provisioning, or puts it back. Its volumes go on working.
func (l *Lifecycle) SetRetired(ctx context.Context, poolName string, retired bool) error {
	p, err := l.PoolNamed(poolName)
	if err == nil {
		_, err = inPool(ctx, p, func(handle OpenPool) (struct{}, error) { return struct{}{}, handle.SetRetired(retired) })
	}
	return err
}

// checkNotRetired answers NoSpace, which has a claim scheduled to another node.
func (handle OpenPool) checkNotRetired() error {
	retired, err := handle.Retired()
	if retired {
		return problem.NoSpace.Errorf("pool %s is retired, and takes nothing new: use another class or node", handle.Name)
	}
	return retryable(err)
}
