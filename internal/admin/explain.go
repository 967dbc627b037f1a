package admin

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
)

// Explain says what each thing that a name can mean waits for: a claim, its
// volumes, a snapshot, a PV that is not ours, or a volume that is gone.
func (adm *Admin) Explain(ctx context.Context, name string) ([]api.Finding, error) {
	namespace, claim := adm.asClaim(name)
	view, err := adm.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	if err := view.Partial(); err != nil {
		adm.Say("This is not all: " + err.Error())
	}
	var found []api.Finding
	volumes, pvName := adm.Matching(view, name), name
	if adm.cluster != nil {
		i := slices.IndexFunc(view.objects, func(o client.Object) bool { return o.Name == name || o.Handle == name })
		if i >= 0 && view.objects[i].Phase == client.Bound && view.objects[i].Kind == client.KindPV {
			namespace, claim = view.objects[i].Claim.Namespace, view.objects[i].Claim.Name
		}
		if _, invalid := client.ParseClaim(claim, namespace); invalid == nil {
			var boundTo string
			if found, boundTo, err = adm.explainClaim(ctx, view, namespace, claim); err != nil {
				return nil, err
			} else if i < 0 {
				pvName = boundTo
			}
		}
		pending, err := adm.explainSnapshot(ctx, name)
		if err != nil {
			return nil, err
		}
		found = append(found, pending...)
	}
	for _, v := range volumes {
		if len(v.Findings) == 0 {
			v.Findings = append(v.Findings, v.allIsWell())
		}
		found = append(found, api.About(v.String(), v.Findings...)...)
	}
	// The record of an earlier tenancy says nothing of the PV as it is now.
	explained := slices.ContainsFunc(volumes, func(v Volume) bool { return v.Object != nil })
	for _, o := range view.objects {
		if o.Name == pvName && o.Handle == "" && !explained {
			f, err := adm.explainForeign(ctx, view, o)
			return append(found, api.About("PV "+o.Name, f)...), err
		}
	}
	if found = append(found, passedOn(view, namespace, claim)...); len(found) > 0 {
		return found, nil
	}
	return adm.explainGone(ctx, view, name, audit.Filter{Namespace: namespace, Claim: claim})
}

// passedOn tells of the volumes that a claim once had, and that another has now.
func passedOn(view View, namespace, claim string) (found []api.Finding) {
	for _, v := range view.Volumes {
		for _, c := range v.claims {
			if c.Name == claim && (namespace == "" || c.Namespace == namespace) && (c.Namespace != v.Namespace || c.Name != v.Claim) {
				f := api.Warning.Found("rebound", "it once served claim %s/%s, whose data may still be in it", c.Namespace, c.Name).Then("that data is scrubbed when the volume is deleted")
				found = append(found, api.About(v.String(), f)...)
				break
			}
		}
	}
	return found
}

func (v Volume) allIsWell() api.Finding {
	switch {
	case len(v.Holders) > 0:
		return api.OK.Found("ready", "it waits for nothing: node %s uses it", strings.Join(v.Holders, " and node "))
	case v.Object != nil && !v.Object.Claimed():
		return api.Waiting.Found("unclaimed", "it waits for a claim").Then("create the claim that it is reserved for, or one that names it in volumeName")
	}
	return api.OK.Found("ready", "it waits for nothing, and no node uses it")
}

func (adm *Admin) explainClaim(ctx context.Context, view View, namespace, name string) (found []api.Finding, pv string, err error) {
	claim, err := adm.cluster.Claim(ctx, namespace, name)
	if claim == nil || err != nil {
		return nil, "", err
	}
	users, err := adm.cluster.Users(ctx, namespace)
	if err != nil {
		return nil, "", err
	}
	pods := users[name]
	warning, err := adm.cluster.LastWarning(ctx, claim.UID)
	if err != nil {
		return nil, "", err
	}
	add := func(f api.Finding) { found = append(found, f) }
	switch {
	case claim.Terminating && len(pods) > 0:
		add(api.Waiting.Found("claim-in-use", "it has been deleted, and stays while pod %s uses it", strings.Join(pods, " and ")).
			Then("`kubectl delete pod -n %s %s`, with --force if the node is dead", namespace, strings.Join(pods, " ")))
	case claim.PV != "" && !slices.ContainsFunc(view.objects, func(o client.Object) bool { return o.Name == claim.PV }):
		add(api.Failure.Found("claim-lost", "its PV %s does not exist", claim.PV).Then("`%s` makes it again, if its data is still in a pool", adm.Command("restore", claim.PV)))
	case claim.PV != "":
	case claim.Class == "":
		add(api.Waiting.Found("no-class", "it names no StorageClass, so it waits for a PV that someone makes").Then("create it anew with a storageClassName from `kubectl get storageclass`"))
	case !claim.ClassExists:
		add(api.Failure.Found("no-class", "its StorageClass %s does not exist", claim.Class).Then("create that class, or the claim anew with one from `kubectl get storageclass`"))
	case warning != "":
		add(api.Failure.Found("not-provisioned", "no volume could be made: %s", warning).Then("do as that says; the cluster keeps trying"))
	case claim.WaitsForPod && len(pods) == 0:
		add(api.Waiting.Found("no-pod", "class %s makes its volume on the node of its first pod, and it has none", claim.Class).Then("start a pod that uses it"))
	default:
		add(api.Waiting.Found("provisioning", "it waits for a volume of class %s", claim.Class).Then("if that lasts, `%s`", adm.Command("doctor")))
	}
	waiting, err := adm.cluster.Waiting(ctx, namespace, pods)
	for _, pod := range slices.Sorted(maps.Keys(waiting)) {
		if waiting[pod] != "" {
			add(api.Warning.Found("pod-waits", "pod %s has not started: %s", pod, waiting[pod]).Then("do as that says; `kubectl describe pod -n %s %s` has the rest", namespace, pod))
		}
	}
	return api.About("claim "+namespace+"/"+name, found...), claim.PV, err
}

func (adm *Admin) explainForeign(ctx context.Context, view View, o client.Object) (api.Finding, error) {
	optIn := adm.Command("reclaim", kube.ReclaimRecycle, o.Name)
	refusal := o.CheckRecyclable(ctx, view.objects, view.exports())
	switch {
	case o.Reclaim == "" && o.Policy == client.Recycle:
		return recyclePolicy(adm, o), nil
	case o.Reclaim == "" && refusal != nil:
		return api.OK.Found("foreign", "cleanslate did not make it, and does not scrub it"), nil
	case o.Reclaim == "":
		return api.OK.Found("foreign", "cleanslate did not make it, and does not scrub it").Then("`%s` opts it in", optIn), nil
	case o.Policy != client.Retain || o.Reclaim != kube.ReclaimRecycle && o.Reclaim != kube.ReclaimDelete:
		return api.Failure.Found("not-opted-in", "it has the label %s=%s and the policy %s, and the recycler needs recycle or delete, and Retain", kube.ReclaimLabel, o.Reclaim, o.Policy).Then("`%s`", optIn), nil
	case refusal != nil:
		return api.Failure.Found("not-recyclable", "%v", refusal).Then("do as that says, or take the label %s off", kube.ReclaimLabel), nil
	case !adm.recycles():
		return api.Failure.Found("no-recycler", "it is opted in, and no recycler runs").Then("give the chart an NFS pool, and set recycler.enabled"), nil
	case o.Phase == client.Bound || !o.Claimed():
		return api.OK.Found("opted-in", "it waits for nothing, and is scrubbed whenever a claim releases it"), nil
	}
	warning, err := adm.cluster.StandingWarning(ctx, o.UID)
	if warning != "" {
		return api.Warning.Found("not-recycled", "the recycler has not scrubbed it: %s", warning).Then("do as that says; the recycler keeps trying"), err
	}
	return api.Waiting.Found("recycle-due", "it waits for the recycler, which waits until no pod uses its claim").Then("if that lasts, `%s`", adm.Command("doctor")), err
}

func recyclePolicy(adm *Admin, o client.Object) api.Finding {
	return api.Warning.Found("recycle-policy", "its policy is Recycle, which unlinks files, overwrites nothing and checks nothing").
		Then("`%s`", adm.Command("reclaim", kube.ReclaimRecycle, o.Name))
}

func (adm *Admin) explainGone(ctx context.Context, view View, name string, asClaim audit.Filter) (found []api.Finding, err error) {
	all, err := adm.certificatesCalled(ctx, name, asClaim)
	if err != nil {
		return nil, err
	}
	for _, c := range all {
		level, verdict := api.OK, c.Verdict()
		if verdict != certificate.Erased {
			level = api.Warning
		}
		f := level.Found("gone", "%s: it was released at %s as %s, with assurance %s", verdict, when(c.Finished), c.Outcome, c.AssuranceText()).Then("`%s` says what may remain", adm.Command("certificates", "show", c.ID))
		if c.UnusedCopyOf != "" {
			f.Text += ", and was only an unused copy of " + c.UnusedCopyOf
		} else if c.Successor.ID != "" {
			f.Text += ", after its data was moved to " + c.Successor.Name
		}
		found = append(found, api.About(Volume{Name: c.Volume, Namespace: c.Namespace, Claim: c.Claim}.String(), f)...)
	}
	if len(found) == 0 {
		_, err = adm.Find(view, name)
	}
	return found, err
}
