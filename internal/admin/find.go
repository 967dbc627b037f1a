package admin

import (
	"context"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func (adm *Admin) asClaim(name string) (namespace, claim string) {
	if namespace, claim, qualified := strings.Cut(name, "/"); qualified {
		return namespace, claim
	}
	return adm.Namespace, name
}

// Matching finds volumes by name, by id, by NAMESPACE/CLAIM, or by a claim's name.
func (adm *Admin) Matching(view View, name string) []Volume {
	namespace, claim := adm.asClaim(name)
	var named, claimed []Volume
	for _, v := range view.Volumes {
		if name != "" && (name == v.Name || name == v.ID || name == v.record.Name || v.damaged.Has(name)) {
			if _, err := record.ParseID(name); err == nil { // a damaged record may not show all of its id
				v.ID = name
			}
			named = append(named, v)
		} else if claim != "" && v.Claim == claim && (namespace == "" || v.Namespace == namespace) {
			claimed = append(claimed, v)
		}
	}
	if len(named) > 0 {
		return named
	}
	return claimed
}

// Find is Matching for a name that must mean one volume.
func (adm *Admin) Find(view View, name string) (Volume, error) {
	return adm.only(view, name, adm.Matching(view, name))
}

func (adm *Admin) only(view View, name string, found []Volume) (Volume, error) {
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		var ids []string
		for _, v := range found {
			ids = append(ids, v.Name+" ("+v.ID+")")
		}
		return Volume{}, problem.Invalid.Errorf("%.253q could mean %s: give the name or the id of one", name, strings.Join(ids, " or "))
	case view.Partial() != nil:
		return Volume{}, problem.Unavailable.Errorf("%.253q is in no pool that answered, and %w", name, view.Partial())
	}
	return Volume{}, problem.NotFound.Errorf("there is no volume or claim %.253q: `%s` lists them, and `%s` those that are gone", name, adm.Command("volumes"), adm.Command("certificates", "list"))
}

// Named picks the certificates that answer to each name. One that is not found
// is an error.
func (adm *Admin) Named(view View, names []string) (files []audit.File, err error) {
	for _, name := range names {
		before := len(files)
		for _, f := range view.Certificates {
			if f.Answers(name) {
				files = append(files, f)
			}
		}
		if len(files) > before {
			continue
		}
		if view.Partial() != nil {
			return nil, problem.Unavailable.Errorf("%.253q has no certificate in a pool that answered, and %w", name, view.Partial())
		}
		return nil, problem.NotFound.Errorf("%.253q has no certificate: `%s` lists those that have", name, adm.Command("certificates", "list"))
	}
	return files, nil
}

// OnNode narrows a view to what is local to one node. With "" it leaves it as it is.
func (adm *Admin) OnNode(view View, node string) (View, error) {
	if node == "" {
		return view, nil
	}
	there, known := map[string]bool{}, false // by identity
	for _, pools := range []*[]Pool{&view.Pools, &view.Lost, &view.Closed} {
		*pools = slices.DeleteFunc(slices.Clone(*pools), func(p Pool) bool { return p.Node != node })
		for _, p := range *pools {
			there[p.Identity], known = true, true
		}
	}
	if !known {
		return view, problem.NotFound.Errorf("no pool is known on a node %.253q: `%s` lists them", node, adm.Command("pools", "list"))
	}
	elsewhere := func(f audit.File) bool { return !there[certificate.PoolIdentity(f.ID)] }
	view.Certificates, view.AboutPools = slices.DeleteFunc(view.Certificates, elsewhere), slices.DeleteFunc(view.AboutPools, elsewhere)
	view.Volumes = slices.DeleteFunc(view.Volumes, func(v Volume) bool { return v.Node != node })
	view.objects = slices.DeleteFunc(view.objects, func(o client.Object) bool { return !o.On(node) })
	return view, nil
}

// certificatesCalled returns the readable certificates of a volume with that name or id,
// and of that claim. Only a search by claim has to read them all.
func (adm *Admin) certificatesCalled(ctx context.Context, name string, asClaim audit.Filter) ([]certificate.Certificate, error) {
	var files []audit.File
	if !strings.Contains(name, "/") || asClaim.Namespace == "" {
		view, err := adm.Certificates(ctx, audit.Filter{Names: []string{name}})
		if err != nil {
			return nil, err
		}
		files = slices.DeleteFunc(view.Certificates, func(f audit.File) bool { return !f.Answers(name) })
	}
	if asClaim.Claim != "" && (len(files) == 0 || !record.IsUniqueName(name)) {
		view, err := adm.Certificates(ctx, asClaim)
		if err != nil {
			return nil, err
		}
		files = append(files, slices.DeleteFunc(view.Certificates, func(f audit.File) bool { return !asClaim.Picks(f) || f.Answers(name) })...)
	}
	all, _ := audit.Read(files)
	return all, nil
}
