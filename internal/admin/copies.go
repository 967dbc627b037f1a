package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// ForCertificates is InCluster for commands that only read certificates. If the
// caller may not reach the pools, or the driver is gone, it works on the cluster's copies.
func ForCertificates(ctx context.Context, c *client.Client) (*Admin, error) {
	adm, err := InCluster(ctx, c)
	if (errors.Is(err, kube.ErrDenied) || errors.Is(err, client.ErrNoDriver)) && c.Copies.CheckAccess(ctx) == nil {
		adm.noPools, err = err, nil
	}
	return adm, err
}

// copiesAlone is the view of an auditor, or of anyone after an uninstall.
func (adm *Admin) copiesAlone(ctx context.Context, f audit.Filter) (view View, err error) {
	copies, err := adm.cluster.Copies.List(ctx, f)
	if err != nil {
		return view, kube.Failed("list the ErasureCertificates", err)
	}
	lost, err := adm.cluster.Copies.AboutPools(ctx)
	if err != nil {
		return view, kube.Failed("list the ErasureCertificates", err)
	}
	view.addCopies(copies, f)
	var declarations []audit.File
	for _, o := range lost {
		declarations = append(declarations, o.File())
		view.addKeys(o.Keys()...)
	}
	byIdentity := endedPools(declarations, view.Keys, nil)
	for _, identity := range slices.Sorted(maps.Keys(byIdentity)) {
		view.setApart(byIdentity[identity])
	}
	view.AboutPools = declarations
	audit.Order(view.Certificates)
	view.Remarks = []string{"Only the cluster's copies were searched. A certificate is missing if it has not been copied yet, or if its copy has expired."}
	if errors.Is(adm.noPools, client.ErrNoDriver) {
		view.Pools = []Pool{{Error: adm.noPools.Error(), err: adm.noPools}}
	}
	return view, nil
}

// clusterCopies is what the cluster answered for a filter.
type clusterCopies struct {
	all        []kube.Copy
	aboutPools []kube.Copy // whatever the filter
	err        error
}

// listCopies must come before the pools are read. A copy is younger than its
// original, so in this order none seems to lack one.
func (adm *Admin) listCopies(ctx context.Context, f *audit.Filter) (copies clusterCopies) {
	if adm.cluster == nil || f == nil {
		return copies
	}
	var err error
	if copies.all, err = adm.cluster.Copies.List(ctx, *f); err == nil {
		copies.aboutPools, err = adm.cluster.Copies.AboutPools(ctx)
	}
	copies.err = kube.Failed("list the ErasureCertificates", err)
	return copies
}

// compareCopies adds the copies to what the pools had, and notes where the two differ.
// The pools are the source of truth, so a command goes on without the copies.
func (adm *Admin) compareCopies(ctx context.Context, view *View, copies clusterCopies, f audit.Filter) {
	if view.copiesErr = copies.err; errors.Is(copies.err, problem.NotFound) {
		view.Remarks = append(view.Remarks, "No certificate is copied to the cluster, as it has no CRD erasurecertificates.cleanslate.io: upgrade the chart, or apply its crd.yaml.")
		return
	} else if copies.err != nil {
		view.Remarks = append(view.Remarks, "The cluster's copies were not searched: "+copies.err.Error())
		return
	}
	view.addCopies(copies.all, f)
	copied := map[string]bool{}
	for _, o := range copies.all {
		copied[o.File().Hash()] = true
	}
	for _, p := range view.Pools {
		var damaged []audit.File
		for _, file := range p.certificates {
			switch {
			case copied[file.Hash()]:
			case !audit.Verify(file, view.Keys).Valid: // also if the damage is in the key's id
				damaged = append(damaged, file)
			case !kube.Expired(file, p.pod.Settings.KeepCopies):
				view.Mismatches = append(view.Mismatches, fmt.Sprintf("the certificate of %s is in %s, and has no copy in the cluster yet", file.ID, p))
			}
		}
		adm.replaceDamaged(ctx, view, p, damaged)
	}
}

// addCopies adds those that the view lacks.
func (v *View) addCopies(copies []kube.Copy, f audit.Filter) {
	have := map[string]bool{}
	for _, file := range v.Certificates {
		have[file.Hash()] = true
	}
	for _, o := range copies {
		file := o.File()
		if v.addKeys(o.Keys()...); have[file.Hash()] || !f.Picks(file) {
			continue
		}
		have[file.Hash()], v.Certificates = true, append(v.Certificates, file)
		if i := slices.IndexFunc(v.Pools, func(p Pool) bool { return p.err == nil && p.Identity == o.Spec.PoolIdentity }); i >= 0 {
			v.Mismatches = append(v.Mismatches, fmt.Sprintf("the certificate of %s has a copy in the cluster, and is missing or damaged in %s", file.ID, v.Pools[i]))
		}
	}
}

// replaceDamaged sets aside each damaged file whose copy is intact. That copy says
// whose it was, and is in the view already if the filter picks it.
func (adm *Admin) replaceDamaged(ctx context.Context, view *View, p Pool, damaged []audit.File) {
	var ids []string
	for _, file := range damaged {
		ids = append(ids, file.ID)
	}
	if len(ids) == 0 {
		return
	}
	copies, _ := adm.cluster.Copies.List(ctx, audit.Filter{Names: ids}) // without them, the damage stays a gap
	for _, file := range damaged {
		if slices.ContainsFunc(copies, func(o kube.Copy) bool {
			return o.Spec.PoolIdentity == p.Identity && o.Spec.File == path.Base(file.Source) && audit.Verify(o.File(), o.Keys()).Valid
		}) {
			view.Replaced = append(view.Replaced, file)
			view.Certificates = slices.DeleteFunc(view.Certificates, func(other audit.File) bool { return other.Source == file.Source })
		}
	}
}
