package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cleanslate-csi/cleanslate/internal/cluster"
	"github.com/cleanslate-csi/cleanslate/internal/names"
)

// The snapshot API is optional in a cluster, and these few fields are all that
// we need of it.
const snapshotAPI = "/apis/snapshot.storage.k8s.io/v1"

type snapshotContent struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Driver            string                 `json:"driver"`
		DeletionPolicy    string                 `json:"deletionPolicy"`
		VolumeSnapshotRef corev1.ObjectReference `json:"volumeSnapshotRef"`
		Source            snapshotHandle         `json:"source"`
	} `json:"spec"`
	Status snapshotHandle `json:"status"`
}

type snapshotHandle struct {
	Handle string `json:"snapshotHandle"`
}

// getJSON leaves into as it is if there is no such thing.
func getJSON[T any](ctx context.Context, c *Client, into *T, path ...string) error {
	text, err := c.core.RESTClient().Get().AbsPath(path...).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return failed("read "+path[len(path)-1], ignoreGone(err))
	}
	return json.Unmarshal(text, into)
}

func (c *Client) snapshots(ctx context.Context) (objects []Object, err error) {
	var contents struct{ Items []snapshotContent }
	if err := getJSON(ctx, c, &contents, snapshotAPI, "volumesnapshotcontents"); err != nil || len(contents.Items) == 0 {
		return nil, err
	}
	var snapshots metav1.PartialObjectMetadataList
	if err := getJSON(ctx, c, &snapshots, snapshotAPI, "volumesnapshots"); err != nil {
		return nil, err
	}
	live := map[types.UID]bool{}
	for _, s := range snapshots.Items {
		live[s.UID] = s.DeletionTimestamp == nil
	}
	for _, content := range contents.Items {
		handle, ref := cmp.Or(content.Status.Handle, content.Spec.Source.Handle), content.Spec.VolumeSnapshotRef
		if !names.IsDriver(content.Spec.Driver) || handle == "" {
			continue
		}
		o := Object{
			Kind: KindSnapshot, Name: content.Name, UID: string(content.UID), Phase: Released, Policy: content.Spec.DeletionPolicy,
			Handle: handle, Claim: cluster.ClaimAt(&ref),
		}
		if live[ref.UID] {
			o.Phase = Bound
		} else if ref.UID == "" {
			o.Phase = Available
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func (c *Client) patchSnapshot(ctx context.Context, o Object, patch []byte) error {
	err := c.core.RESTClient().Patch(types.MergePatchType).AbsPath(snapshotAPI, "volumesnapshotcontents", o.Name).Body(patch).Do(ctx).Error()
	return failed("update VolumeSnapshotContent "+o.Name, ignoreGone(err))
}

// changeSnapshot takes the fields that follow the UID in the metadata, and the policy.
func (c *Client) changeSnapshot(ctx context.Context, o Object, metadata, policy string) error {
	return c.patchSnapshot(ctx, o, fmt.Appendf(nil, `{"metadata":{"uid":%q,%s},"spec":{"deletionPolicy":%q}}`, o.UID, metadata, policy))
}

func (c *Client) deleteByUID(ctx context.Context, uid string, path ...string) error {
	err := c.core.RESTClient().Delete().AbsPath(path...).SetHeader("Content-Type", "application/json").
		Body(fmt.Appendf(nil, `{"preconditions":{"uid":%q}}`, uid)).Do(ctx).Error()
	return failed("delete "+path[len(path)-1], ignoreGone(err))
}

func (c *Client) releaseSnapshot(ctx context.Context, o Object) error {
	// The sidecar deletes only a content that has this annotation.
	err := c.changeSnapshot(ctx, o, `"annotations":{"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted":"yes"}`, Delete)
	if err == nil && o.Phase == Bound {
		return c.deleteByUID(ctx, o.Claim.UID, snapshotAPI, "namespaces", o.Claim.Namespace, "volumesnapshots", o.Claim.Name)
	}
	if err == nil {
		err = c.deleteByUID(ctx, o.UID, snapshotAPI, "volumesnapshotcontents", o.Name)
	}
	return err
}

func (c *Client) removeSnapshot(ctx context.Context, o Object) error {
	err := c.changeSnapshot(ctx, o, `"annotations":{}`, Retain)
	if err == nil {
		err = c.deleteByUID(ctx, o.UID, snapshotAPI, "volumesnapshotcontents", o.Name)
	}
	if err == nil { // last, or the controller would put its own back
		err = c.changeSnapshot(ctx, o, `"finalizers":null`, Retain)
	}
	return err
}
