package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/client-go/util/retry"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// MoveState is what the source's PV keeps of a move, so that any later command can
// finish or cancel it. It is a stored format.
type MoveState struct {
	Claim  record.Claim `json:"claim"`
	Target string       `json:"target"` // the name of the new volume and its PV
	Class  string       `json:"class"`
	Node   string       `json:"node,omitempty"`
	Size   int64        `json:"sizeBytes"`
	Policy string       `json:"policy"` // that the source had

	// Saved is set just before the claim is deleted, and is what it is made again from.
	Saved     *SavedClaim `json:"savedClaim,omitempty"`
	Cancelled bool        `json:"cancelled,omitempty"`
	// Successor is set once the claim has the new volume. From then on the source may be stale.
	Successor record.ID `json:"successor,omitzero"`
}

// SavedClaim is a claim without what ties it to its volume.
type SavedClaim struct{ corev1.PersistentVolumeClaim }

// NewVolumeName is one such as the provisioner gives.
func NewVolumeName() string { return "pvc-" + string(uuid.NewUUID()) }

// Move returns the move that the PV is the source of, if there is one.
func (o Object) Move() (state MoveState, moving bool) {
	text := o.annotations()[kube.MoveAnnotation]
	return state, text != "" && json.Unmarshal([]byte(text), &state) == nil
}

// SetMove stores the state, with the policy Retain. It fails if the PV's state is no longer o's.
func (c *Client) SetMove(ctx context.Context, o Object, state MoveState) (Object, error) {
	text, err := json.Marshal(state)
	if err != nil {
		return o, err
	}
	return c.changeMove(ctx, o, func(pv *corev1.PersistentVolume) {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, kube.MoveAnnotation, string(text))
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

// ClearMove undoes SetMove, and gives the PV a policy. One that a cancel has reserved in vain is released again.
func (c *Client) ClearMove(ctx context.Context, o Object, policy string) error {
	state, _ := o.Move()
	_, err := c.changeMove(ctx, o, func(pv *corev1.PersistentVolume) {
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID == "" {
			ref.UID = types.UID(state.Claim.UID)
		}
		delete(pv.Annotations, kube.MoveAnnotation)
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimPolicy(policy)
	})
	return err
}

func (c *Client) changeMove(ctx context.Context, o Object, edit func(*corev1.PersistentVolume)) (Object, error) {
	overtaken := false
	now, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) {
		if overtaken = pv.Annotations[kube.MoveAnnotation] != o.annotations()[kube.MoveAnnotation]; !overtaken {
			edit(pv)
		}
	})
	if err == nil && overtaken {
		return o, problem.InProgress.Errorf("another command has changed the move of PV %s", o.Name)
	}
	return now, err
}

// Class is the PV's StorageClass.
func (o Object) Class() string { return o.pv.Spec.StorageClassName }

// Mode is the PV's volumeMode.
func (o Object) Mode() record.Mode {
	if o.pv.Spec.VolumeMode == nil {
		return record.Filesystem
	}
	return record.Mode(*o.pv.Spec.VolumeMode)
}

// AccessModes are the PV's.
func (o Object) AccessModes() (modes []string) {
	for _, mode := range o.pv.Spec.AccessModes {
		modes = append(modes, string(mode))
	}
	return modes
}

// MovingClaim is a claim that is to be moved, as it was read.
type MovingClaim struct {
	record.Claim
	PV          string // "" unless it is bound
	Request     int64
	Terminating bool
	// Pods are scheduled, and so use it, or keep it from going even though they have ended.
	Pods []string
	// Finalizers are those of others, which would keep it too.
	Finalizers []string

	claim *corev1.PersistentVolumeClaim
}

// MovingClaim returns the zero value if there is none of that name.
func (c *Client) MovingClaim(ctx context.Context, name record.Claim) (MovingClaim, error) {
	m, err := c.claimWithoutPods(ctx, name)
	if err != nil || m.claim == nil {
		return m, err
	}
	pods, err := c.core.Pods(name.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return m, kube.Failed("list the pods of namespace "+name.Namespace, err)
	}
	for _, pod := range pods.Items {
		if keeps(&pod, name.Name) {
			m.Pods = append(m.Pods, pod.Name)
		}
	}
	return m, nil
}

func (c *Client) claimWithoutPods(ctx context.Context, name record.Claim) (m MovingClaim, err error) {
	claim, err := c.core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return m, kube.Failed("read claim "+name.Name, ignoreGone(err))
	}
	name.UID = string(claim.UID)
	m = MovingClaim{Claim: name, Request: claim.Spec.Resources.Requests.Storage().Value(), Terminating: claim.DeletionTimestamp != nil, claim: claim}
	if claim.Status.Phase == corev1.ClaimBound {
		m.PV = claim.Spec.VolumeName
	}
	m.Finalizers = slices.DeleteFunc(slices.Clone(claim.Finalizers), func(f string) bool { return f == "kubernetes.io/pvc-protection" })
	return m, nil
}

func keeps(pod *corev1.Pod, claim string) bool {
	return pod.Spec.NodeName != "" && slices.Contains(kube.ClaimsUsedBy(&corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}), claim)
}

// AwaitPod returns the name of a pod that is scheduled with the claim, or "" once ctx has ended.
func (c *Client) AwaitPod(ctx context.Context, claim record.Claim) (name string) {
	pods := c.core.Pods(claim.Namespace)
	_, _ = watchtools.UntilWithSync(ctx, &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return pods.List(ctx, o) },
		WatchFuncWithContext: pods.Watch,
	}, &corev1.Pod{}, nil, func(e watch.Event) (bool, error) {
		if pod, ok := e.Object.(*corev1.Pod); ok && e.Type != watch.Deleted && keeps(pod, claim.Name) {
			name = pod.Name
		}
		return name != "", nil
	})
	return name
}

// Save returns what the claim is made again from.
func (m MovingClaim) Save() *SavedClaim {
	saved := &SavedClaim{corev1.PersistentVolumeClaim{Spec: m.claim.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, Labels: m.claim.Labels, Annotations: kube.OwnAnnotations(m.claim.Annotations), OwnerReferences: m.claim.OwnerReferences,
	}}}
	maps.DeleteFunc(saved.Annotations, func(key, _ string) bool {
		return key == corev1.BetaStorageClassAnnotation || key == kube.TouchedAnnotation
	})
	return saved
}

// DeleteMoving deletes the claim, unless it has changed since it was read.
func (c *Client) DeleteMoving(ctx context.Context, m MovingClaim) error {
	return c.deleteClaim(ctx, m.Claim, &m.claim.ResourceVersion)
}

// KeepClaim makes every DeleteMoving fail that is yet to come, and reports whether that very claim stays.
func (c *Client) KeepClaim(ctx context.Context, name record.Claim) (bool, error) {
	claim, err := c.core.PersistentVolumeClaims(name.Namespace).Patch(ctx, name.Name, types.MergePatchType, kube.TouchPatch(), metav1.PatchOptions{})
	return err == nil && string(claim.UID) == name.UID && claim.DeletionTimestamp == nil, kube.Failed("update claim "+name.Name, ignoreGone(err))
}

// AwaitClaimGone waits for that very claim.
func (c *Client) AwaitClaimGone(ctx context.Context, name record.Claim) error {
	return poll(ctx, "claim "+name.Name+" to go", func() (bool, error) {
		claim, err := c.core.PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		return err != nil || string(claim.UID) != name.UID, kube.Failed("read claim "+name.Name, ignoreGone(err))
	})
}

// Reserve has a PV wait for the next claim of a name, unless the present one has it.
func (c *Client) Reserve(ctx context.Context, o Object, name record.Claim) (Object, error) {
	// The binder may be at the PV too.
	err := retry.OnError(retry.DefaultRetry, func(err error) bool { return errors.Is(err, problem.Conflict) }, func() (err error) {
		var there bool
		if o, there, err = c.Reread(ctx, o); err != nil || !there {
			return cmp.Or(err, problem.NotFound.Errorf("the PV for claim %s has been deleted", name.Name))
		}
		now, err := c.claimWithoutPods(ctx, name.Named()) // after the PV, so it is no older than the claim that has that
		if err == nil && o.Claimed() && o.Claim.UID != now.UID {
			o, err = c.change(ctx, o, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = reservation(name) })
		}
		return err
	})
	return o, err
}

// BindSaved makes a claim again, for a PV that is reserved for it. One that someone else has made meanwhile will do.
func (c *Client) BindSaved(ctx context.Context, o Object, saved *SavedClaim) (Object, error) {
	return c.awaitBound(ctx, o, saved.on(o.Name, o.Class()))
}

func (s *SavedClaim) on(pv, class string) *corev1.PersistentVolumeClaim {
	claim := s.DeepCopy()
	if claim.Spec.VolumeName != pv {
		claim.Spec.VolumeName, claim.Spec.StorageClassName, claim.Spec.VolumeAttributesClassName = pv, &class, nil
	}
	return claim
}

// CheckRemake asks the cluster whether it would admit the claim in another class. A quota
// that is not about that class has room again once the claim is gone.
func (c *Client) CheckRemake(ctx context.Context, m MovingClaim, state MoveState) error {
	_, err := c.core.PersistentVolumeClaims(m.Namespace).Create(ctx, m.Save().on(state.Target, state.Class), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	sameClass := m.claim.Spec.StorageClassName != nil && *m.claim.Spec.StorageClassName == state.Class
	if apierrors.IsAlreadyExists(err) || overQuota(err) && (sameClass || !strings.Contains(err.Error(), state.Class+".storageclass")) {
		return nil
	}
	return kube.Failed("make claim "+m.Name+" again in class "+state.Class, err)
}

func overQuota(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
}

// CanRemake reports whether a claim of this name can still come to the PV: its namespace
// stays, and no other PV has the name.
func (c *Client) CanRemake(ctx context.Context, o Object, name record.Claim) (bool, error) {
	now, err := c.claimWithoutPods(ctx, name.Named())
	return c.checkNamespace(ctx, name.Namespace) == nil && (now.PV == "" || now.PV == o.Name), err
}

// Withdraw removes a PV that is only reserved. It fails if a claim has bound to it since it was read.
func (c *Client) Withdraw(ctx context.Context, o Object) error {
	o, err := c.change(ctx, o, func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "withdrawn" })
	if err != nil {
		return err
	}
	return c.Remove(ctx, o)
}
