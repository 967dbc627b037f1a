package incluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Orders reads, from the API and never from a cache, what the annotations of a
// volume's objects and of its tenant's Namespace ask for.
func (c *Cluster) Orders(ctx context.Context, r record.Record) (orders record.Orders, err error) {
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	var inherited []record.Hold
	// Ahead of the live read, so that a hold which lands in between is in one of the two.
	for _, o := range c.seenFor(r) {
		inherited = append(inherited, c.unspreadOnto(o)...)
	}
	objects, err := c.liveFor(ctx, r)
	if err != nil {
		return orders, err
	}
	if len(objects) == 0 { // an orphan is still its namespace's
		objects = append(objects, &object{claim: r.Claim})
	}
	for _, o := range objects {
		holds, err := c.inheritedHolds(ctx, o.knowing(r))
		if err != nil {
			return orders, err
		}
		orders.Holds, inherited = append(orders.Holds, kube.StandingHolds(o.Annotations)...), append(inherited, holds...)
	}
	orders.Holds = append(orders.Holds, fitting(inherited, append(without(r.Holds(), orders.Holds), orders.Holds...))...)
	first := objects[0]
	orders.Claim = first.claim
	orders.EraseNow = !first.deleted.IsZero() && first.claim.UID != "" && first.Annotations[kube.EraseNowAnnotation] == first.claim.UID
	return orders, nil
}

// knowing adds a snapshot's source, which a pre-provisioned or restored content does not name.
func (o object) knowing(r record.Record) *object {
	if r.Kind == record.KindSnapshot {
		o.source = r.Source.String()
	}
	return &o
}

// liveFor reads the objects that stand for a record.
func (c *Cluster) liveFor(ctx context.Context, r record.Record) (objects []*object, err error) {
	switch r.Kind {
	case record.KindRecycled:
		o, err := c.live(ctx, objectKey{name: r.Name})
		if o.isTenancy(r) {
			objects = append(objects, o)
		}
		return objects, err
	case record.KindSnapshot:
		contents, err := c.contentsOf(ctx, r)
		for _, content := range contents {
			objects = append(objects, contentObject(content))
		}
		return objects, err
	}
	pvs, err := c.livePVsOf(ctx, r)
	for _, pv := range pvs {
		objects = append(objects, pvObject(pv))
	}
	return objects, err
}

// inheritedHolds are the live holds of an object's Namespace, and of the PV that a snapshot was taken of.
func (c *Cluster) inheritedHolds(ctx context.Context, o *object) ([]record.Hold, error) {
	namespace, err := c.liveNamespace(ctx, o.claim.Namespace)
	if err != nil {
		return nil, err
	}
	holds := kube.HoldsIn(namespace.Annotations)
	source, notOurs := record.ParseID(o.source)
	if notOurs != nil {
		return holds, nil
	}
	pvs, err := c.livePVsOf(ctx, record.Record{ID: source})
	for _, pv := range pvs {
		holds = append(holds, kube.StandingHolds(pv.Annotations)...)
	}
	return holds, err
}

// liveNamespace returns an empty Namespace if there is none of that name.
func (c *Cluster) liveNamespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return &corev1.Namespace{}, nil
	}
	namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Namespace{}, nil
	} else if err != nil {
		return nil, kube.Unavailable("read the holds of namespace "+name, err)
	}
	return namespace, nil
}
