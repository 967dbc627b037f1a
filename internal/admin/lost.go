package admin

import (
	"context"
	"crypto/ed25519"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

func (p Pool) served() kube.ServedPool {
	return kube.ServedPool{Identity: p.Identity, Name: p.Name, Node: p.Node, Server: p.Server, Path: p.Path}
}

// endedPools returns the pools that were declared lost or retired and have not been
// served since, each with the latest valid certificate of that.
func endedPools(kept []audit.File, keys []ed25519.PublicKey, served []kube.ServedPool) map[string]Pool {
	lost, when := map[string]Pool{}, map[string]time.Time{} // by identity
	for _, f := range kept {
		c := audit.Verify(f, keys).Certificate
		if c == nil || c.Kind != certificate.KindPool && c.Kind != certificate.KindRetirement {
			continue
		}
		p := Pool{Name: c.Pool, Node: c.Node, Identity: certificate.PoolIdentity(c.ID), Path: c.Location, loss: f}
		if c.Kind == certificate.KindRetirement {
			p.loss, p.retirement, p.Retired = audit.File{}, f, true
		}
		if !c.Finished.Before(when[p.Identity]) {
			lost[p.Identity], when[p.Identity] = p, c.Finished
		}
	}
	for _, s := range served {
		delete(lost, s.Identity)
	}
	return lost
}

// setApart takes one of endedPools.
func (v *View) setApart(p Pool) {
	if p.retirement.Signed != nil {
		v.Closed = append(v.Closed, p)
	} else {
		v.Lost = append(v.Lost, p)
	}
}

// addUnanswered adds the pools that the cluster knows and no driver answered for,
// and then sets apart those that were declared lost or retired.
func (adm *Admin) addUnanswered(ctx context.Context, view *View, kept []audit.File, copies clusterCopies) error {
	served, err := adm.state.ServedPools(ctx)
	if err != nil {
		return err
	}
	// The copies outlive the driver's namespace, and with it all else that tells of a pool.
	declarations := slices.Clone(kept)
	for _, o := range copies.aboutPools {
		declarations = append(declarations, o.File())
		view.addKeys(o.Keys()...)
	}
	view.AboutPools = append(view.AboutPools, declarations...)
	lost := endedPools(declarations, view.Keys, served)
	var known []Pool
	for _, s := range served {
		known = append(known, Pool{Name: s.Name, Node: s.Node, Identity: s.Identity, Server: s.Server, Path: s.Path})
	}
	for _, identity := range slices.Sorted(maps.Keys(lost)) {
		known = append(known, lost[identity])
	}
	for _, o := range copies.all {
		if identity := o.Spec.PoolIdentity; identity != "" && !slices.ContainsFunc(known, func(p Pool) bool { return p.Identity == identity }) {
			known = append(known, Pool{Name: o.Spec.Pool, Identity: identity})
		}
	}
	answered := slices.Clone(view.Pools)
	for _, p := range known {
		if slices.ContainsFunc(answered, func(other Pool) bool { return other.Identity == p.Identity }) {
			continue
		}
		podIsDown := func(other Pool) bool { return other.Name == "" && other.Node == p.Node }
		why := "no driver serves it any more"
		if i := slices.IndexFunc(answered, podIsDown); i >= 0 && p.Node == "" {
			continue // "the NFS pools" are missed already, and their driver can run on any node
		} else if i >= 0 {
			why, p.pod = answered[i].Error, answered[i].pod
			view.Pools = slices.DeleteFunc(view.Pools, podIsDown)
		}
		p.err = problem.Unavailable.Errorf("%s: bring it back, or if it is gone for good, run `%s`", why, adm.Command("pools", "declare-lost", p.Identity, "--reason", "TEXT"))
		p.Error, p.absent = p.err.Error(), true
		view.Pools = append(view.Pools, p)
	}
	view.Pools = slices.DeleteFunc(view.Pools, func(p Pool) bool {
		declared, isLost := lost[p.Identity]
		if isLost = isLost && p.err != nil; isLost {
			p.loss, p.retirement = declared.loss, declared.retirement
			view.setApart(p)
		}
		return isLost
	})
	for i, p := range view.Pools {
		view.Pools[i].retirement = lost[p.Identity].retirement
	}
	return nil
}

// UnreachedPool finds a pool that DeclareLost could be meant for, by its name or identity.
func (adm *Admin) UnreachedPool(ctx context.Context, name, node string) (Pool, error) {
	view, err := adm.survey(ctx, false, &audit.Filter{}) // a pool may be known only by its copies
	if err != nil {
		return Pool{}, err
	}
	other := func(p Pool) bool {
		return p.Identity == "" || name != p.Name && name != p.Identity || node != "" && node != p.Node
	}
	named := slices.DeleteFunc(slices.Clone(view.Pools), other)
	found := slices.DeleteFunc(slices.Clone(named), func(p Pool) bool { return p.err == nil })
	if len(found) == 0 { // so that the command can be run again
		found = slices.DeleteFunc(view.Lost, other)
	}
	switch {
	case len(found) == 1:
		found[0].declared = view.declared()
		return found[0], nil
	case len(found) > 1:
		var each []string
		for _, p := range found {
			each = append(each, p.Identity+" ("+p.String()+")")
		}
		return Pool{}, problem.Invalid.Errorf("%.64q could mean %s: give the identity of one", name, strings.Join(each, " or "))
	case len(named) > 0:
		return Pool{}, problem.Refused.Errorf("%s answers, so it is not lost", named[0])
	}
	return Pool{}, problem.NotFound.Errorf("the cluster knows no such pool: `%s` lists them", adm.Command("pools", "list"))
}

// DeclareLost certifies that nothing can be known of a pool's data any more.
func (adm *Admin) DeclareLost(ctx context.Context, p Pool, reason string) ([]byte, error) {
	if p.loss.Signed != nil {
		return p.loss.Signed, nil
	}
	now := time.Now().UTC()
	signed, err := adm.cluster.Certify(ctx, adm.pods, certificate.Certificate{
		ID: certificate.PoolID(certificate.KindPool, p.Identity, now), Kind: certificate.KindPool, Volume: p.Name,
		Tool: certificate.Cleanslate(adm.Version), Declared: p.declared,
		Pool: p.Name, Node: p.Node, Location: p.Location(), Started: now, Finished: now,
		Outcome: certificate.Abandoned, Assurance: certificate.None, Method: certificate.Nothing, Reason: reason,
		MayRemain: []certificate.Caveat{{Code: "pool-lost", Text: "The whole pool was declared lost. Any volume that it held may still be on its storage, and only those of its certificates are left that had been copied."}},
	})
	if err != nil {
		return nil, err
	}
	return signed, adm.cluster.ForgetPool(ctx, p.served())
}
