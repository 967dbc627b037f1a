package admin

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Report says what has become of a namespace's data, or with none, of all, and
// with a node, only in its local pools. It also returns the view that it was written from.
func (adm *Admin) Report(ctx context.Context, namespace, node string) (audit.Report, View, error) {
	f := audit.Filter{Namespace: namespace}
	view, err := adm.survey(ctx, true, &f)
	if err == nil {
		view, err = adm.OnNode(view, node)
	}
	if err == nil && len(view.Certificates) == 0 {
		err = view.NoneReached()
	}
	if err != nil {
		return audit.Report{}, view, err
	}
	r := adm.report(view, f, withReasons)
	r.Node = node
	return r, view, nil
}

// reasons says whether a report may show why a volume is on hold, and who else has a copy.
type reasons bool

const withReasons, withoutReasons reasons = true, false

// report takes the filter that the view was surveyed with. Its dates do not narrow what remains.
func (adm *Admin) report(view View, f audit.Filter, show reasons) audit.Report {
	r := audit.NewReport(f.Namespace, time.Now().UTC().Truncate(time.Second), view.Certificates, view.Keys)
	d := view.declared()
	r.Tool, r.Cluster, r.Organization, r.Mismatches = certificate.Cleanslate(adm.Version), d.Cluster, d.Organization, view.Mismatches
	r.Filter = f
	r.Filter.Namespace = ""
	addRemaining(&r, view, f, show)
	addPools(&r, view)
	return r
}

// theirVolumes returns by id all that the tenant has had.
func theirVolumes(r audit.Report, view View, f audit.Filter) map[string]ownVolume {
	theirs := map[string]ownVolume{}
	for _, c := range slices.Concat(r.Erased, r.NotErased) {
		theirs[c.ID] = ownVolume{c.Volume, c.Claim, c.Rebound}
	}
	for _, file := range view.undated {
		if c := audit.Verify(file, view.Keys).Certificate; c != nil {
			theirs[c.ID] = ownVolume{c.Volume, c.Claim, c.Rebound}
		}
	}
	for _, v := range view.Volumes {
		if claim, served := v.claimIn(f); served && namesAny(f, v.Name, v.ID) {
			theirs[v.ID] = ownVolume{v.Name, claim, slices.ContainsFunc(v.claims, func(c record.Claim) bool { return c.Namespace != "" && c.Namespace != f.Namespace })}
		}
	}
	delete(theirs, "")
	return theirs
}

func namesAny(f audit.Filter, names ...string) bool {
	return len(f.Names) == 0 || slices.ContainsFunc(names, func(name string) bool { return slices.Contains(f.Names, name) })
}

func picksClaim(f audit.Filter, namespace, name string) bool {
	return (f.Namespace == "" || f.Namespace == namespace) && (f.Claim == "" || f.Claim == name)
}

func addRemaining(r *audit.Report, view View, f audit.Filter, show reasons) {
	theirs, listed := theirVolumes(*r, view, f), map[string]bool{}
	for _, v := range view.Volumes {
		if left, ok := v.remainder(theirs, f.Namespace, show); ok {
			if r.Remaining = append(r.Remaining, left); v.Object != nil {
				listed[v.Name] = true
			}
		}
		if v.damaged.Why != "" || v.ID == "" && v.mayHoldDataOf(f.Namespace) {
			r.Gaps = append(r.Gaps, v.Findings[0].Text)
		} else if v.claimsUnknown != "" {
			r.Gaps = append(r.Gaps, v.claimsUnknown)
		}
	}
	for _, o := range view.objects {
		if o.Handle == "" && o.Claimed() && !listed[o.Name] && picksClaim(f, o.Claim.Namespace, o.Claim.Name) && namesAny(f, o.Name) {
			r.Remaining = append(r.Remaining, foreignRemainder(o))
		}
	}
}

// remainder describes a volume to a tenant, if it still holds that tenant's data.
func (v Volume) remainder(theirs map[string]ownVolume, namespace string, show reasons) (audit.Remainder, bool) {
	left := audit.Remainder{Name: v.Name, ID: v.ID, Kind: v.Kind, Namespace: v.Namespace, Claim: v.Claim, Pool: v.Pool, Node: v.Node, SizeBytes: v.SizeBytes}
	ofRebound := false
	for _, id := range v.Ancestors {
		if ancestor, ok := theirs[id]; ok {
			left.CopyOf, ofRebound = append(left.CopyOf, ancestor.name), ofRebound || ancestor.rebound
		}
	}
	own, isOwn := theirs[v.ID]
	if v.State == Released || !isOwn && len(left.CopyOf) == 0 {
		return left, false
	}
	if left.Status, left.Detail = v.standing(); left.Status == "held" && show == withoutReasons {
		left.Detail = "it has been on hold since " + when(v.Hold.Since) + ", and no delete will touch it"
	}
	// Findings and paths can name the other tenant too.
	switch others := v.Namespace != namespace; {
	case namespace == "":
	case others && isOwn:
		left.Name, left.Namespace, left.Claim = cmp.Or(own.name, v.ID), namespace, own.claim
		left.Status, left.Detail = "rebound", "it has passed to a claim of another namespace, and has not been erased"
	case others && ofRebound:
		left.Namespace, left.Claim = "", ""
		left.Status, left.Detail = "rebound", "it belongs to another namespace, which has had the same volume"
	case others && show == withoutReasons:
		left.Namespace, left.Claim, left.Detail = "", "", "it belongs to another namespace, and has not been erased"
	case v.Path != "" && !strings.HasPrefix(path.Base(v.Path), namespace+"_"):
		left.Detail = strings.ReplaceAll(left.Detail, v.Path, path.Dir(v.Path))
	}
	return left, true
}

func addPools(r *audit.Report, view View) {
	for _, p := range view.Pools {
		if p.installation != "" && !slices.Contains(r.Installations, p.installation) {
			r.Installations = append(r.Installations, p.installation)
		}
		named := audit.Pool{Name: p.Name, Node: p.Node, Location: p.Location(), BackupRetention: p.BackupRetention}
		if p.err != nil {
			r.Gaps, r.UnreachedPools = append(r.Gaps, p.String()+" could not be reached: "+p.Error), append(r.UnreachedPools, named)
		} else {
			r.Pools = append(r.Pools, named)
		}
	}
	for _, p := range view.Closed {
		r.ClosedPools = append(r.ClosedPools, audit.Pool{Name: p.Name, Node: p.Node, Location: p.Location()})
	}
	for _, p := range view.Lost {
		r.AddLoss(p.loss)
	}
	r.AddPoolEvents(view.poolEvents())
	if view.lacksCopies() {
		r.Gaps = append(r.Gaps, view.copiesErr.Error())
	}
}

// lacksCopies reports whether they could not be searched, though they are all that is left of
// some pool. A lost pool may never have had any, and a closed one has.
func (v View) lacksCopies() bool {
	return v.copiesErr != nil && (len(v.Closed) > 0 || len(v.Lost) > 0 && !errors.Is(v.copiesErr, problem.NotFound))
}

// poolEvents returns the valid certificates of each sweep, and of the retirements that stand, each once.
func (v View) poolEvents() (files []audit.File) {
	seen := map[string]bool{}
	for _, f := range v.AboutPools {
		if c := audit.Verify(f, v.Keys).Certificate; c != nil && c.Kind == certificate.KindSweep && !seen[f.Hash()] {
			files, seen[f.Hash()] = append(files, f), true
		}
	}
	for _, p := range slices.Concat(v.Pools, v.Closed) {
		if p.retirement.Signed != nil {
			files = append(files, p.retirement)
		}
	}
	return files
}

// ownVolume is a volume and its claim, as one tenant knew them.
type ownVolume struct {
	name, claim string
	rebound     bool // another tenant has had it too
}

// claimIn names a claim that the volume has served, of those that a filter picks.
func (v Volume) claimIn(f audit.Filter) (name string, served bool) {
	if picksClaim(f, v.Namespace, v.Claim) {
		return v.Claim, true
	}
	for _, c := range v.claims {
		if picksClaim(f, c.Namespace, c.Name) {
			return c.Name, true
		}
	}
	return "", false
}

// mayHoldDataOf goes by the name of what has no record.
func (v Volume) mayHoldDataOf(namespace string) bool {
	return !v.litter && (namespace == "" || strings.HasPrefix(v.Name, namespace+"_"))
}

// standing says why a volume is still there, in an auditor's terms.
func (v Volume) standing() (status, detail string) {
	for _, code := range []string{string(certificate.Abandoned), "held", "grace", "retained"} {
		if f, ok := v.finding(code); ok {
			return code, f.Text
		}
	}
	switch {
	case len(v.Findings) > 0:
		return v.Findings[0].Code, v.Findings[0].Text
	case len(v.Holders) > 0:
		return "live", "it has not been deleted, and is in use"
	}
	return "live", "it has not been deleted"
}

func foreignRemainder(o client.Object) audit.Remainder {
	left := audit.Remainder{
		Name: o.Name, Kind: "foreign", Namespace: o.Claim.Namespace, Claim: o.Claim.Name, SizeBytes: o.Size,
		Status: "foreign", Detail: "cleanslate did not make this PV, and will not scrub it",
	}
	if o.Reclaim != "" {
		left.Detail = "cleanslate did not make this PV; it is opted in, and has not been scrubbed yet"
	}
	return left
}
