package recycler

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

func isRecyclers(finalizer string) bool { return finalizer == kube.RecyclerFinalizer }

// owesScrub reports whether a PV has opted in, and has or had a claim. Deleted
// before that claim, it would go the moment it is Released, and leave its data.
func owesScrub(pv *corev1.PersistentVolume) bool {
	_, err := kube.Recyclable(pv)
	action := pv.Labels[kube.ReclaimLabel]
	return err == nil && (action == kube.ReclaimRecycle || action == kube.ReclaimDelete) &&
		pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain && kube.ClaimOf(pv).UID != ""
}

// setFinalizer returns the PV as it is afterwards. One that is deleted takes no new finalizer.
func (r *Recycler) setFinalizer(ctx context.Context, pv *corev1.PersistentVolume, wanted bool) (*corev1.PersistentVolume, error) {
	switch {
	case wanted == kube.HasRecyclerFinalizer(pv), wanted && pv.DeletionTimestamp != nil:
		return pv, nil
	case wanted:
		pv.Finalizers = append(pv.Finalizers, kube.RecyclerFinalizer)
	default:
		pv.Finalizers = slices.DeleteFunc(pv.Finalizers, isRecyclers)
	}
	updated, err := r.cluster.Client.CoreV1().PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{})
	return updated, updateFailed("change the finalizers of PV "+pv.Name, err)
}

// updateFailed takes a conflict for no failure: the driver annotates the same PVs.
func updateFailed(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err):
		return problem.InProgress.Errorf("cannot %s yet, as it has just changed", doing)
	}
	return kube.Unavailable(doing, err)
}
