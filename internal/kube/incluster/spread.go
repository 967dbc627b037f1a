package incluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// holdSpreader copies a Namespace's holds onto its PVs and contents, and a PV's onto
// its snapshots' contents. Every controller does that for every object, with no
// leader, so that a hold is kept while the node of its volume is down. They take the
// objects in random order, and each skips what its cache shows as done.
type holdSpreader struct {
	*Cluster
	queue workqueue.TypedRateLimitingInterface[spread]
}

// spread asks for a hold on an object, as long as that has this claim. It carries the
// hold, whose annotation or Namespace may be gone by its turn. With no hold, it
// asks for those that the object inherits then.
type spread struct {
	objectKey
	claim record.Claim
	hold  record.Hold
}

// SpreadHolds works until ctx ends.
func (c *Cluster) SpreadHolds(ctx context.Context) {
	s := holdSpreader{c, newQueue[spread]()}
	c.onObjects(s.objectChanged)
	c.startCaches()
	changed := func(before, now any) {
		// The handler has a queue of its own, so it can wait for the PVs and miss nothing.
		if c.PVs.Fill(ctx) == nil {
			s.namespaceChanged(before, now.(*corev1.Namespace))
		}
	}
	// This fails only if the process is stopping.
	_, _ = c.namespaces.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(now any) { changed(nil, now) }, UpdateFunc: changed})
	workOn(ctx, s.queue, "Hold is not copied yet", s.reconcile)
}

func (s holdSpreader) namespaceChanged(before any, now *corev1.Namespace) {
	var had []record.Hold
	if before, ok := before.(*corev1.Namespace); ok && before.UID == now.UID {
		had = kube.HoldsIn(before.Annotations)
	}
	if added := without(kube.HoldsIn(now.Annotations), had); len(added) > 0 {
		s.add(added, s.seenBy(byNamespace, now.Name)...)
	}
}

func (s holdSpreader) objectChanged(before, now *object) {
	if now == nil || !now.holdable() {
		return
	}
	var had []record.Hold
	if before != nil && before.UID == now.UID {
		had = kube.StandingHolds(before.Annotations)
		// Put back what was pruned before the pool had it.
		settled := append(kube.HoldsShown(before.Annotations), kube.LiftsIn(now.Annotations)...)
		pruned := without(had, kube.HoldsIn(now.Annotations))
		if before.claim == now.claim {
			s.add(slices.DeleteFunc(pruned, func(h record.Hold) bool { return slices.Contains(settled, h.Called()) }), now)
		}
	}
	if now.pv != nil && now.id != "" {
		s.add(without(kube.StandingHolds(now.Annotations), had), s.seenBy(bySource, now.id)...)
	}
	inherited := kube.HoldsIn(s.seenNamespace(now.claim.Namespace).Annotations)
	for _, source := range s.seenBy(byVolume, now.source) {
		inherited = append(inherited, kube.StandingHolds(source.Annotations)...)
	}
	// The caches may still show a hold that has just been lifted, so this one is read live.
	if len(fitting(inherited, kube.HoldsIn(now.Annotations))) > 0 {
		s.queue.Add(spread{objectKey: now.key, claim: now.claim})
	}
}

// without returns the holds whose names are not among others.
func without(holds, others []record.Hold) []record.Hold {
	return slices.DeleteFunc(slices.Clone(holds), func(h record.Hold) bool { return record.IndexOfHold(others, h.Called()) >= 0 })
}

// maxInherited keeps a tenant that can annotate its Namespace from crowding out other holds.
const maxInherited = 16

// overflow stands for the inherited holds that do not fit, so that none is lost unnoticed.
var overflow = record.NewHold("overflow", fmt.Sprintf("its Namespace or source PV had further holds, past the %d that are copied", maxInherited))

// fitting returns what is to be added of inherited holds, for an object that has some already.
func fitting(inherited, has []record.Hold) (add []record.Hold) {
	for _, h := range inherited {
		if len(has) >= maxInherited && record.IndexOfHold(has, h.Called()) < 0 {
			h = overflow
		}
		if record.IndexOfHold(has, h.Called()) < 0 {
			add, has = append(add, h), append(slices.Clip(has), h)
		}
	}
	return add
}

func (s holdSpreader) add(holds []record.Hold, onto ...*object) {
	for _, o := range onto {
		if !o.holdable() {
			continue
		}
		for _, h := range fitting(holds, kube.StandingHolds(o.Annotations)) {
			s.unspread.Store(spread{o.key, o.claim, h}, nil)
			s.queue.Add(spread{o.key, o.claim, h})
		}
	}
}

// unspreadOnto returns the holds that this process has yet to copy onto an object.
func (c *Cluster) unspreadOnto(o *object) (holds []record.Hold) {
	for key := range c.unspread.Range {
		if want := key.(spread); want.objectKey == o.key && want.claim.Namespace == o.claim.Namespace {
			holds = append(holds, want.hold)
		}
	}
	return holds
}

func (s holdSpreader) reconcile(ctx context.Context, want spread) (err error) {
	defer func() {
		if err == nil {
			s.unspread.Delete(want)
		}
	}()
	holds := []record.Hold{want.hold}
	if seen := s.seen(want.objectKey); seen == nil || want.hold.Reason != "" && len(fitting(holds, kube.StandingHolds(seen.Annotations))) == 0 {
		return nil
	}
	o, err := s.live(ctx, want.objectKey)
	if o == nil || !o.holdable() || o.claim.Namespace != want.claim.Namespace || o.recycled() && o.claim != want.claim {
		return err
	}
	if want.hold.Reason == "" {
		if holds, err = s.inheritedHolds(ctx, o); err != nil {
			return err
		}
	}
	e := o.edit()
	for _, h := range fitting(holds, kube.StandingHolds(o.Annotations)) {
		e.annotate(kube.HoldPrefix+h.Called(), h.Reason)
		e.annotate(kube.LiftPrefix+h.Called(), "") // it was meant for an earlier hold of that name
		e.label(kube.NamespaceLabel, o.claim.Namespace)
	}
	return s.apply(ctx, e)
}
