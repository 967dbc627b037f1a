package estate

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/cluster/plugin"
)

// Report says what has become of a namespace's data, or with none, of all. It
// also gives the view that it was written from.
func (e *Estate) Report(ctx context.Context, namespace string) (audit.Report, View, error) {
	view, err := e.look(ctx, true, &audit.Filter{Namespace: namespace})
	if err = cmp.Or(err, view.Blind()); err != nil {
		return audit.Report{}, view, err
	}
	r := audit.NewReport(namespace, time.Now().UTC().Truncate(time.Second), view.Certificates, view.Keys)
	theirs := map[string]string{} // the names of the tenant's volumes, by id
	for _, c := range slices.Concat(r.Erased, r.NotErased) {
		theirs[c.ID] = c.Volume
	}
	for _, v := range view.Volumes {
		if namespace == "" || v.Namespace == namespace {
			theirs[v.ID] = v.Name
		}
	}
	delete(theirs, "")
	listed := map[string]bool{}
	for _, v := range view.Volumes {
		left := audit.Remainder{Name: v.Name, ID: v.ID, Kind: v.Kind, Namespace: v.Namespace, Claim: v.Claim, Pool: v.Pool, Node: v.Node, SizeBytes: v.SizeBytes}
		for _, id := range v.Ancestors {
			if name, ok := theirs[id]; ok {
				left.CopyOf = append(left.CopyOf, name)
			}
		}
		_, own := theirs[v.ID]
		switch {
		case v.State == Released:
		case own || len(left.CopyOf) > 0:
			left.Status, left.Detail = v.standing()
			if r.Remaining = append(r.Remaining, left); v.Object != nil {
				listed[v.Name] = true
			}
		case v.ID == "" && (namespace == "" || v.State == Unknown || strings.HasPrefix(v.Name, namespace+"_")):
			r.Gaps = append(r.Gaps, v.Findings[0].Text) // it may be anyone's
		}
	}
	for _, o := range view.objects {
		if o.Handle == "" && o.Claimed() && !listed[o.Name] && (namespace == "" || o.Claim.Namespace == namespace) {
			r.Remaining = append(r.Remaining, foreignRemainder(o))
		}
	}
	for _, p := range view.Pools {
		if p.installation != "" && !slices.Contains(r.Installations, p.installation) {
			r.Installations = append(r.Installations, p.installation)
		}
		if p.err != nil {
			r.Gaps = append(r.Gaps, p.String()+" could not be reached: "+p.Error)
		} else {
			r.Pools = append(r.Pools, audit.Pool{Name: p.Name, Node: p.Node, Location: p.Location(), BackupRetention: p.BackupRetention})
		}
	}
	return r, view, nil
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

func foreignRemainder(o plugin.Object) audit.Remainder {
	left := audit.Remainder{
		Name: o.Name, Kind: "foreign", Namespace: o.Claim.Namespace, Claim: o.Claim.Name, SizeBytes: o.Size,
		Status: "foreign", Detail: "cleanslate did not make this PV, and will not scrub it",
	}
	if o.Reclaim != "" {
		left.Detail = "cleanslate did not make this PV; it is opted in, and has not been scrubbed yet"
	}
	return left
}
