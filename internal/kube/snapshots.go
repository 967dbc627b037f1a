package kube

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// The resources of the snapshot API, which a cluster need not have.
var (
	SnapshotAPI      = schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}
	SnapshotResource = SnapshotAPI.WithResource("volumesnapshots")
	ContentResource  = SnapshotAPI.WithResource("volumesnapshotcontents")
)

// SnapshotContent is as much of a VolumeSnapshotContent as we need.
type SnapshotContent struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              ContentSpec   `json:"spec"`
	Status            ContentSource `json:"status,omitzero"`
}

// ContentSpec is the spec of a VolumeSnapshotContent.
type ContentSpec struct {
	Driver            string                 `json:"driver"`
	DeletionPolicy    string                 `json:"deletionPolicy"`
	Class             string                 `json:"volumeSnapshotClassName,omitempty"`
	SourceVolumeMode  string                 `json:"sourceVolumeMode,omitempty"`
	VolumeSnapshotRef corev1.ObjectReference `json:"volumeSnapshotRef"`
	Source            ContentSource          `json:"source"`
}

// ContentSource names a snapshot, or the volume that it is to be taken of.
type ContentSource struct {
	Handle string `json:"snapshotHandle,omitempty"`
	Volume string `json:"volumeHandle,omitempty"`
}

// Handle is the id of the snapshot that it names, or "" while that is being made.
func (c SnapshotContent) Handle() string { return cmp.Or(c.Status.Handle, c.Spec.Source.Handle) }

// ReadContent reads what the dynamic client returned.
func ReadContent(u *unstructured.Unstructured) (c SnapshotContent, err error) {
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &c)
	return c, err
}

// SnapshotContents lists those that name a snapshot of our drivers.
func SnapshotContents(ctx context.Context, client dynamic.Interface) (ours []SnapshotContent, err error) {
	list, err := client.Resource(ContentResource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		c, err := ReadContent(&item)
		if err != nil {
			return nil, err
		}
		if IsDriver(c.Spec.Driver) && c.Handle() != "" {
			ours = append(ours, c)
		}
	}
	return ours, nil
}
