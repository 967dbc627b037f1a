package incluster

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// objectKey names a PV, or with snapshot, a VolumeSnapshotContent.
type objectKey struct {
	name     string
	snapshot bool
}

func (k objectKey) String() string {
	if k.snapshot {
		return "VolumeSnapshotContent " + k.name
	}
	return "PV " + k.name
}

// object is what holds and states need of a PV or a VolumeSnapshotContent.
type object struct {
	metav1.ObjectMeta
	key        objectKey
	driver, id string       // empty if it is not of our drivers
	claim      record.Claim // or the VolumeSnapshot
	source     string       // the id of the volume that a snapshot was taken of
	// deleted is when the cluster began to ask for its erasure, or zero.
	deleted time.Time

	pv *corev1.PersistentVolume // nil for a snapshot
}

func pvObject(pv *corev1.PersistentVolume) *object {
	o := &object{ObjectMeta: pv.ObjectMeta, key: objectKey{name: pv.Name}, id: kube.VolumeID(pv), claim: kube.ClaimOf(pv), pv: pv}
	if o.id != "" {
		o.driver = pv.Spec.CSI.Driver
	}
	if kube.Released(pv) && (o.recycled() || pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete) {
		if o.deleted = kube.ReleasedAt(pv); o.deleted.IsZero() {
			o.deleted = time.Unix(0, 0) // it was released before Kubernetes kept that time
		}
	}
	return o
}

func contentObject(c kube.SnapshotContent) *object {
	o := &object{ObjectMeta: c.ObjectMeta, key: objectKey{c.Name, true}, claim: kube.ClaimAt(&c.Spec.VolumeSnapshotRef)}
	if kube.IsDriver(c.Spec.Driver) {
		o.driver, o.id, o.source = c.Spec.Driver, c.Handle(), c.Spec.Source.Volume
	}
	if c.DeletionTimestamp != nil && c.Spec.DeletionPolicy == string(corev1.PersistentVolumeReclaimDelete) {
		o.deleted = c.DeletionTimestamp.Time
	}
	return o
}

// recycled reports whether it is another driver's PV that the recycler alone would erase.
func (o *object) recycled() bool {
	return o.pv != nil && o.id == "" && o.Labels[kube.ReclaimLabel] != "" && o.pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

// holdable reports whether it has a tenant's data that we would erase one day.
func (o *object) holdable() bool { return o.driver != "" || o.recycled() && o.claim.UID != "" }

func (o *object) reference() *corev1.ObjectReference {
	if o.key.snapshot {
		return &corev1.ObjectReference{APIVersion: kube.SnapshotAPI.String(), Kind: "VolumeSnapshotContent", Name: o.Name, UID: o.UID}
	}
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: o.Name, UID: o.UID}
}

// slimMeta is what a cache keeps of any object.
func slimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	labels := maps.Clone(m.Labels)
	maps.DeleteFunc(labels, func(key, _ string) bool { return key != kube.ReclaimLabel && key != kube.NamespaceLabel })
	return metav1.ObjectMeta{
		Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion, CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp,
		Labels: orNil(labels), Annotations: orNil(kube.AboutTenancy(m.Annotations)),
	}
}

// orNil frees an emptied map, which keeps its room.
func orNil(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}

// asObject reads an item of the cache of PVs or of contents. For anything else it returns nil.
func asObject(item any) *object {
	switch item := item.(type) {
	case *corev1.PersistentVolume:
		return pvObject(item)
	case *kube.SnapshotContent:
		return contentObject(*item)
	}
	return nil
}

// live asks the API, not a cache. It returns nil if there is no such object.
func (c *Cluster) live(ctx context.Context, key objectKey) (*object, error) {
	if !key.snapshot {
		pv, err := c.LivePV(ctx, key.name)
		if pv == nil {
			return nil, err
		}
		return pvObject(pv), nil
	}
	item, err := c.dynamic.Resource(kube.ContentResource).Get(ctx, key.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, kube.Unavailable("read "+key.String(), err)
	}
	content, err := kube.ReadContent(item)
	return contentObject(content), err
}

// edit is a merge patch of an object's metadata, which fails if the object has changed since it was read.
type edit struct {
	Version     string             `json:"resourceVersion"`
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`

	of *object
}

func (o *object) edit() edit {
	return edit{Version: o.ResourceVersion, Labels: map[string]*string{}, Annotations: map[string]*string{}, of: o}
}

// annotate sets an annotation, or with "", removes it.
func (e edit) annotate(key, value string) { change(e.Annotations, e.of.Annotations, key, value) }

func (e edit) label(key, value string) { change(e.Labels, e.of.Labels, key, value) }

func change(patch map[string]*string, before map[string]string, key, value string) {
	switch old, had := before[key]; {
	case value == "" && had:
		patch[key] = nil
	case value != old:
		patch[key] = &value
	}
}

// apply sends nothing for an edit that changes nothing: each update has a sidecar retry its delete.
func (c *Cluster) apply(ctx context.Context, e edit) error {
	if len(e.Labels)+len(e.Annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(struct {
		Metadata edit `json:"metadata"`
	}{e})
	switch {
	case err != nil:
	case e.of.key.snapshot:
		_, err = c.dynamic.Resource(kube.ContentResource).Patch(ctx, e.of.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	default:
		_, err = c.Client.CoreV1().PersistentVolumes().Patch(ctx, e.of.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return kube.Unavailable("annotate "+e.of.key.String(), err)
	}
	return nil
}
