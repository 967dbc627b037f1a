package client

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// The kinds of Object, and the values of its fields that commands go by.
const (
	KindPV       = "PersistentVolume"
	KindSnapshot = "VolumeSnapshotContent"

	Available = string(corev1.VolumeAvailable)
	Bound     = string(corev1.VolumeBound)
	Released  = string(corev1.VolumeReleased)

	Delete  = string(corev1.PersistentVolumeReclaimDelete)
	Retain  = string(corev1.PersistentVolumeReclaimRetain)
	Recycle = string(corev1.PersistentVolumeReclaimRecycle)
)

const provisionedBy = "pv.kubernetes.io/provisioned-by"

// Object is what stands for storage in the cluster: any PV, or the content of
// one of our snapshots.
type Object struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Phase  string `json:"phase"`
	Policy string `json:"reclaimPolicy"`

	UID      string       `json:"-"`
	Handle   string       `json:"-"` // "" if it is not of our drivers
	Claim    record.Claim `json:"-"` // or the VolumeSnapshot
	Topology string       `json:"-"` // the record.TopologyValue of the node that it is tied to
	Size     int64        `json:"-"`
	Reclaim  string       `json:"-"` // the label that opts it in to the recycler

	pv      *corev1.PersistentVolume
	content *kube.SnapshotContent
}

// Claimed reports whether a claim has it, or has had it.
func (o Object) Claimed() bool { return o.Claim.UID != "" }

func (o Object) annotations() map[string]string {
	switch {
	case o.pv != nil:
		return o.pv.Annotations
	case o.content != nil:
		return o.content.Annotations
	}
	return nil
}

// ReleasedAt is when a PV lost its claim, or zero.
func (o Object) ReleasedAt() time.Time {
	if o.pv == nil {
		return time.Time{}
	}
	return kube.ReleasedAt(o.pv)
}

// Objects lists them all.
func (c *Client) Objects(ctx context.Context) ([]Object, error) {
	list, err := c.core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.Failed("list PVs", err)
	}
	objects, err := c.snapshots(ctx)
	for i := range list.Items {
		objects = append(objects, readPV(&list.Items[i]))
	}
	return objects, err
}

// Reread gets an object by its name, and reports whether that very one is still there.
func (c *Client) Reread(ctx context.Context, o Object) (now Object, there bool, err error) {
	if o.Kind == KindSnapshot {
		now, err = c.rereadSnapshot(ctx, o)
	} else {
		var pv *corev1.PersistentVolume
		if pv, err = c.core.PersistentVolumes().Get(ctx, o.Name, metav1.GetOptions{}); err == nil {
			now = readPV(pv)
		}
	}
	return now, err == nil && now.UID == o.UID, kube.Failed("read "+o.Kind+" "+o.Name, ignoreGone(err))
}

// On reports whether a PV of another driver is tied to this node.
func (o Object) On(node string) bool {
	if o.pv == nil || o.pv.Spec.NodeAffinity == nil || o.pv.Spec.NodeAffinity.Required == nil {
		return false
	}
	return slices.ContainsFunc(o.pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(e corev1.NodeSelectorRequirement) bool {
			return e.Operator == corev1.NodeSelectorOpIn && slices.Contains(e.Values, node)
		})
	})
}

func readPV(pv *corev1.PersistentVolume) Object {
	return Object{
		Kind: KindPV, Name: pv.Name, UID: string(pv.UID), Phase: string(pv.Status.Phase), Policy: string(pv.Spec.PersistentVolumeReclaimPolicy),
		Size: pv.Spec.Capacity.Storage().Value(), Handle: kube.VolumeID(pv), Reclaim: pv.Labels[kube.ReclaimLabel],
		Claim: kube.ClaimAt(pv.Spec.ClaimRef), Topology: kube.TopologyOf(pv), pv: pv,
	}
}

// change updates a PV, unless it has since been replaced or given to another claim.
func (c *Client) change(ctx context.Context, o Object, edit func(*corev1.PersistentVolume)) (Object, error) {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		pv, err := c.core.PersistentVolumes().Get(ctx, o.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if now := readPV(pv); now.UID != o.UID || now.Claim != o.Claim {
			return problem.Conflict.Errorf("PV %s has changed hands in the meantime, and was left as it is: look at it again", o.Name)
		}
		edit(pv)
		if pv, err = c.core.PersistentVolumes().Update(ctx, pv, metav1.UpdateOptions{}); err == nil {
			o = readPV(pv)
		}
		return err
	})
	return o, kube.Failed("update PV "+o.Name, err)
}

// Touch makes the sidecar try its delete again now, not after its back-off.
func (c *Client) Touch(ctx context.Context, o Object) error {
	if o.Kind == KindSnapshot {
		return c.patchSnapshot(ctx, o, kube.TouchPatch())
	}
	return kube.Failed("update PV "+o.Name, kube.TouchPV(ctx, c.api, o.Name))
}

// RequestDelete has the cluster delete a volume through the driver: it sets the
// policy Delete, and deletes the claim that o was seen with.
func (c *Client) RequestDelete(ctx context.Context, o Object) error {
	if o.Kind == KindSnapshot {
		return c.requestSnapshotDelete(ctx, o)
	}
	_, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, provisionedBy, pv.Spec.CSI.Driver)
	})
	if err == nil && o.Phase == Bound {
		err = c.deleteClaim(ctx, o.Claim, nil)
	}
	return ignoreGone(err)
}

// deleteClaim deletes that very claim, and with a version, only as it was then.
func (c *Client) deleteClaim(ctx context.Context, claim record.Claim, version *string) error {
	options := metav1.NewPreconditionDeleteOptions(claim.UID)
	options.Preconditions.ResourceVersion = version
	err := c.core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, *options)
	if version != nil && apierrors.IsConflict(err) {
		return problem.InProgress.Errorf("claim %s/%s has just changed, and was left as it is: run this again", claim.Namespace, claim.Name)
	}
	return kube.Failed("delete claim "+claim.Namespace+"/"+claim.Name, ignoreGone(err))
}

// Remove takes an object away without a call to the driver.
func (c *Client) Remove(ctx context.Context, o Object) error {
	if o.Kind == KindSnapshot {
		return c.removeSnapshot(ctx, o)
	}
	o, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		delete(pv.Labels, kube.ReclaimLabel) // or the recycler would put its finalizer back
		pv.Finalizers = slices.DeleteFunc(pv.Finalizers, func(f string) bool { return f == kube.ProvisionerFinalizer || f == kube.RecyclerFinalizer })
	})
	if err != nil {
		return ignoreGone(err)
	}
	pvs := c.core.PersistentVolumes()
	if err := pvs.Delete(ctx, o.Name, *metav1.NewPreconditionDeleteOptions(o.UID)); ignoreGone(err) != nil {
		return kube.Failed("delete PV "+o.Name, err)
	}
	return poll(ctx, "PV "+o.Name+" to go", func() (bool, error) {
		pv, err := pvs.Get(ctx, o.Name, metav1.GetOptions{})
		return err != nil || pv.UID != types.UID(o.UID), kube.Failed("read PV "+o.Name, ignoreGone(err))
	})
}

// Awaited reports whether a claim waits for the PV of a volume that has none yet.
func (c *Client) Awaited(ctx context.Context, r record.Record) (bool, error) {
	if r.Kind != record.KindVolume || r.Claim.Name == "" {
		return false, nil
	}
	claim, err := c.core.PersistentVolumeClaims(r.Claim.Namespace).Get(ctx, r.Claim.Name, metav1.GetOptions{})
	if err != nil {
		return false, kube.Failed("read claim "+r.Claim.Name, ignoreGone(err))
	}
	return claim.Spec.VolumeName == r.Name || "pvc-"+string(claim.UID) == r.Name && claim.Spec.VolumeName == "", nil
}
