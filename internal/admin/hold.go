package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Holds are the pool's, and then those that only the volume's object tells of.
func (v Volume) Holds() []record.Hold {
	holds := v.record.Holds()
	if v.Object == nil || v.Scrub != nil || v.State == Released {
		return holds
	}
	told := v.Object.DeclaredHolds()
	if !v.hasRecord() {
		for _, name := range v.Object.ShownHolds() {
			told = append(told, record.NewHold(name, "as its pool last said"))
		}
	}
	for _, h := range told {
		if record.IndexOfHold(holds, h.Called()) < 0 {
			holds = append(holds, h)
		}
	}
	return holds
}

func (v Volume) checkNoHold() error {
	if v.record.Held() {
		return v.refusal("held")
	}
	if holds := v.Holds(); len(holds) > 0 {
		return problem.Refused.Errorf("%s is on hold (%s): the annotation %s%s=yes on its %s lifts that", v, holds[0].Reason, kube.LiftPrefix, holds[0].Called(), v.Object.Kind)
	}
	return nil
}

// PlanHold also picks opted-in PVs that have no record yet.
func (adm *Admin) PlanHold(ctx context.Context, s Selection) (Batch, error) {
	b, err := adm.selectVolumes(ctx, s, func(view View, name string) (Volume, error) {
		if pv, found := adm.foreignWithoutRecord(view, name); found {
			return foreignVolume(pv), nil
		}
		return adm.Find(view, name)
	})
	for _, o := range b.view.objects {
		listed := func(s Step) bool { return s.Volume.Object != nil && s.Volume.Object.UID == o.UID }
		if len(s.Names) == 0 && o.Handle == "" && o.Reclaim != "" && o.Claimed() && o.Claim.Namespace == s.Namespace && !slices.ContainsFunc(b.Steps, listed) {
			b.Steps = append(b.Steps, Step{Volume: foreignVolume(o)})
		}
	}
	b.judge(func(v Volume) (string, error) {
		switch {
		case v.ID == "" && v.Object != nil:
			_, err := adm.checkCanEnter(*v.Object)
			return "", err
		case v.hasRecord():
			return "", v.record.CheckReady()
		}
		return "", v.checkRecorded()
	})
	return b, err
}

func foreignVolume(pv client.Object) Volume {
	v := Volume{Kind: string(record.KindRecycled), SizeBytes: pv.Size}
	v.attach(pv)
	return v
}

// Hold keeps every delete from a volume, or the recycler from a PV's present data.
// The certificate will show the reference.
func (adm *Admin) Hold(ctx context.Context, v Volume, h record.Hold, reference string) (err error) {
	if v.ID == "" && v.Object != nil {
		if v, err = adm.enter(ctx, *v.Object); err != nil {
			return err
		}
	}
	r := api.Request{Op: api.Hold, Hold: h.Name, Reason: h.Reason, Reference: reference}
	if h.Name != "" {
		r.Op = api.NamedHold
	}
	_, err = adm.actOn(ctx, r, v)
	return err
}

// foreignWithoutRecord finds a PV that cleanslate did not make, by its name or its
// claim's. The record of an earlier tenancy may have the same name, and is not meant.
func (adm *Admin) foreignWithoutRecord(view View, name string) (pv client.Object, found bool) {
	if slices.ContainsFunc(adm.Matching(view, name), func(v Volume) bool { return v.Object != nil || v.record.Kind != record.KindRecycled }) {
		return pv, false
	}
	namespace, claim := adm.asClaim(name)
	for _, o := range view.objects {
		itsClaim := o.Claimed() && o.Claim.Namespace == namespace && o.Claim.Name == claim
		if o.Handle == "" && (o.Name == name || itsClaim && (!found || o.Phase == client.Bound)) {
			if pv, found = o, true; o.Name == name {
				break
			}
		}
	}
	return pv, found
}

// checkCanEnter returns the pod of the recycler.
func (adm *Admin) checkCanEnter(pv client.Object) (pod client.Pod, err error) {
	i := slices.IndexFunc(adm.pods, func(p client.Pod) bool { return p.Settings.RecyclePool != "" && p.Down == "" })
	switch _, err := pv.Tenancy(); {
	case err != nil || pv.Reclaim == "":
		return pod, cmp.Or(err, problem.Refused.Errorf("cleanslate did not make PV %s, and does not scrub it, so a hold would stop nothing: its policy %s decides what becomes of it", pv.Name, pv.Policy))
	case !pv.Claimed():
		return pod, problem.Refused.Errorf("PV %s has no claim, so there is no tenant's data to hold", pv.Name)
	case pv.Policy != client.Retain:
		return pod, problem.Refused.Errorf("PV %s has the policy %s, which no hold stops: set it to Retain", pv.Name, pv.Policy)
	case i < 0:
		return pod, problem.Unavailable.Errorf("no recycler runs to note the hold: bring the NFS controller back, or take the label %s off PV %s", kube.ReclaimLabel, pv.Name)
	}
	return adm.pods[i], nil
}

// enter gives an opted-in PV the record that the recycler would make later, for a hold to lie in.
func (adm *Admin) enter(ctx context.Context, pv client.Object) (Volume, error) {
	pod, err := adm.checkCanEnter(pv)
	if err != nil {
		return Volume{}, err
	}
	t, _ := pv.Tenancy() // which the check has tried
	reply, err := adm.Call(ctx, pod, api.Request{Op: api.Enter, Pool: pod.Settings.RecyclePool, Tenancy: t})
	if err != nil {
		return Volume{}, err
	}
	if len(reply.Results) != 1 || reply.Results[0].Record == nil {
		return Volume{}, problem.Unavailable.Errorf("the driver did not name the record of PV %s: run this again", pv.Name)
	}
	return fromRecord(Pool{Name: pod.Settings.RecyclePool, pod: pod}, record.Status{Record: *reply.Results[0].Record}), nil
}

// PlanUnhold refuses to lift a hold that would be copied back at once.
func (adm *Admin) PlanUnhold(ctx context.Context, s Selection, name string) (Batch, error) {
	b, err := adm.selectVolumes(ctx, s, adm.Find)
	b.judge(func(v Volume) (string, error) {
		switch {
		case !v.hasRecord():
			return "", v.checkRecorded()
		case v.record.State != record.Ready:
			return "", v.record.CheckReady()
		case len(v.Holds()) == 0:
			return "it is not on hold", nil
		case record.IndexOfHold(v.Holds(), name) < 0:
			return fmt.Sprintf("it has no hold %s, only %s", name, record.HoldNames(v.Holds())), nil
		}
		return "", adm.checkNotInherited(ctx, b, v, name)
	})
	return b, err
}

func (adm *Admin) checkNotInherited(ctx context.Context, b Batch, v Volume, name string) error {
	if adm.cluster == nil || v.Namespace == "" {
		return nil
	}
	for _, o := range b.view.objects {
		isSource := v.record.Kind == record.KindSnapshot && o.Handle == v.record.Source.String()
		if isSource && record.IndexOfHold(o.DeclaredHolds(), name) >= 0 && !slices.ContainsFunc(b.Steps, func(s Step) bool { return s.Volume.ID == o.Handle }) {
			return problem.Refused.Errorf("%s has hold %s from PV %s, which it was taken of: lift it there too", v, name, o.Name)
		}
	}
	holds, err := adm.cluster.NamespaceHolds(ctx, v.Namespace)
	if record.IndexOfHold(holds, name) >= 0 {
		return problem.Refused.Errorf("%s has hold %s from its namespace: run `kubectl annotate namespace %s %s%[2]s-` first", v, name, v.Namespace, kube.HoldPrefix)
	} else if errors.Is(err, kube.ErrDenied) { // the driver reads it anyway
		return nil
	}
	return err
}

// Unhold lifts a hold, and wakes a delete that was waiting for that alone.
func (adm *Admin) Unhold(ctx context.Context, v Volume, name string) (deleteGoesOn bool, err error) {
	o := v.Object
	if o != nil && record.IndexOfHold(o.DeclaredHolds(), name) >= 0 {
		if err := adm.cluster.Lift(ctx, *o, name); err != nil {
			return false, err
		}
	}
	if _, err := adm.actOn(ctx, api.Request{Op: api.Unhold, Hold: record.NewHold(name, "").Name}, v); err != nil {
		return false, err
	}
	if len(v.Holds()) == 1 && o != nil && !v.bound() && o.Claimed() && (o.Policy == client.Delete || o.Reclaim != "" && o.Handle == "") {
		return true, adm.cluster.Touch(ctx, *o)
	}
	return false, nil
}
