package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// SweepOptions are for a sweep, also that of a retirement.
type SweepOptions struct {
	// Drained is the operator's word, which a cluster is asked to confirm.
	Drained  bool
	Progress func(done, total int64)
}

// ReachedPool finds a pool that answers.
func (adm *Admin) ReachedPool(ctx context.Context, name, node string) (Pool, error) {
	view, err := adm.survey(ctx, false, nil)
	if err != nil {
		return Pool{}, err
	}
	p, err := adm.pool(view, name, node)
	return p, cmp.Or(err, p.err, checkCanSign(p.pod))
}

// Sweep overwrites a pool's free space, and returns the certificate of that.
func (adm *Admin) Sweep(ctx context.Context, p Pool, o SweepOptions) ([]byte, error) {
	if err := cmp.Or(adm.PrepareToSign(), adm.checkDrained(ctx, p, o)); err != nil {
		return nil, err
	}
	reply, err := adm.follow(ctx, p.pod, api.Request{Op: api.Sweep, Pool: p.Name, Drained: o.Drained}, nil, o.Progress)
	if err != nil {
		return nil, err
	} else if len(reply.Results) != 1 {
		return nil, problem.Unavailable.Errorf("the driver returned no certificate: run this again")
	}
	return reply.Results[0].Signed, nil
}

func (adm *Admin) checkDrained(ctx context.Context, p Pool, o SweepOptions) error {
	if !o.Drained || adm.cluster == nil || p.Node == "" {
		return nil
	}
	return adm.cluster.CheckDrained(ctx, p.Node)
}

// Reinstate lets a retired pool take volumes again, so that reports need it again too.
func (adm *Admin) Reinstate(ctx context.Context, p Pool) error {
	if err := adm.cluster.RememberPool(ctx, p.served()); err != nil {
		return err
	}
	_, err := adm.Call(ctx, p.pod, api.Request{Op: api.Reinstate, Pool: p.Name})
	return err
}

// StopProvisioning takes a pool out of provisioning, and lists what is still in it.
func (adm *Admin) StopProvisioning(ctx context.Context, p Pool) ([]api.Finding, error) {
	if _, err := adm.Call(ctx, p.pod, api.Request{Op: api.Retire, Pool: p.Name}); err != nil {
		return nil, err
	}
	now, left, err := adm.contentsOf(ctx, p, nil)
	if n := len(now.others); n > 0 {
		adm.Say(fmt.Sprintf("The root of %s also holds what is no volume, %d in all, such as %q. No sweep reaches that, and the pool's certificate will say so. `%s` scrubs a directory.",
			p, n, now.others[:min(n, 5)], adm.Command("reclaim", "directory", "PATH", "--claim", "NAMESPACE/NAME")))
	}
	return left, err
}

func (adm *Admin) contentsOf(ctx context.Context, p Pool, f *audit.Filter) (now Pool, left []api.Finding, err error) {
	view, err := adm.survey(ctx, true, f)
	if err == nil {
		now, err = adm.pool(view, p.Name, p.Node)
	}
	if err = cmp.Or(err, now.err); err != nil {
		return now, nil, err
	} else if now.Identity != p.Identity || !now.Retired {
		return now, nil, problem.Conflict.Errorf("%s has been replaced or reinstated in the meantime", p)
	}
	now.keys, now.declared = view.Keys, view.declared()
	for _, v := range view.Volumes {
		if v.Pool == p.Name && v.Node == p.Node && v.State != Released && !v.litter {
			left = append(left, api.About(v.String(), adm.wayOut(v))...)
		}
	}
	return now, left, nil
}

// wayOut says what takes a volume out of its pool.
func (adm *Admin) wayOut(v Volume) api.Finding {
	_, moving := v.finding("moving")
	switch bound := v.bound() && v.hasRecord() && !moving; {
	case bound && v.record.Kind == record.KindVolume:
		words := []string{"move", v.Namespace + "/" + v.Claim, "--to-class", "CLASS"}
		if v.Node != "" {
			words = []string{"move", words[1], "--to-class", cmp.Or(v.Object.Class(), "CLASS"), "--to-node", "NODE"}
		}
		return api.Waiting.Found("live", "it has its claim").Then("stop its pods, and run `%s`", adm.Command(words...))
	case bound && v.Object.Kind == client.KindSnapshot:
		return api.Waiting.Found("live", "it is a snapshot, which cannot be moved").
			Then("restore it into a claim and move that, if it is needed; then `kubectl delete volumesnapshot -n %s %s`", v.Namespace, v.Claim)
	case len(v.Findings) > 0:
		return v.Findings[0]
	}
	return api.Waiting.Found("unclaimed", "it has no claim").Then("`%s` scrubs it", adm.Command("delete", v.Name))
}

// Retirement returns the certificate that has closed the pool, if one stands and can be no better.
func (p Pool) Retirement() []byte {
	if c, err := certificate.Parse(p.retirement.Signed); err == nil && p.Retired && c.LeavesNothing() {
		return p.retirement.Signed
	}
	return nil
}

// Retire closes an empty pool. With no options, it skips the sweep.
func (adm *Admin) Retire(ctx context.Context, p Pool, sweep *SweepOptions) ([]byte, error) {
	c := certificate.Certificate{
		Kind: certificate.KindRetirement, Volume: p.Name, Installation: p.installation, Tool: certificate.Cleanslate(adm.Version),
		Pool: p.Name, Node: p.Node, Location: p.Location(), Started: time.Now().UTC(),
		Outcome: certificate.Removed, Assurance: certificate.None, Method: certificate.Nothing,
		MayRemain: []certificate.Caveat{certificate.NotSwept("the operator skipped the sweep.")},
	}
	if sweep != nil {
		if err := adm.sweepFor(ctx, &c, p, *sweep); err != nil {
			return nil, err
		}
	}
	p, left, err := adm.contentsOf(ctx, p, &audit.Filter{})
	if err != nil {
		return nil, err
	} else if len(left) > 0 {
		return nil, problem.Refused.Errorf("%s has come into %s in the meantime: run this again", left[0].Subject, p)
	}
	if err := adm.copyAll(ctx, p); err != nil {
		return nil, err
	}
	if len(p.others) > 0 {
		c.MayRemain = append(c.MayRemain, certificate.OtherFiles(len(p.others)))
	}
	c.Finished, c.Declared = time.Now().UTC(), p.declared
	c.ID = certificate.PoolID(c.Kind, p.Identity, c.Finished)
	c.DeclareBackups(p.BackupRetention)
	signed, err := adm.cluster.Certify(ctx, adm.pods, c)
	if err != nil {
		return nil, err
	}
	return signed, adm.cluster.ForgetPool(ctx, p.served())
}

// sweepFor has the retirement's certificate repeat that of the sweep, or say why that was refused.
func (adm *Admin) sweepFor(ctx context.Context, c *certificate.Certificate, p Pool, o SweepOptions) error {
	if err := adm.checkDrained(ctx, p, o); err != nil { // the operator is mistaken, which no certificate should settle
		return err
	}
	signed, err := adm.Sweep(ctx, p, o)
	if errors.Is(err, problem.Refused) && !errors.Is(err, kube.ErrDenied) {
		adm.Say("The sweep was refused: " + err.Error())
		c.MayRemain = []certificate.Caveat{certificate.NotSwept("the sweep was refused, as the pool is on NFS, or shares its filesystem with the node or with volumes in use.")}
		return nil
	} else if err != nil {
		return err
	}
	s, err := certificate.Parse(signed)
	c.Outcome, c.Assurance, c.Method, c.Sweep, c.Media, c.MayRemain = s.Outcome, s.Assurance, s.Method, s.Sweep, s.Media, s.MayRemain
	c.BytesOverwritten, c.BytesVerified = s.BytesOverwritten, s.BytesVerified
	return err
}

// copyAll gives each certificate of a pool its copy, also those whose copy has expired.
func (adm *Admin) copyAll(ctx context.Context, p Pool) error {
	copied, err := adm.cluster.Copies.NamesFrom(ctx, p.Identity)
	if err != nil {
		return kube.Failed("list the ErasureCertificates, which are all that will be left of the pool", err)
	}
	for _, f := range p.certificates {
		o, err := kube.NewCopy(f, p.keys, p.Identity, path.Base(f.Source))
		if err != nil {
			return problem.Refused.Errorf("%w: restore it from its copy or a backup, or move it out of the pool", err)
		}
		if !copied[o.Name] {
			if err := adm.cluster.Copies.Create(ctx, o); err != nil {
				return kube.Failed(fmt.Sprintf("copy the certificate %s to the cluster", f.ID), err)
			}
		}
	}
	return nil
}
