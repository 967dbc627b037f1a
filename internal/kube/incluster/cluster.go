// Package incluster is the driver's side of the Kubernetes API: what it keeps
// there (keys, pins and copies of certificates), what it asks before a
// scrub, the holds and states on PVs, and the events that it posts.
// It knows nothing of CSI, and touches data only through the lifecycle.
package incluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Cluster is the API as one of the driver's pods sees it.
type Cluster struct {
	Client    kubernetes.Interface
	dynamic   dynamic.Interface // for the snapshot API
	Namespace string            // the driver's
	PVs       *PVIndex
	copies    kube.Copies

	contents, namespaces cache.SharedIndexInformer
	startCaches          func()
	unspread             sync.Map // has a spread for each hold that is on its way onto an object
}

// Connect uses the pod's service account, and sends no request yet. What it
// watches later, it watches until ctx ends.
func Connect(ctx context.Context, namespace string) (*Cluster, error) {
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, problem.Invalid.Errorf("--namespace is for a driver in a pod, and this is none: leave it out")
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 50, 100 // a namespace's volumes are deleted all at once
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c := New(ctx, client, namespace)
	if c.copies, err = kube.NewCopies(config); err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

// New is Connect for a client that exists already. It has no snapshot API and no ErasureCertificates.
func New(ctx context.Context, client kubernetes.Interface, namespace string) *Cluster {
	c := &Cluster{Client: client, Namespace: namespace, PVs: newPVIndex(ctx, client)}
	c.makeCaches(ctx)
	return c
}

// keepTrying repeats an attempt, with a growing pause, until it works or ctx ends.
func keepTrying(ctx context.Context, attempt func(context.Context) error) {
	pause := wait.Backoff{Duration: time.Second, Factor: 2, Steps: 5, Cap: 30 * time.Second}.DelayFunc()
	_ = pause.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		bounded, cancel := context.WithTimeout(ctx, kube.APITimeout)
		defer cancel()
		err := attempt(bounded)
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Will try again")
		}
		return err == nil, nil
	})
}

// workers is enough that a pool that hangs leaves some for the others.
const workers = 4

func newQueue[T comparable]() workqueue.TypedRateLimitingInterface[T] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[T](time.Second/4, 5*time.Minute))
}

// workOn reconciles a queue's items until ctx ends. It logs a failure as notYet, and retries.
func workOn[T comparable](ctx context.Context, queue workqueue.TypedRateLimitingInterface[T], notYet string, reconcile func(context.Context, T) error) {
	context.AfterFunc(ctx, queue.ShutDown)
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for item, over := queue.Get(); !over; item, over = queue.Get() {
				bounded, cancel := context.WithTimeout(ctx, kube.APITimeout)
				if err := reconcile(bounded, item); err != nil && ctx.Err() == nil {
					klog.InfoS(notYet, "of", item, "reason", err.Error())
					queue.AddRateLimited(item)
				} else {
					queue.Forget(item)
				}
				cancel()
				queue.Done(item)
			}
		})
	}
	all.Wait()
}
