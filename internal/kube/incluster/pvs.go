package incluster

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// LivePV asks the API, not a cache. It returns nil if there is no such PV.
func (c *Cluster) LivePV(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	pv, err := c.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, kube.Unavailable("read PV "+name, err)
	}
	return pv, nil
}

// PVIndex follows the cluster's PVs from its first use on, so that no delete
// lists them, and a process that deletes nothing holds none.
type PVIndex struct {
	Informer cache.SharedIndexInformer
	Start    func() // runs the informer, once
}

func newPVIndex(ctx context.Context, client kubernetes.Interface) *PVIndex {
	informer := coreinformers.NewPersistentVolumeInformer(client, 0, objectIndexes())
	_ = informer.SetTransform(slim) // fails only once it runs
	return &PVIndex{informer, sync.OnceFunc(func() { go informer.RunWithContext(ctx) })}
}

// slim keeps what finds a PV and shows its state. A scrub is decided on a live one.
func slim(object any) (any, error) {
	pv, ok := object.(*corev1.PersistentVolume)
	if !ok {
		return object, nil
	}
	kept := &corev1.PersistentVolume{ObjectMeta: slimMeta(pv.ObjectMeta), Status: pv.Status}
	kept.Spec.ClaimRef, kept.Spec.PersistentVolumeReclaimPolicy = pv.Spec.ClaimRef, pv.Spec.PersistentVolumeReclaimPolicy
	if kube.HasRecyclerFinalizer(pv) {
		kept.Finalizers = []string{kube.RecyclerFinalizer}
	}
	if id := kube.VolumeID(pv); id != "" {
		kept.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: pv.Spec.CSI.Driver, VolumeHandle: id}
		kept.Spec.NodeAffinity = pv.Spec.NodeAffinity
	} else if _, onNFS := kube.ExportOf(pv); onNFS {
		kept.Spec.PersistentVolumeSource = pv.Spec.PersistentVolumeSource
	}
	return kept, nil
}

// Fill waits until the index has seen every PV.
func (x *PVIndex) Fill(ctx context.Context) error {
	x.Start()
	if !cache.WaitForCacheSync(ctx.Done(), x.Informer.HasSynced) {
		return problem.Unavailable.Errorf("cannot list the cluster's PVs: check the API server and the driver's RBAC")
	}
	return nil
}

// naming returns the PVs that were last seen to name a volume, in order of name.
func (x *PVIndex) naming(id string) []*corev1.PersistentVolume {
	objects, _ := x.Informer.GetIndexer().ByIndex(byVolume, id) // fails only for an unknown index
	pvs := asPVs(objects)
	slices.SortFunc(pvs, func(a, b *corev1.PersistentVolume) int { return strings.Compare(a.Name, b.Name) })
	return pvs
}

// named returns a PV as it was last seen, or nil.
func (x *PVIndex) named(name string) *corev1.PersistentVolume {
	object, _, _ := x.Informer.GetStore().GetByKey(name) // this store never fails
	pv, _ := object.(*corev1.PersistentVolume)
	return pv
}

// All returns every PV as it was last seen.
func (x *PVIndex) All() []*corev1.PersistentVolume { return asPVs(x.Informer.GetStore().List()) }

func asPVs(objects []any) []*corev1.PersistentVolume {
	pvs := make([]*corev1.PersistentVolume, len(objects))
	for i, object := range objects {
		pvs[i] = object.(*corev1.PersistentVolume)
	}
	return pvs
}
