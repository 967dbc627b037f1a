package incluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// StateKeeper keeps a driver's records and their objects in step. It writes the
// objects' holds and lifts to the pool, and shows each record's state on its object.
// It starts no delete.
type StateKeeper struct {
	cluster     *Cluster
	events      *Reporter
	driver      string
	recyclePool string // "" if this process recycles nothing
	life        *volume.Lifecycle
	queue       workqueue.TypedRateLimitingInterface[objectKey]
}

// StateKeeper is for the process that deletes a driver's volumes.
func (c *Cluster) StateKeeper(events *Reporter, driver, recyclePool string) *StateKeeper {
	return &StateKeeper{cluster: c, events: events, driver: driver, recyclePool: recyclePool, queue: newQueue[objectKey]()}
}

// Run works until ctx ends.
func (k *StateKeeper) Run(ctx context.Context, life *volume.Lifecycle) {
	k.life = life
	k.cluster.onObjects(func(before, now *object) {
		if now != nil && k.serves(now) && (before == nil || !sameWishes(before, now)) {
			k.queue.Add(now.key)
		}
	})
	k.cluster.startCaches()
	cache.WaitForCacheSync(ctx.Done(), k.cluster.namespaces.HasSynced)
	workOn(ctx, k.queue, "State is not in step yet", k.reconcile)
}

func (k *StateKeeper) serves(o *object) bool {
	if o.recycled() {
		return k.recyclePool != "" && o.holdable()
	}
	// A content names no node. That of another node is told by its pool.
	return o.id != "" && o.driver == k.driver && (o.driver != kube.LocalDriver || o.pv == nil || kube.TopologyOf(o.pv) == record.TopologyValue(k.events.Node))
}

// sameWishes leaves out the state that we show, so that showing it causes no further round.
func sameWishes(a, b *object) bool {
	wishes := func(o *object) map[string]string {
		m := kube.AboutTenancy(o.Annotations)
		delete(m, kube.ScrubAnnotation)
		return m
	}
	return a.UID == b.UID && a.id == b.id && a.claim == b.claim && a.recycled() == b.recycled() && a.bound() == b.bound() &&
		a.deleted.Equal(b.deleted) && maps.Equal(wishes(a), wishes(b))
}

func (o *object) bound() bool { return o.pv != nil && o.pv.Status.Phase == corev1.VolumeBound }

// showScrubAfter spares a short scrub the update. It also keeps one that fails again
// and again from spinning, as each update has the sidecar retry at once.
const showScrubAfter = 10 * time.Second

// Observe does not block.
func (k *StateKeeper) Observe(e volume.Event) {
	var after time.Duration
	switch e.What {
	case volume.Released, volume.LockLost:
		return
	case volume.ScrubStarted, volume.ScrubAdvanced, volume.ScrubPaused, volume.ScrubFailed, volume.GraceCut:
		after = showScrubAfter
	}
	for _, o := range k.cluster.seenFor(e.Record) {
		k.queue.AddAfter(o.key, after)
	}
}

func (k *StateKeeper) reconcile(ctx context.Context, key objectKey) (err error) {
	o := k.cluster.seen(key)
	if o != nil && (o.recycled() || len(kube.AboutTenancy(o.Annotations)) > 0) { // a stale hold must not come back
		o, err = k.cluster.live(ctx, key)
	}
	if o == nil || !k.serves(o) {
		return err
	}
	e := o.edit()
	if err := k.noteTenant(ctx, o, e); err != nil {
		return err
	}
	r, err := k.recordOf(ctx, o)
	switch {
	case errors.Is(err, volume.ErrUnknownPool):
		return nil
	case errors.Is(err, problem.NotFound) && o.recycled(): // it gets a record with its first hold, or its scrub
	case errors.Is(err, problem.NotFound):
		return nil
	case err != nil:
		return err
	}
	if r, err = k.obey(ctx, o, r, e); err != nil {
		return err
	}
	showState(e, o, r)
	if err := k.cluster.apply(ctx, e); err != nil || !r.Held() {
		return err
	}
	return k.cluster.letNamespaceGo(ctx, o)
}

func (k *StateKeeper) recordOf(ctx context.Context, o *object) (record.Record, error) {
	if !o.recycled() {
		id, err := record.ParseID(o.id)
		if err != nil {
			return record.Record{}, problem.NotFound
		}
		return k.life.Get(ctx, id)
	}
	export, err := kube.Recyclable(o.pv)
	if err != nil { // which the recycler tells of
		return record.Record{}, problem.NotFound
	}
	t := kube.TenancyOf(o.pv, export)
	r, err := k.life.Entered(ctx, k.recyclePool, t)
	if errors.Is(err, problem.NotFound) && len(kube.StandingHolds(o.Annotations)) > 0 {
		return k.life.Enter(ctx, k.recyclePool, t)
	}
	return r, err
}

// obey changes the record as the object asks, and returns it as it is then. The
// edit takes away the lifts, so that none can meet a later hold of its name.
func (k *StateKeeper) obey(ctx context.Context, o *object, r record.Record, e edit) (_ record.Record, err error) {
	holds := without(kube.StandingHolds(o.Annotations), r.Holds())
	switch {
	case len(holds) == 0 || r.ID.IsZero():
	case r.Phase().Deleting():
		k.events.Post(o.reference(), corev1.EventTypeWarning, "HoldTooLate", fmt.Sprintf("The scrub began at %s, so hold %s stops nothing", r.Scrub.Started.Format(time.RFC3339), record.HoldNames(holds)))
	default:
		if r, err = k.life.KeepHolds(ctx, r.ID, holds); err != nil {
			return r, err
		}
	}
	for _, name := range kube.LiftsIn(o.Annotations) {
		if r, err = k.lift(ctx, o, r, e, name); err != nil {
			return r, err
		}
	}
	if o.bound() && r.Kind == record.KindVolume && r.Claim.UID != "" && r.Claim.UID != o.claim.UID {
		return k.life.NoteBound(ctx, r.ID, o.claim)
	}
	return r, nil
}

func (k *StateKeeper) lift(ctx context.Context, o *object, r record.Record, e edit, name string) (record.Record, error) {
	inherited, err := k.cluster.inheritedHolds(ctx, o.knowing(r))
	if err != nil {
		return r, err
	}
	e.annotate(kube.LiftPrefix+name, "")
	if record.IndexOfHold(inherited, name) >= 0 {
		k.events.Post(o.reference(), corev1.EventTypeWarning, "HoldNotLifted", fmt.Sprintf(
			"Namespace %s, or a snapshot's source PV, still declares hold %s: take it away there, and lift it again", o.claim.Namespace, name))
		return r, nil
	}
	e.annotate(kube.HoldPrefix+name, "")
	if record.IndexOfHold(r.Holds(), name) >= 0 {
		return k.life.Unhold(ctx, r.ID, name)
	}
	return r, nil
}

// The values of kube.ScrubAnnotation.
const (
	scrubHeld    = "held"
	scrubInGrace = "grace"
	scrubRunning = "running"
	scrubFailed  = "failed"
)

// showState takes a zero record for a recycled PV that has none.
func showState(e edit, o *object, r record.Record) {
	var graceEnds, scrub, namespace string
	switch {
	case r.Scrub.Failure != "":
		scrub = scrubFailed
	case r.Phase().Deleting():
		scrub = scrubRunning
	case !o.deleted.IsZero() && r.Held():
		scrub = scrubHeld
	case !o.deleted.IsZero() && r.GraceEnds.After(r.Created):
		scrub = scrubInGrace
	}
	if !o.deleted.IsZero() && r.State == record.Ready && r.GraceEnds.After(r.Created) {
		graceEnds = r.GraceEnds.UTC().Format(time.RFC3339)
	}
	if r.Held() || scrub != "" {
		namespace = o.claim.Namespace
	}
	if o.recycled() { // its next claim has another record, and the same data
		for _, h := range without(r.Holds(), kube.HoldsIn(o.Annotations)) {
			e.annotate(kube.HoldPrefix+h.Called(), h.Reason)
		}
	}
	e.annotate(kube.HoldsAnnotation, record.HoldNames(r.Holds()))
	e.annotate(kube.GraceEndsAnnotation, graceEnds)
	e.annotate(kube.ScrubAnnotation, scrub)
	if namespace != "" || o.Labels[kube.NamespaceLabel] != o.claim.Namespace {
		e.label(kube.NamespaceLabel, namespace)
	}
}

// snapshotFinalizer keeps a deleted VolumeSnapshot until its content has gone.
const snapshotFinalizer = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"

// letNamespaceGo frees the deleted VolumeSnapshot of a held content, which would keep
// its namespace for as long as the hold lasts. The content stays, as a Released PV does.
func (c *Cluster) letNamespaceGo(ctx context.Context, o *object) error {
	if !o.key.snapshot || o.deleted.IsZero() || o.claim.UID == "" {
		return nil
	}
	snapshots := c.dynamic.Resource(kube.SnapshotResource).Namespace(o.claim.Namespace)
	s, err := snapshots.Get(ctx, o.claim.Name, metav1.GetOptions{})
	if err == nil && string(s.GetUID()) == o.claim.UID && s.GetDeletionTimestamp() != nil && slices.Contains(s.GetFinalizers(), snapshotFinalizer) {
		s.SetFinalizers(slices.DeleteFunc(s.GetFinalizers(), func(f string) bool { return f == snapshotFinalizer }))
		_, err = snapshots.Update(ctx, s, metav1.UpdateOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return kube.Unavailable("let go of VolumeSnapshot "+o.claim.Name, err)
	}
	return nil
}
