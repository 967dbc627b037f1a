package recycler

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/recycle"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/nfs"
)

// errNotReleased is the everyday state of a PV that has opted in.
var errNotReleased = problem.Refused.Errorf("the PV is not both labelled %s and Released", kube.ReclaimLabel)

// Recycler scrubs NFS PVs that the driver did not make, and only then lets them go.
type Recycler struct {
	// Blocked, if set, is called after each attempt on a released PV that the
	// recycler may not scrub. It must not block.
	Blocked func(pool, pv string)

	cluster  *incluster.Cluster
	pool     string // for the records
	pools    []config.Pool
	stateDir string
	users    sync.Map // lastUsers, by the name of a released PV
}

// New returns a recycler that keeps its records in the named pool.
func New(c *incluster.Cluster, poolName string, pools []config.Pool, stateDir string) (*Recycler, error) {
	if !slices.ContainsFunc(pools, func(p config.Pool) bool { return p.Name == poolName && p.NFS != nil }) {
		return nil, problem.Invalid.Errorf("--recycle-pool is %.64q: name an NFS pool that this role serves", poolName)
	}
	return &Recycler{cluster: c, pool: poolName, pools: pools, stateDir: stateDir}, nil
}

// Eraser is for the lifecycle that Run is given.
func (r *Recycler) Eraser() volume.Recycler {
	return recycle.New(r.visit, func(ctx context.Context, record record.Record) error {
		_, err := r.stillEnded(ctx, volume.Tenancy{PV: record.Name, Claim: record.Claim, Foreign: record.Foreign})
		return err
	})
}

func (r *Recycler) visit(ctx context.Context, at record.Foreign, fn func(root string) error) error {
	export := config.NFS{Server: at.Server, Share: at.Path, MountOptions: at.MountOptions}
	return nfs.Visit(ctx, export, filepath.Join(r.stateDir, "visits", filepath.Base(at.PVUID)), fn)
}

// ended returns the tenancy that a PV asks to have scrubbed, or why there is none.
// What is wrong with the PV itself comes first, so that it shows long before a release.
func (r *Recycler) ended(ctx context.Context, pv *corev1.PersistentVolume) (t volume.Tenancy, err error) {
	action, labelled := pv.Labels[kube.ReclaimLabel]
	if !labelled {
		return t, errNotReleased
	}
	if action != kube.ReclaimRecycle && action != kube.ReclaimDelete {
		return t, problem.Refused.Errorf("label %s is %q: write %s or %s", kube.ReclaimLabel, action, kube.ReclaimRecycle, kube.ReclaimDelete)
	}
	e, err := kube.Recyclable(pv)
	if err != nil {
		return t, err
	}
	if policy := pv.Spec.PersistentVolumeReclaimPolicy; policy != corev1.PersistentVolumeReclaimRetain {
		return t, problem.Refused.Errorf("PV %s has policy %s, which would hand it on unscrubbed: set its policy to Retain", pv.Name, policy)
	}
	if err := r.cluster.PVs.Fill(ctx); err != nil {
		return t, err
	}
	if err := kube.CheckOverlap(ctx, pv, r.cluster.PVs.All(), r.pools); err != nil {
		return t, err
	}
	if !kube.Released(pv) {
		return t, errNotReleased
	}
	if err := r.checkUnused(ctx, pv); err != nil {
		return t, err
	}
	return kube.TenancyOf(pv, e), nil
}

// checkUnused stands in for the lock that such a PV does not have.
func (r *Recycler) checkUnused(ctx context.Context, pv *corev1.PersistentVolume) error {
	ref := pv.Spec.ClaimRef
	successor, err := r.cluster.ClaimNamedBy(ctx, pv)
	if err != nil {
		return err
	}
	if successor != nil && successor.UID == ref.UID {
		return problem.InProgress.Errorf("claim %s/%s still exists, so %w", ref.Namespace, ref.Name, volume.ErrWaiting)
	}
	users, err := r.usersOf(ctx, pv, successor)
	if len(users) > 0 {
		return problem.InProgress.Errorf("pod %s/%s still uses claim %s, so %w: delete that pod", ref.Namespace, users[0], ref.Name, volume.ErrWaiting)
	}
	return err
}

// lastUsers are the pods that may have had a claim mounted when it was seen gone.
type lastUsers struct {
	claim types.UID
	pods  []string
}

// usersOf lists the namespace once for each claim. No pod can mount a claim that is gone,
// so after that it gets only those that it found, by name.
func (r *Recycler) usersOf(ctx context.Context, pv *corev1.PersistentVolume, successor *corev1.PersistentVolumeClaim) (users []string, err error) {
	ref := pv.Spec.ClaimRef
	api := r.cluster.Client.CoreV1().Pods(ref.Namespace)
	var pods []corev1.Pod
	if last, known := r.users.Load(pv.Name); !known || last.(lastUsers).claim != ref.UID {
		list, err := api.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, kube.Unavailable("list the pods in namespace "+ref.Namespace, err)
		}
		pods = list.Items
	} else {
		for _, name := range last.(lastUsers).pods {
			if pod, err := api.Get(ctx, name, metav1.GetOptions{}); err == nil {
				pods = append(pods, *pod)
			} else if !apierrors.IsNotFound(err) {
				return nil, kube.Unavailable("read pod "+ref.Namespace+"/"+name, err)
			}
		}
	}
	for _, pod := range pods {
		if mayUse(&pod, ref.Name, successor) {
			users = append(users, pod.Name)
		}
	}
	r.users.Store(pv.Name, lastUsers{ref.UID, users})
	return users, nil
}

// mayUse reports whether a pod may have a deleted claim mounted. The pod of a
// later claim with the same name may be waiting for this very PV.
func mayUse(pod *corev1.Pod, claim string, successor *corev1.PersistentVolumeClaim) bool {
	started := pod.Status.StartTime
	if pod.Spec.NodeName == "" || successor != nil && (started == nil || !started.Before(&successor.CreationTimestamp)) {
		return false
	}
	return slices.Contains(kube.ClaimsUsedBy(pod), claim)
}

// errMovedOn says that a PV is no longer the one whose scrub began.
var errMovedOn = errors.New("has been deleted, replaced or claimed anew since its scrub began, so nothing more is taken from it")

// stillEnded returns the live PV, if it still asks for this very tenancy's scrub.
func (r *Recycler) stillEnded(ctx context.Context, t volume.Tenancy) (*corev1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	pv, err := r.cluster.LivePV(ctx, t.PV)
	if err != nil {
		return nil, err
	}
	if pv == nil || string(pv.UID) != t.Foreign.PVUID || kube.ClaimOf(pv) != t.Claim {
		return nil, problem.Refused.Errorf("PV %s %w", t.PV, errMovedOn)
	}
	now, err := r.ended(ctx, pv)
	if err == nil && t.Foreign.RemoveRoot && !now.Foreign.RemoveRoot {
		err = problem.Refused.Errorf("the scrub of PV %s began under %s=%s, and ends with its directory removed: set that label again", t.PV, kube.ReclaimLabel, kube.ReclaimDelete)
	}
	return pv, err
}
