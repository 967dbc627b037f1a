package incluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// isTenantOf reports whether a Namespace is the one that the object's claim was in,
// and not a later one of that name. One that is older than the object must be.
func (o *object) isTenantOf(namespace *corev1.Namespace) bool {
	return namespace.UID != "" && (!namespace.CreationTimestamp.After(o.CreationTimestamp.Time) || o.Annotations[kube.TenantAnnotation] == o.tenancyIn(namespace))
}

func (o *object) tenancyIn(namespace *corev1.Namespace) string {
	return o.claim.UID + "/" + string(namespace.UID)
}

// noteTenant annotates a bound PV that is older than its claim's Namespace, as a
// static or a restored one can be.
func (k *StateKeeper) noteTenant(ctx context.Context, o *object, e edit) error {
	if !o.bound() || o.isTenantOf(k.cluster.seenNamespace(o.claim.Namespace)) {
		return nil
	}
	namespace, err := k.cluster.liveNamespace(ctx, o.claim.Namespace)
	if err != nil || o.isTenantOf(namespace) {
		return err
	}
	// The claim was there before that read. If it is there after it, they belong together.
	claim, err := k.cluster.ClaimNamedBy(ctx, o.pv)
	if claim != nil && string(claim.UID) == o.claim.UID {
		e.annotate(kube.TenantAnnotation, o.tenancyIn(namespace))
	}
	return err
}

// The reasons of a tenant's events.
const (
	restorable volume.Happening = "Restorable"
	erased     volume.Happening = "Erased"
	notErased  volume.Happening = "NotErased"
)

// notice returns what a tenant is told of an event, if anything. It never says
// that there is a hold, as an inquiry may have to stay confidential.
func notice(e volume.Event) (reason volume.Happening, message string) {
	what := "volume"
	if e.Record.Kind == record.KindSnapshot {
		what = "snapshot"
	}
	switch c, ends := e.Certificate, e.Record.GraceEnds; {
	case e.What == volume.DeleteWaits && time.Now().Before(ends):
		return restorable, fmt.Sprintf("The deleted %s is kept until %s. Until then, the cluster's operator can restore it", what, ends.UTC().Format(time.RFC3339))
	case e.What == volume.DeleteWaits:
		return restorable, fmt.Sprintf("The deleted %s is kept for now. The cluster's operator can restore it", what)
	case e.What == volume.Released && !e.Record.Phase().NeverReady() && c.UnusedCopyOf == "":
		reason = notErased
		if c.Erased() {
			reason = erased
		}
		if c.Successor.ID != "" {
			what = "volume that the claim was moved from"
		}
		return reason, fmt.Sprintf("The %s was %s. Outcome: %s. Certificate: %s", what, c.Verdict(), c.Outcome, c.ID)
	}
	return "", ""
}

// tellTenant posts an event on the claim or the VolumeSnapshot, which is gone, in
// its own namespace. The object is nil for an orphan.
func (n *Reporter) tellTenant(e volume.Event, o *object) {
	reason, message := notice(e)
	if o == nil {
		o = &object{claim: e.Record.Claim, ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(e.Record.Created)}}
	}
	if reason == "" || o.claim.Name == "" || e.What == volume.DeleteWaits && o.bound() {
		return
	}
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: o.claim.Namespace, Name: o.claim.Name, UID: types.UID(o.claim.UID)}
	if e.Record.Kind == record.KindSnapshot {
		about.APIVersion, about.Kind = kube.SnapshotAPI.String(), "VolumeSnapshot"
	}
	event := &corev1.Event{
		// With a fixed name, a waiting delete says it once, and again when that event has expired.
		ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("cleanslate.%.8x", sha256.Sum256([]byte(e.Record.ID.String()+o.claim.UID+message)))},
		InvolvedObject: about, Type: corev1.EventTypeNormal, Reason: string(reason), Message: message,
		Source: corev1.EventSource{Component: kube.App}, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}
	// Not through the recorder, whose retries could outlast the namespace.
	go n.keepTrying(func(ctx context.Context) error {
		namespace, err := n.cluster.liveNamespace(ctx, about.Namespace)
		if err != nil || !o.isTenantOf(namespace) || namespace.DeletionTimestamp != nil {
			return err
		}
		if _, err = n.cluster.Client.CoreV1().Events(about.Namespace).Create(ctx, event, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}
