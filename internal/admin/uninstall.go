package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// PlanEntry is what an uninstall does to one volume.
type PlanEntry struct {
	Volume Volume
	Scrub  bool
	Why    string // it stays
	// InUse names what uses a volume that is to be scrubbed, which refuses it all.
	InUse string

	// unfinished marks one of ours that should go, and cannot.
	unfinished bool
}

// Plan is what an uninstall does to each volume.
type Plan struct {
	View    View
	Entries []PlanEntry
}

// ToScrub lists the volumes that are to be scrubbed.
func (p Plan) ToScrub() (volumes []Volume) {
	for _, f := range p.Entries {
		if f.Scrub {
			volumes = append(volumes, f.Volume)
		}
	}
	return volumes
}

// Served names what is kept, and has an object that only the driver can serve.
func (p Plan) Served() (names []string) {
	for _, f := range p.Entries {
		if o := f.Volume.Object; !f.Scrub && o != nil && o.Handle != "" {
			names = append(names, o.Name)
		}
	}
	return names
}

// Others lists the other installations that have volumes in the pools.
func (p Plan) Others() (installations []string) {
	for _, f := range p.Entries {
		if v := f.Volume; v.hasRecord() && !v.ours && !slices.Contains(installations, v.Installation) {
			installations = append(installations, v.Installation)
		}
	}
	return installations
}

// Refusal is an error while a volume that is to be scrubbed is in use.
func (p Plan) Refusal() error {
	var users []string
	for _, f := range p.Entries {
		if f.InUse != "" {
			users = append(users, f.Volume.String()+" by "+f.InUse)
		}
	}
	if len(users) == 0 {
		return nil
	}
	return problem.Refused.Errorf("nothing was deleted, because volumes are in use: %s: stop those first", strings.Join(users, "; "))
}

// PlanUninstall decides what happens to each volume, and changes nothing.
func (adm *Admin) PlanUninstall(ctx context.Context, purge bool) (p Plan, err error) {
	if purge && !adm.HasState() {
		return p, adm.PrepareToSign()
	}
	if p.View, err = adm.Volumes(ctx); err != nil {
		return p, err
	}
	users := map[string]map[string][]string{}
	for _, v := range p.View.Volumes {
		f := PlanEntry{Volume: v}
		if purge {
			f = purgeEntry(v)
		}
		switch {
		case !f.Scrub:
		case v.bound() && v.Kind == string(record.KindVolume):
			if users[v.Namespace] == nil {
				if users[v.Namespace], err = adm.cluster.Users(ctx, v.Namespace); err != nil {
					return p, err
				}
			}
			if pods := users[v.Namespace][v.Claim]; len(pods) > 0 {
				f.InUse = "pod " + strings.Join(pods, " and ")
			}
		case adm.cluster == nil && !v.remote && len(v.Holders) > 0:
			// On an export the notes of a cluster that is gone stay for ever: the lock decides.
			f.InUse = "node " + strings.Join(v.Holders, " and ")
		}
		p.Entries = append(p.Entries, f)
	}
	return p, nil
}

func purgeEntry(v Volume) PlanEntry {
	f := PlanEntry{Volume: v}
	switch err := checkCanSign(v.pod); {
	case err != nil:
		f.Why, f.unfinished = err.Error(), true
	case v.State == Missing || v.onlyObjectLeft():
		f.Scrub = true
	case v.State == Unknown:
		f.Why, f.unfinished = v.Findings[0].Text, true
	case !v.hasRecord():
		f.Why = "no record names it"
	case !v.ours:
		f.Why = "made by installation " + v.Installation
	case v.record.Kind == record.KindRecycled:
		f.Why = "a PV that cleanslate did not make"
	case len(v.Holds()) > 0:
		f.Why = "on hold: " + v.Holds()[0].Reason
	case v.record.HalfImported():
		f.Why, f.unfinished = "its import was interrupted: run that again", true
	case len(v.twins) > 0:
		f.Why, f.unfinished = "also named by "+strings.Join(v.twins, " and "), true
	default:
		f.Scrub = true
	}
	return f
}

// Purge scrubs what a plan lists, grace periods or not, and returns all
// certificates, those of an earlier run too. It can be run again.
func (adm *Admin) Purge(ctx context.Context, confirmed Plan) (View, error) {
	if err := adm.PrepareToSign(); err != nil {
		return View{}, err
	}
	// A confirmation can take any time, so go by what holds both then and now.
	plan, err := adm.PlanUninstall(ctx, true)
	if err = cmp.Or(err, plan.Refusal()); err != nil {
		return View{}, err
	}
	agreed := map[string]bool{}
	for _, v := range confirmed.ToScrub() {
		agreed[v.ID] = true
	}
	failures := []error{plan.View.Partial()}
	for _, f := range plan.Entries {
		if f.unfinished || f.Scrub && !agreed[f.Volume.ID] {
			failures = append(failures, problem.Refused.Errorf("%s stays: %s", f.Volume, cmp.Or(f.Why, "it came after the confirmation")))
		}
	}
	toScrub := slices.DeleteFunc(plan.ToScrub(), func(v Volume) bool { return !agreed[v.ID] })
	_, eraseErr := adm.erase(ctx, toScrub, true)
	view, err := adm.Certificates(ctx, audit.Filter{})
	if err = errors.Join(eraseErr, err); err == nil {
		certified := map[string]bool{}
		for _, f := range view.Certificates {
			certified[f.ID] = true
		}
		for _, v := range toScrub {
			if !certified[v.ID] {
				failures = append(failures, problem.Unavailable.Errorf("the certificate of %s was not found", v))
			}
		}
	}
	return view, errors.Join(append(failures, err)...)
}
