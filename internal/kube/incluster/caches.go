package incluster

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

const (
	byVolume    = "volume"
	byNamespace = "namespace"
	bySource    = "source"
)

// objectIndexes find PVs and contents by their volume, their tenant and what they were taken of.
func objectIndexes() cache.Indexers {
	by := func(value func(*object) string) cache.IndexFunc {
		return func(item any) ([]string, error) {
			if o := asObject(item); o != nil && value(o) != "" {
				return []string{value(o)}, nil
			}
			return nil, nil
		}
	}
	return cache.Indexers{
		byVolume:    by(func(o *object) string { return o.id }),
		byNamespace: by(func(o *object) string { return o.claim.Namespace }),
		bySource:    by(func(o *object) string { return o.source }),
	}
}

// makeCaches makes those of contents and Namespaces, which startCaches starts with that of PVs.
func (c *Cluster) makeCaches(ctx context.Context) {
	contents := func() dynamic.ResourceInterface { return c.dynamic.Resource(kube.ContentResource) }
	c.contents = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			return contents().List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return contents().Watch(ctx, o)
		},
	}, &unstructured.Unstructured{}, 0, objectIndexes())
	c.namespaces = coreinformers.NewNamespaceInformer(c.Client, 0, nil)
	// These two fail only once the informer runs.
	_ = c.contents.SetTransform(slimContent)
	_ = c.namespaces.SetTransform(slimNamespace)
	c.startCaches = sync.OnceFunc(func() {
		c.PVs.Start()
		go c.namespaces.RunWithContext(ctx)
		go func() {
			// The snapshot API may be installed later, or never.
			if c.dynamic != nil && wait.PollUntilContextCancel(ctx, 15*time.Second, true, func(ctx context.Context) (bool, error) {
				_, err := contents().List(ctx, metav1.ListOptions{Limit: 1})
				return err == nil, nil
			}) == nil {
				c.contents.RunWithContext(ctx)
			}
		}()
	})
}

func slimContent(item any) (any, error) {
	u, ok := item.(*unstructured.Unstructured)
	if !ok {
		return item, nil
	}
	content, err := kube.ReadContent(u)
	content.ObjectMeta = slimMeta(content.ObjectMeta)
	return &content, err
}

func slimNamespace(item any) (any, error) {
	if namespace, ok := item.(*corev1.Namespace); ok {
		return &corev1.Namespace{ObjectMeta: slimMeta(namespace.ObjectMeta)}, nil
	}
	return item, nil
}

// onObjects calls changed for each PV and content, and for each change of one.
// Before a new one, and after one that has gone, it passes nil.
func (c *Cluster) onObjects(changed func(before, now *object)) {
	for _, informer := range []cache.SharedIndexInformer{c.PVs.Informer, c.contents} {
		_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{ // fails only if the process is stopping
			AddFunc:    func(now any) { changed(nil, asObject(now)) },
			UpdateFunc: func(before, now any) { changed(asObject(before), asObject(now)) },
			DeleteFunc: func(last any) {
				if missed, ok := last.(cache.DeletedFinalStateUnknown); ok {
					last = missed.Obj
				}
				changed(asObject(last), nil)
			},
		})
	}
}

// seen returns an object as it was last seen, or nil.
func (c *Cluster) seen(key objectKey) *object {
	informer := c.PVs.Informer
	if key.snapshot {
		informer = c.contents
	}
	item, _, _ := informer.GetStore().GetByKey(key.name) // this store never fails
	return asObject(item)
}

// seenBy returns the objects that were last seen with a value in an index.
func (c *Cluster) seenBy(index, value string) (objects []*object) {
	for _, informer := range []cache.SharedIndexInformer{c.PVs.Informer, c.contents} {
		items, _ := informer.GetIndexer().ByIndex(index, value) // fails only for an unknown index
		for _, item := range items {
			objects = append(objects, asObject(item))
		}
	}
	return objects
}

// seenFor returns the objects that were last seen to stand for a record.
func (c *Cluster) seenFor(r record.Record) []*object {
	if r.Kind != record.KindRecycled {
		return c.seenBy(byVolume, r.ID.String())
	}
	if o := c.seen(objectKey{name: r.Name}); o.isTenancy(r) {
		return []*object{o}
	}
	return nil
}

// isTenancy reports whether a PV, which may be nil, still has the claim of a recycled record.
func (o *object) isTenancy(r record.Record) bool {
	return o != nil && string(o.UID) == r.Foreign.PVUID && o.claim == r.Claim
}

// seenNamespace returns a Namespace as it was last seen, or an empty one.
func (c *Cluster) seenNamespace(name string) *corev1.Namespace {
	if item, found, _ := c.namespaces.GetStore().GetByKey(name); found {
		return item.(*corev1.Namespace)
	}
	return &corev1.Namespace{}
}
