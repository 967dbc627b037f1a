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
	// Ahead of the live read, so that a hold which lands in between is in one of the two.
	for _, o := range c.seenFor(r) {
		orders.Holds = append(orders.Holds, c.unspreadOnto(o)...)
	}
	objects, err := c.liveFor(ctx, r)
	if err != nil {
		return orders, err
	}
	if len(objects) == 0 { // an orphan is still its namespace's
		orphan := &object{claim: r.Claim}
		if r.Kind == record.KindSnapshot {
			orphan.source = r.Source.String()
		}
		objects = append(objects, orphan)
	}
	for _, o := range objects {
		inherited, err := c.inheritedHolds(ctx, o)
		if err != nil {
			return orders, err
		}
		orders.Holds = append(append(orders.Holds, kube.StandingHolds(o.Annotations)...), inherited...)
	}
	first := objects[0]
	orders.Claim = first.claim
	orders.EraseNow = !first.deleted.IsZero() && first.claim.UID != "" && first.Annotations[kube.EraseNowAnnotation] == first.claim.UID
	return orders, nil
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
