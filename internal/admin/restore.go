package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// RestoreOptions says where a volume is to come back.
type RestoreOptions struct {
	Claim string // in place of the one that it had
	// Replace takes the name from a claim that may hold data. Its volume is kept.
	Replace bool
}

// PlanRestore never chooses between two volumes that had the same claim.
func (adm *Admin) PlanRestore(ctx context.Context, s Selection, r RestoreOptions) (Batch, error) {
	switch {
	case r == RestoreOptions{}:
	case adm.cluster == nil:
		return Batch{}, problem.Invalid.Errorf("--claim and --replace-claim are for a cluster")
	case !s.One():
		return Batch{}, problem.Invalid.Errorf("--claim and --replace-claim are for one volume: name only that")
	}
	b, err := adm.selectVolumes(ctx, s, func(view View, name string) (Volume, error) {
		return adm.only(view, name, toRestore(adm.Matching(view, name)))
	})
	b.judge(func(v Volume) (string, error) {
		if s.One() {
			return "", adm.checkRestorable(v)
		}
		return adm.judgeRestore(b, v)
	})
	return b, err
}

func (v Volume) hasItsClaim() bool { return v.bound() && !v.Object.RetainedForRestore() }

func (adm *Admin) judgeRestore(b Batch, v Volume) (passed string, refusal error) {
	if v.hasItsClaim() {
		return "it has its " + v.claimKind(), nil
	}
	sameClaim := func(u Volume) bool {
		return u.ID != v.ID && u.Kind == v.Kind && u.Namespace == v.Namespace && u.Claim == v.Claim
	}
	// So a second run leaves alone the new volume that the first one set aside.
	if slices.ContainsFunc(b.view.Volumes, func(u Volume) bool { return sameClaim(u) && u.hasItsClaim() && u.Created.Before(v.Created) }) {
		return "an older one has its " + v.claimKind(), nil
	}
	for _, other := range b.Steps {
		if u := other.Volume; sameClaim(u) && !u.hasItsClaim() && u.record.State == record.Ready {
			return "", problem.Refused.Errorf("%s and %s had the same name: restore the one that you mean by itself", v, u.Name)
		}
	}
	return "", adm.checkRestorable(v)
}

// Restore brings a deleted volume of a batch back, and in a cluster gives it a claim or a
// VolumeSnapshot. Of it and a delete in flight, exactly one succeeds. It can be run again.
func (adm *Admin) Restore(ctx context.Context, b Batch, v Volume, r RestoreOptions) (Volume, error) {
	if adm.cluster == nil {
		_, err := adm.actOn(ctx, api.Request{Op: api.Restore}, v)
		return v, err
	}
	claim := record.Claim{Namespace: v.Namespace, Name: v.Claim}
	if r.Claim != "" || claim.Name == "" {
		var err error
		if claim, err = client.ParseClaim(r.Claim, cmp.Or(v.Namespace, adm.Namespace)); err != nil {
			return v, problem.Invalid.Errorf("--claim must name the %s that %s is to have: %w", v.claimKind(), v.Name, err)
		}
	}
	if v.bound() && (claim.Namespace != v.Namespace || claim.Name != v.Claim) {
		return v, problem.Refused.Errorf("%s is bound to %s %s/%s, so there is nothing to restore", v.Name, v.claimKind(), v.Namespace, v.Claim)
	}
	if v.record.Kind == record.KindSnapshot {
		return adm.rebindSnapshot(ctx, v, claim)
	}
	return adm.rebind(ctx, b.view, v, claim, r.Replace)
}

// toRestore leaves out the volume of a claim that was made again. It never
// guesses in favour of another installation's, whose tenant may have the same names.
func toRestore(found []Volume) []Volume {
	if len(found) < 2 || slices.ContainsFunc(found, func(v Volume) bool { return v.hasRecord() && v.checkOurs() != nil }) {
		return found
	}
	return slices.DeleteFunc(found, Volume.hasItsClaim)
}

func (adm *Admin) checkRestorable(v Volume) error {
	if adm.cluster != nil && v.record.Kind == record.KindSnapshot && v.record.State == record.Ready {
		return nil
	}
	return cmp.Or(v.checkNotMoving(), v.restorable())
}

func (v Volume) restorable() error {
	switch {
	case !v.hasRecord():
		return v.checkRecorded()
	case v.record.Move.Partial() && v.Scrub == nil:
		return v.refusal("moving")
	case v.Scrub != nil:
		return problem.Refused.Errorf("%s cannot be restored: its scrub began at %s", v, when(v.Scrub.Started))
	case v.record.Kind != record.KindVolume || v.record.State != record.Ready:
		return problem.Refused.Errorf("%s cannot be restored: it is not a volume that is ready", v)
	}
	return nil
}

func (adm *Admin) rebindSnapshot(ctx context.Context, v Volume, name record.Claim) (Volume, error) {
	if v.hasItsClaim() {
		return v, nil
	}
	template := adm.template(v)
	template.Record.Claim = name
	o, err := adm.cluster.CreateContent(ctx, template) // from here on, no delete begins
	if err != nil {
		return v, err
	}
	if lost, err := adm.withdrawDelete(ctx, v, name); lost {
		return v, errors.Join(err, adm.cluster.Remove(ctx, o))
	} else if err != nil {
		return v, fmt.Errorf("%w; %s is safe: run this again", err, v.Name)
	}
	if err := adm.cluster.BindContent(ctx, o); err != nil {
		return v, fmt.Errorf("%w; the snapshot is safe, as content %s, and this can be run again", err, o.Name)
	}
	v.attach(o)
	return v, nil
}

// withdrawDelete waits for a delete that is in flight, and reports whether that came first.
func (adm *Admin) withdrawDelete(ctx context.Context, v Volume, claim record.Claim) (lost bool, err error) {
	request := api.Request{Op: api.Restore}
	if claim != v.record.Claim.Named() {
		request.Claim = claim
	}
	_, err = adm.actOn(ctx, request, v)
	return !errors.Is(err, kube.ErrDenied) && errors.Is(err, problem.Refused) || errors.Is(err, problem.NotFound), err
}

func (adm *Admin) rebind(ctx context.Context, view View, v Volume, claim record.Claim, replace bool) (Volume, error) {
	in, err := adm.cluster.ExistingClaim(ctx, claim)
	if err != nil {
		return v, err
	}
	newPV, err := adm.checkNewPV(ctx, view, v, in, replace)
	if err != nil {
		return v, err
	}
	o, err := adm.protect(ctx, v, claim)
	if err != nil {
		return v, err
	}
	if in != nil && !in.Fits(o) && in.PV == v.Name && len(in.Pods) > 0 {
		return v, problem.InProgress.Errorf("%s is safe, with the policy Retain, but its deleted claim stays until pod %s has gone: stop that, and run this again", v, strings.Join(in.Pods, " and "))
	}
	if newPV != nil {
		if _, err := adm.cluster.SetRetain(ctx, *newPV.Object); err != nil {
			return v, fmt.Errorf("%w; %s is safe, with the policy Retain: run this again", err, v.Name)
		}
	}
	if o, err = adm.cluster.Rebind(ctx, o, claim, in); err != nil {
		return v, fmt.Errorf("%w; %s is safe, with the policy Retain, and this can be run again", err, v.Name)
	}
	v.attach(o)
	return v, errors.Join(adm.cluster.RestorePolicy(ctx, o, false), adm.releaseNewPV(ctx, newPV))
}

// checkNewPV returns the volume that a new claim of the same name is bound to, if it
// may be set aside.
func (adm *Admin) checkNewPV(ctx context.Context, view View, v Volume, in *client.ExistingClaim, replace bool) (*Volume, error) {
	if in == nil || in.PV == "" || in.PV == v.Name {
		return nil, nil
	}
	taken := fmt.Sprintf("claim %s/%s exists again, bound to PV %s", in.Namespace, in.Name, in.PV)
	const elsewhere = "restore beside it with --claim NAME"
	if len(in.Pods) > 0 {
		return nil, problem.Refused.Errorf("%s, and pod %s uses it: stop that pod, or %s; `%s` stops the clock meanwhile",
			taken, strings.Join(in.Pods, " and "), elsewhere, adm.Command("hold", v.Name, "--reason", "TEXT"))
	}
	i := slices.IndexFunc(view.Volumes, func(u Volume) bool { return u.Object != nil && u.Name == in.PV })
	if i < 0 || view.Volumes[i].Object.Claim != in.Claim {
		return nil, problem.Refused.Errorf("%s, which is not known as one of ours: %s, or if it is brand new, run this again", taken, elsewhere)
	}
	newPV := view.Volumes[i]
	if !replace {
		result, err := adm.actOn(ctx, api.Request{Op: api.CheckEmpty}, newPV)
		if err != nil || !result.Empty {
			return nil, errors.Join(problem.Refused.Errorf("%s, which may hold data: %s, or pass --replace-claim, which keeps that PV with the policy Retain", taken, elsewhere), err)
		}
	}
	return &newPV, nil
}

// protect keeps every delete from a volume. The PV's policy keeps new ones from
// beginning, and the agent then waits for any that is in flight.
func (adm *Admin) protect(ctx context.Context, v Volume, claim record.Claim) (o client.Object, err error) {
	template := adm.template(v)
	template.Record.Claim = claim
	if v.Object == nil {
		o, err = adm.cluster.Create(ctx, template)
	} else {
		o, err = adm.cluster.SetRetain(ctx, *v.Object)
	}
	if err != nil {
		return o, err
	}
	switch lost, err := adm.withdrawDelete(ctx, v, claim); {
	case lost && v.Object == nil:
		return o, errors.Join(err, adm.cluster.Remove(ctx, o))
	case lost: // let the delete that won go on to its end
		return o, errors.Join(problem.Refused.Errorf("%s cannot be restored, as its delete came first: %w", v, err), adm.cluster.RestorePolicy(ctx, o, false))
	case err != nil:
		return o, fmt.Errorf("%w; %s keeps the policy Retain until this is run again", err, v.Name)
	case o.Terminating():
		template.Earlier = &o
		if err := adm.cluster.Remove(ctx, o); err != nil {
			return o, err
		}
		return adm.cluster.Create(ctx, template)
	}
	return o, nil
}

// releaseNewPV lets the new PV follow its reclaim policy only if, now that it has lost
// its claim, it still holds nothing.
func (adm *Admin) releaseNewPV(ctx context.Context, newPV *Volume) error {
	if newPV == nil {
		return nil
	}
	result, err := adm.actOn(ctx, api.Request{Op: api.CheckEmpty}, *newPV)
	keep := err != nil || !result.Empty
	if keep {
		adm.Say(fmt.Sprintf("PV %s, which had the claim, may hold data and is kept: `%s` scrubs it.", newPV.Name, adm.Command("delete", newPV.Name)))
	} else {
		adm.Say(fmt.Sprintf("PV %s, which had the claim, is empty and has been released.", newPV.Name))
	}
	return adm.cluster.RestorePolicy(ctx, *newPV.Object, keep)
}
