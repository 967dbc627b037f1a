package client

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
)

func (c *Client) snapshots(ctx context.Context) (objects []Object, err error) {
	contents, err := kube.SnapshotContents(ctx, c.dynamic)
	if len(contents) == 0 {
		return nil, kube.Failed("list VolumeSnapshotContents", err)
	}
	snapshots, err := c.dynamic.Resource(kube.SnapshotResource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.Failed("list VolumeSnapshots", err)
	}
	live := map[types.UID]bool{}
	for _, s := range snapshots.Items {
		live[s.GetUID()] = s.GetDeletionTimestamp() == nil
	}
	for _, content := range contents {
		objects = append(objects, readContent(content, live[content.Spec.VolumeSnapshotRef.UID]))
	}
	return objects, nil
}

// rereadSnapshot is for a content whose VolumeSnapshot has been deleted.
func (c *Client) rereadSnapshot(ctx context.Context, o Object) (Object, error) {
	item, err := c.contents().Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil {
		return Object{}, err
	}
	content, err := kube.ReadContent(item)
	return readContent(content, false), err
}

// readContent is told whether the content's VolumeSnapshot is live.
func readContent(content kube.SnapshotContent, live bool) Object {
	o := Object{
		Kind: KindSnapshot, Name: content.Name, UID: string(content.UID), Phase: Released, Policy: content.Spec.DeletionPolicy,
		Handle: content.Handle(), Claim: kube.ClaimAt(&content.Spec.VolumeSnapshotRef), content: &content,
	}
	if live {
		o.Phase = Bound
	} else if !o.Claimed() {
		o.Phase = Available
	}
	return o
}

func (c *Client) contents() dynamic.ResourceInterface {
	return c.dynamic.Resource(kube.ContentResource)
}

func (c *Client) patchSnapshot(ctx context.Context, o Object, patch []byte) error {
	_, err := c.contents().Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return kube.Failed("update VolumeSnapshotContent "+o.Name, ignoreGone(err))
}

// changeSnapshot takes the fields that follow the UID in the metadata, and the policy.
func (c *Client) changeSnapshot(ctx context.Context, o Object, metadata, policy string) error {
	return c.patchSnapshot(ctx, o, fmt.Appendf(nil, `{"metadata":{"uid":%q,%s},"spec":{"deletionPolicy":%q}}`, o.UID, metadata, policy))
}

func deleteByUID(ctx context.Context, from dynamic.ResourceInterface, name, uid string) error {
	return kube.Failed("delete "+name, ignoreGone(from.Delete(ctx, name, *metav1.NewPreconditionDeleteOptions(uid))))
}

func (c *Client) requestSnapshotDelete(ctx context.Context, o Object) error {
	// The sidecar deletes only a content that has this annotation.
	err := c.changeSnapshot(ctx, o, `"annotations":{"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted":"yes"}`, Delete)
	if err == nil && o.Phase == Bound {
		return deleteByUID(ctx, c.dynamic.Resource(kube.SnapshotResource).Namespace(o.Claim.Namespace), o.Claim.Name, o.Claim.UID)
	}
	if err == nil {
		err = deleteByUID(ctx, c.contents(), o.Name, o.UID)
	}
	return err
}

func (c *Client) removeSnapshot(ctx context.Context, o Object) error {
	err := c.changeSnapshot(ctx, o, `"annotations":{}`, Retain)
	if err == nil {
		err = deleteByUID(ctx, c.contents(), o.Name, o.UID)
	}
	if err == nil { // last, or the controller would put its own back
		err = c.changeSnapshot(ctx, o, `"finalizers":null`, Retain)
	}
	return err
}
