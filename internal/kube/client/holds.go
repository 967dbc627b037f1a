package client

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// DeclaredHolds are those that the object's annotations place, whether or not its pool has them yet.
func (o Object) DeclaredHolds() []record.Hold { return kube.StandingHolds(o.annotations()) }

// ShownHolds names those that its pool last had, and that no annotation lifts.
func (o Object) ShownHolds() []string {
	lifts := kube.LiftsIn(o.annotations())
	return slices.DeleteFunc(kube.HoldsShown(o.annotations()), func(name string) bool { return slices.Contains(lifts, name) })
}

// NamespaceHolds are those that a Namespace declares. One that is gone declares none.
func (c *Client) NamespaceHolds(ctx context.Context, name string) ([]record.Hold, error) {
	namespace, err := c.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, kube.Failed("read namespace "+name, ignoreGone(err))
	}
	return kube.HoldsIn(namespace.Annotations), nil
}

// Lift annotates an object, so that its hold of that name no longer counts.
func (c *Client) Lift(ctx context.Context, o Object, name string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"yes"}}}`, o.UID, kube.LiftPrefix+name)
	if o.Kind == KindSnapshot {
		return c.patchSnapshot(ctx, o, patch)
	}
	_, err := c.core.PersistentVolumes().Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return kube.Failed("update PV "+o.Name, err)
}
