package client

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// savedPolicyAnnotation keeps a PV's policy while Retain stands in its place.
const savedPolicyAnnotation = kube.Prefix + "policy-before-restore"

// RetainedForRestore reports whether a restore has set the policy and not yet set it back.
func (o Object) RetainedForRestore() bool { return o.annotations()[savedPolicyAnnotation] != "" }

// SetRetain sets the policy Retain, so that no delete of the volume begins.
func (c *Client) SetRetain(ctx context.Context, o Object) (Object, error) {
	return c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		before := cmp.Or(pv.Annotations[savedPolicyAnnotation], string(pv.Spec.PersistentVolumeReclaimPolicy))
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, savedPolicyAnnotation, before)
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

// RestorePolicy undoes SetRetain. With keep, the policy stays Retain.
func (c *Client) RestorePolicy(ctx context.Context, o Object, keep bool) error {
	_, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		if pv.Annotations[savedPolicyAnnotation] == Delete && !keep {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}
		delete(pv.Annotations, savedPolicyAnnotation)
	})
	return err
}

// Create makes a PV that has the policy Retain until RestorePolicy.
func (c *Client) Create(ctx context.Context, b PVTemplate) (Object, error) {
	pv := b.pv()
	pv.Annotations[savedPolicyAnnotation] = string(pv.Spec.PersistentVolumeReclaimPolicy)
	if b.Earlier != nil && b.Earlier.RetainedForRestore() {
		pv.Annotations[savedPolicyAnnotation] = b.Earlier.pv.Annotations[savedPolicyAnnotation]
	}
	if b.Earlier != nil && metav1.HasAnnotation(b.Earlier.pv.ObjectMeta, kube.ClaimAnnotation) {
		pv.Annotations[kube.ClaimAnnotation] = b.Earlier.pv.Annotations[kube.ClaimAnnotation]
	}
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	pv.Spec.ClaimRef = cmp.Or(reservation(b.Record.Claim), pv.Spec.ClaimRef)
	made, err := c.core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if err != nil {
		return Object{}, kube.Failed("create PV "+pv.Name, err)
	}
	return readPV(made), nil
}

// Terminating reports whether the PV itself has been deleted, so that it cannot bind.
func (o Object) Terminating() bool { return o.pv != nil && o.pv.DeletionTimestamp != nil }

// ExistingClaim is the claim that has a name now.
type ExistingClaim struct {
	record.Claim
	PV   string   // that it is bound to, if any
	Pods []string // that use it

	claim *corev1.PersistentVolumeClaim
}

// ExistingClaim returns nil if the name is free, and an error if no claim can have it.
func (c *Client) ExistingClaim(ctx context.Context, name record.Claim) (*ExistingClaim, error) {
	if err := c.checkNamespace(ctx, name.Namespace); err != nil {
		return nil, err
	}
	claim, err := c.core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, kube.Failed("read claim "+name.Name, ignoreGone(err))
	}
	users, err := c.Users(ctx, name.Namespace)
	name.UID = string(claim.UID)
	return &ExistingClaim{Claim: name, PV: claim.Spec.VolumeName, Pods: users[name.Name], claim: claim}, err
}

func (c *Client) checkNamespace(ctx context.Context, name string) error {
	namespace, err := c.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && namespace.DeletionTimestamp != nil {
		return problem.Refused.Errorf("namespace %s is gone or going: create it again, or name another claim with --claim", name)
	}
	return nil
}

// Fits reports whether the claim can bind to the PV as it is.
func (in *ExistingClaim) Fits(o Object) bool {
	want, has := in.claim.Spec, o.pv.Spec
	mode := func(m *corev1.PersistentVolumeMode) corev1.PersistentVolumeMode {
		if m == nil {
			return corev1.PersistentVolumeFilesystem
		}
		return *m
	}
	return in.claim.DeletionTimestamp == nil && (in.PV == o.Name || in.PV == "" && want.Resources.Requests.Storage().Value() <= o.Size && mode(want.VolumeMode) == mode(has.VolumeMode) &&
		!slices.ContainsFunc(want.AccessModes, func(m corev1.PersistentVolumeAccessMode) bool { return !slices.Contains(has.AccessModes, m) }))
}

// Rebind binds a PV to the claim of that name, after SetRetain. An existing claim
// that does not fit is deleted and made anew, so its own PV needs SetRetain too.
func (c *Client) Rebind(ctx context.Context, o Object, name record.Claim, in *ExistingClaim) (Object, error) {
	// Reserved first, the PV goes to the claim whoever makes it, we or GitOps.
	o, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		if pv.Spec.ClaimRef = reservation(name); in != nil && in.Fits(o) {
			pv.Spec.ClaimRef.UID = in.claim.UID
		}
	})
	if err != nil {
		return o, err
	}
	if in != nil && !in.Fits(o) {
		var version *string
		if in.PV == "" { // it may since have got a volume, whose policy may be Delete
			version = &in.claim.ResourceVersion
		}
		if err := c.deleteClaim(ctx, in.Claim, version); err != nil {
			return o, err
		}
	}
	return c.awaitBound(ctx, o, claimFor(o, name, in))
}

// awaitBound makes the claim that a PV is reserved for, unless someone else does.
func (c *Client) awaitBound(ctx context.Context, o Object, wanted *corev1.PersistentVolumeClaim) (Object, error) {
	const quotaLag = 30 * time.Second // until a claim that was just deleted no longer counts
	claims, began := c.core.PersistentVolumeClaims(wanted.Namespace), time.Now()
	err := poll(ctx, "claim "+wanted.Name+" to bind", func() (bool, error) {
		claim, err := claims.Get(ctx, wanted.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			if _, err = claims.Create(ctx, wanted, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) ||
				overQuota(err) && time.Since(began) < quotaLag {
				err = nil
			}
			return false, kube.Failed("create claim "+wanted.Name, err)
		case err != nil || claim.DeletionTimestamp != nil:
			return false, kube.Failed("read claim "+wanted.Name, err)
		case claim.Spec.VolumeName != "" && claim.Spec.VolumeName != o.Name:
			return false, problem.InProgress.Errorf("claim %s has just been bound to another PV, %s: run this again", wanted.Name, claim.Spec.VolumeName)
		}
		o.Claim.UID = string(claim.UID)
		return claim.Status.Phase == corev1.ClaimBound, nil
	})
	return o, err
}

func claimFor(o Object, name record.Claim, replaced *ExistingClaim) *corev1.PersistentVolumeClaim {
	has := o.pv.Spec
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: o.Name, VolumeMode: has.VolumeMode, AccessModes: has.AccessModes, StorageClassName: &has.StorageClassName,
			Resources: corev1.VolumeResourceRequirements{Requests: has.Capacity},
		},
	}
	claim.Labels, claim.Annotations = kube.SavedMetadata(o.pv, name)
	if replaced != nil { // as much of it as can be true, so that GitOps sees no drift
		old := replaced.claim
		claim.Labels, claim.Annotations, claim.OwnerReferences = old.Labels, kube.OwnAnnotations(old.Annotations), old.OwnerReferences
		claim.Spec.StorageClassName, claim.Spec.AccessModes = old.Spec.StorageClassName, old.Spec.AccessModes
		if old.Spec.Resources.Requests.Storage().Value() <= o.Size {
			claim.Spec.Resources = old.Spec.Resources
		}
	}
	return claim
}
