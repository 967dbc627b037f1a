// Package recycler is the controller for NFS PVs that the driver did not make.
// It decides when such a PV is scrubbed, and makes it Available or deletes it
// afterwards. It touches data only through the lifecycle.
package recycler

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

const (
	recyclerLease   = "cleanslate-recycler"
	recyclerWorkers = 8
	// scrubTimeout is how long a worker stays with one scrub before it lets
	// other PVs have a turn. The scrub goes on.
	scrubTimeout = 15 * time.Second

	boundByController = "pv.kubernetes.io/bound-by-controller"
	inTreeFinalizer   = "kubernetes.io/pv-controller"
)

// Scrubber is the lifecycle's Recycle.
type Scrubber func(ctx context.Context, pool string, t volume.Tenancy) (certificate.Certificate, error)

// Run recycles while this process leads, until ctx ends. The lease only saves
// work: a scrub has its own lock, and a PV changes only from the version that was checked.
func (r *Recycler) Run(ctx context.Context, scrub Scrubber, events *incluster.Reporter) {
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta:  metav1.ObjectMeta{Namespace: r.cluster.Namespace, Name: recyclerLease},
				Client:     r.cluster.Client.CoordinationV1(),
				LockConfig: resourcelock.ResourceLockConfig{Identity: events.Node}, // so a restart leads again at once
			},
			LeaseDuration: 30 * time.Second, RenewDeadline: 20 * time.Second, RetryPeriod: 5 * time.Second,
			ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(ctx context.Context) { r.lead(ctx, scrub, events) },
				OnStoppedLeading: func() {},
			},
		})
	}
}

func (r *Recycler) lead(ctx context.Context, scrub Scrubber, events *incluster.Reporter) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](time.Second, time.Minute))
	context.AfterFunc(ctx, queue.ShutDown)
	notice := func(object any) {
		pv := object.(*corev1.PersistentVolume)
		if _, labelled := pv.Labels[kube.ReclaimLabel]; labelled || kube.HasRecyclerFinalizer(pv) {
			queue.Add(pv.Name)
		}
	}
	informer := r.cluster.PVs.Informer
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notice, UpdateFunc: func(_, now any) { notice(now) }})
	if err != nil { // the process is stopping
		return
	}
	defer func() { _ = informer.RemoveEventHandler(handler) }()
	r.cluster.PVs.Start()

	var workers sync.WaitGroup
	for range recyclerWorkers {
		workers.Go(func() {
			for name, over := queue.Get(); !over; name, over = queue.Get() {
				switch err := r.reconcile(ctx, name, scrub, events); {
				case err == nil || ctx.Err() != nil:
					queue.Forget(name)
				case errors.Is(err, problem.InProgress):
					queue.AddAfter(name, 3*time.Second)
				default:
					klog.InfoS("PV is not recycled yet", "pv", name, "reason", err.Error())
					queue.AddRateLimited(name)
				}
				queue.Done(name)
			}
		})
	}
	workers.Wait()
}

// reconcile takes a PV as far as it can go now.
func (r *Recycler) reconcile(ctx context.Context, name string, scrub Scrubber, events *incluster.Reporter) error {
	ctx, cancel := context.WithTimeout(ctx, 2*kube.APITimeout)
	defer cancel()
	pv, err := r.cluster.LivePV(ctx, name)
	if pv == nil || !kube.Released(pv) {
		r.users.Delete(name)
	}
	if pv == nil {
		return err
	}
	if pv, err = r.setFinalizer(ctx, pv, owesScrub(pv)); err != nil {
		return err
	}
	t, err := r.ended(ctx, pv)
	if err == nil {
		err = r.recycle(ctx, t, scrub)
	}
	if r.Blocked != nil && kube.Released(pv) && blocksScrub(err) {
		r.Blocked(r.pool, name)
	}
	switch {
	case errors.Is(err, errNotReleased), errors.Is(err, errMovedOn):
		return nil
	case err == nil && (t.Foreign.RemoveRoot || pv.DeletionTimestamp != nil):
		events.Post(pv, corev1.EventTypeNormal, "Recycled", "Scrubbed, certified and deleted")
	case err == nil:
		events.Post(pv, corev1.EventTypeNormal, "Recycled", "Scrubbed, certified and available again")
	case errors.Is(err, volume.ErrWaiting):
		events.Post(pv, corev1.EventTypeNormal, string(volume.DeleteWaits), err.Error())
	case errors.Is(err, problem.Refused):
		events.Post(pv, corev1.EventTypeWarning, "RecycleRefused", err.Error())
	case !errors.Is(err, problem.InProgress):
		events.Post(pv, corev1.EventTypeWarning, "RecycleFailed", err.Error())
	}
	return err
}

// blocksScrub reports whether err keeps a tenant's data until someone steps in.
func blocksScrub(err error) bool {
	switch {
	case errors.Is(err, errNotReleased), errors.Is(err, errMovedOn):
		return false
	case errors.Is(err, volume.ErrWaiting): // for a pod, which a tenant can keep; a hold is an operator's choice
		return errors.Is(err, problem.InProgress)
	}
	return errors.Is(err, problem.Refused)
}

// takeTurn stays with a scrub for a while. A turn that ends inside a call to the
// pool says nothing of the pool, so only a second one counts as its silence.
func (r *Recycler) takeTurn(ctx context.Context, t volume.Tenancy, scrub Scrubber) (c certificate.Certificate, err error) {
	for range 2 {
		turn, cancel := context.WithTimeout(ctx, scrubTimeout)
		c, err = scrub(turn, r.pool, t)
		ranOut := turn.Err() != nil
		cancel()
		if !ranOut || !errors.Is(err, problem.Unavailable) {
			break
		}
	}
	return c, err
}

func (r *Recycler) recycle(ctx context.Context, t volume.Tenancy, scrub Scrubber) error {
	c, err := r.takeTurn(ctx, t, scrub)
	if err != nil {
		return err
	}
	pv, err := r.stillEnded(ctx, t)
	if err != nil {
		return err
	}
	switch deleted := pv.DeletionTimestamp != nil; {
	case c.Outcome != certificate.Scrubbed:
		if _, err := r.setFinalizer(ctx, pv, !deleted); err != nil {
			return err
		}
		return problem.Refused.Errorf("the certificate of PV %s says %s, so it may still hold data and is not handed on: delete the PV by hand", t.PV, c.Outcome)
	case deleted || pv.Labels[kube.ReclaimLabel] == kube.ReclaimDelete:
		err = r.remove(ctx, pv)
	default:
		err = r.makeAvailable(ctx, pv, c)
	}
	return updateFailed("let go of PV "+t.PV, err)
}

// makeAvailable keeps a reservation that an operator made, as policy Recycle did.
func (r *Recycler) makeAvailable(ctx context.Context, pv *corev1.PersistentVolume, c certificate.Certificate) error {
	if metav1.HasAnnotation(pv.ObjectMeta, boundByController) {
		pv.Spec.ClaimRef = nil
		delete(pv.Annotations, boundByController)
	} else {
		pv.Spec.ClaimRef.UID, pv.Spec.ClaimRef.ResourceVersion = "", ""
	}
	pv.Finalizers = slices.DeleteFunc(pv.Finalizers, isRecyclers)
	delete(pv.Labels, kube.NamespaceLabel)
	maps.DeleteFunc(pv.Annotations, func(key, _ string) bool { return kube.IsAboutTenancy(key) })
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, kube.CertificateAnnotation, c.ID)
	_, err := r.cluster.Client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{})
	return err
}

func (r *Recycler) remove(ctx context.Context, pv *corev1.PersistentVolume) (err error) {
	pvs := r.cluster.Client.CoreV1().PersistentVolumes()
	// The first two wait for storage to be deleted, by a provisioner that may be uninstalled by now.
	spent := func(f string) bool { return f == kube.ProvisionerFinalizer || f == inTreeFinalizer || isRecyclers(f) }
	if slices.ContainsFunc(pv.Finalizers, spent) {
		pv.Finalizers = slices.DeleteFunc(pv.Finalizers, spent)
		if pv, err = pvs.Update(ctx, pv, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if pv.DeletionTimestamp != nil {
		return nil
	}
	return pvs.Delete(ctx, pv.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pv.UID, ResourceVersion: &pv.ResourceVersion}})
}
