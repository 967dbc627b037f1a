package client

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// A content can never pass to another VolumeSnapshot, so a restore makes a new one.

// managedByLabel names the node whose snapshotter serves a local content.
const managedByLabel = "snapshot.storage.kubernetes.io/managed-by"

// CreateContent makes a content for the VolumeSnapshot that the record's claim names, or
// returns that of an interrupted restore. It has the policy Retain until BindContent.
func (c *Client) CreateContent(ctx context.Context, b PVTemplate) (Object, error) {
	name := b.Record.Claim
	if err := c.checkNamespace(ctx, name.Namespace); err != nil {
		return Object{}, err
	}
	all, err := c.snapshots(ctx)
	if err != nil {
		return Object{}, err
	}
	if i := slices.IndexFunc(all, func(o Object) bool {
		return o.Handle == b.Record.ID.String() && o.RetainedForRestore() && o.Claim.Named() == name.Named() && o.Phase != Released
	}); i >= 0 {
		return all[i], nil
	}
	_, err = c.dynamic.Resource(kube.SnapshotResource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return Object{}, cmp.Or(kube.Failed("read VolumeSnapshot "+name.Name, err),
			problem.Refused.Errorf("VolumeSnapshot %s/%s exists: delete it, or restore beside it with --claim NAME", name.Namespace, name.Name))
	}
	content := b.content()
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&content)
	if err != nil {
		return Object{}, err
	}
	made, err := c.contents().Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{})
	if err != nil {
		return Object{}, kube.Failed("create a VolumeSnapshotContent", err)
	}
	content, err = kube.ReadContent(made)
	return readContent(content, false), err
}

func (b PVTemplate) content() (c kube.SnapshotContent) {
	c.APIVersion, c.Kind, c.GenerateName = kube.SnapshotAPI.String(), KindSnapshot, "cleanslate-restored-"
	c.Annotations = map[string]string{savedPolicyAnnotation: Retain}
	c.Spec = kube.ContentSpec{
		Driver: kube.NFSDriver, DeletionPolicy: Retain, SourceVolumeMode: string(b.Record.Spec.Mode), Source: kube.ContentSource{Handle: b.Record.ID.String()},
		VolumeSnapshotRef: corev1.ObjectReference{Namespace: b.Record.Claim.Namespace, Name: b.Record.Claim.Name},
	}
	if b.Node != "" {
		c.Spec.Driver, c.Labels = kube.LocalDriver, map[string]string{managedByLabel: b.Node}
	}
	if o := b.Earlier; o != nil {
		c.Labels, c.Spec.Class = o.content.Labels, o.content.Spec.Class
		c.Annotations[savedPolicyAnnotation] = cmp.Or(o.annotations()[savedPolicyAnnotation], o.Policy)
	}
	return c
}

// BindContent removes the contents that the snapshot had, gives o its VolumeSnapshot, and sets o's policy back.
func (c *Client) BindContent(ctx context.Context, o Object) error {
	all, err := c.snapshots(ctx)
	if err != nil {
		return err
	}
	for _, earlier := range all {
		if earlier.Handle == o.Handle && earlier.Phase == Released {
			if err := c.removeSnapshot(ctx, earlier); err != nil {
				return err
			}
		}
	}
	snapshots := c.dynamic.Resource(kube.SnapshotResource).Namespace(o.Claim.Namespace)
	wanted := &unstructured.Unstructured{}
	wanted.SetGroupVersionKind(kube.SnapshotAPI.WithKind("VolumeSnapshot"))
	wanted.SetName(o.Claim.Name)
	_ = unstructured.SetNestedField(wanted.Object, o.Name, "spec", "source", "volumeSnapshotContentName") // it has no spec to clash with
	if _, err := snapshots.Create(ctx, wanted, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return kube.Failed("create VolumeSnapshot "+o.Claim.Name, err)
	}
	err = poll(ctx, "VolumeSnapshot "+o.Claim.Name+" to be ready", func() (bool, error) {
		s, err := snapshots.Get(ctx, o.Claim.Name, metav1.GetOptions{})
		if err != nil {
			return false, kube.Failed("read VolumeSnapshot "+o.Claim.Name, err)
		}
		if content, _, _ := unstructured.NestedString(s.Object, "spec", "source", "volumeSnapshotContentName"); content != o.Name {
			return false, problem.Refused.Errorf("another VolumeSnapshot has taken the name %s: delete it, or restore beside it with --claim NAME", o.Claim.Name)
		}
		ready, _, _ := unstructured.NestedBool(s.Object, "status", "readyToUse")
		return ready, nil
	})
	if err != nil {
		return err
	}
	return c.changeSnapshot(ctx, o, `"annotations":{"`+savedPolicyAnnotation+`":null}`, o.annotations()[savedPolicyAnnotation])
}
