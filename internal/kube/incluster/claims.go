package incluster

import (
	"context"
	"errors"
	"regexp"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// pvInTarget finds the PV's name in the kubelet's path for a filesystem or a raw device.
var pvInTarget = regexp.MustCompile(`/(?:kubernetes\.io~csi|volumeDevices/publish)/([^/]+)/[^/]+$`)

// ClaimAtTarget returns the claim for which the kubelet asks for a target. Asking
// here covers a claim that comes and goes while no controller is watching.
func (c *Cluster) ClaimAtTarget(ctx context.Context, id record.ID, target string) (record.Claim, error) {
	m := pvInTarget.FindStringSubmatch(target)
	if m == nil {
		return record.Claim{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.APITimeout)
	defer cancel()
	pv, err := c.LivePV(ctx, m[1])
	if pv == nil || kube.VolumeID(pv) != id.String() {
		return record.Claim{}, err
	}
	return kube.ClaimOf(pv), nil
}

// binding is a claim that was seen bound to a PV.
type binding struct {
	claim record.Claim
	pv    string
}

func (b binding) String() string { return "PV " + b.pv }

// ClaimWatcher follows the claims of a driver's volumes. It has each noted in
// its volume's pool, and keeps its labels and annotations on its PV.
type ClaimWatcher struct {
	cluster      *Cluster
	driver, node string // node is "" for the NFS driver
	note         func(context.Context, record.ID, record.Claim) error

	queue workqueue.TypedRateLimitingInterface[binding]
	// metadata has the latest text of each queued binding, whose claim may be gone by its turn.
	metadata sync.Map
}

// ClaimWatcher is for the process that deletes a driver's volumes.
func (c *Cluster) ClaimWatcher(driver, node string, note func(context.Context, record.ID, record.Claim) error) *ClaimWatcher {
	if driver != kube.LocalDriver {
		node = ""
	}
	return &ClaimWatcher{cluster: c, driver: driver, node: node, note: note, queue: newQueue[binding]()}
}

// Run works until ctx ends.
func (w *ClaimWatcher) Run(ctx context.Context) {
	informer := coreinformers.NewPersistentVolumeClaimInformer(w.cluster.Client, metav1.NamespaceAll, 0, nil)
	// These two fail only once the informer runs.
	_ = informer.SetTransform(slimClaim)
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(now any) { w.notice(nil, now) }, UpdateFunc: w.notice})
	go informer.RunWithContext(ctx)
	workOn(ctx, w.queue, "Claim is not noted yet", w.reconcile)
}

// slimClaim keeps the PV's name only if the claim is bound: a tenant can write any name there.
func slimClaim(object any) (any, error) {
	claim, ok := object.(*corev1.PersistentVolumeClaim)
	if !ok || claim.Status.Phase == "" { // the latter is slim already
		return object, nil
	}
	kept := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion}}
	if claim.Status.Phase == corev1.ClaimBound {
		kept.Spec.VolumeName, kept.Annotations = claim.Spec.VolumeName, map[string]string{kube.ClaimAnnotation: kube.MetadataToSave(claim)}
	}
	return kept, nil
}

func bindingOf(object any) (b binding, metadata string) {
	if claim, ok := object.(*corev1.PersistentVolumeClaim); ok {
		b = binding{record.Claim{Namespace: claim.Namespace, Name: claim.Name, UID: string(claim.UID)}, claim.Spec.VolumeName}
		metadata = claim.Annotations[kube.ClaimAnnotation]
	}
	return b, metadata
}

func (w *ClaimWatcher) notice(before, now any) {
	b, metadata := bindingOf(now)
	if earlier, itsMetadata := bindingOf(before); b.pv != "" && (b != earlier || metadata != itsMetadata) {
		w.metadata.Store(b, metadata)
		w.queue.Add(b)
	}
}

func (w *ClaimWatcher) serves(pv *corev1.PersistentVolume) bool {
	return pv != nil && kube.VolumeID(pv) != "" && pv.Spec.CSI.Driver == w.driver && (w.node == "" || kube.TopologyOf(pv) == record.TopologyValue(w.node))
}

func (w *ClaimWatcher) reconcile(ctx context.Context, b binding) (err error) {
	metadata, queued := w.metadata.Load(b)
	if !queued {
		return nil
	}
	defer func() {
		if err == nil {
			w.metadata.CompareAndDelete(b, metadata)
		}
	}()
	if err := w.cluster.PVs.Fill(ctx); err != nil {
		return err
	}
	if seen := w.cluster.PVs.named(b.pv); seen != nil && !w.serves(seen) {
		return nil
	}
	pv, err := w.cluster.LivePV(ctx, b.pv)
	if !w.serves(pv) {
		return err
	}
	err = w.save(ctx, pv, b.claim, metadata.(string))
	if id, invalid := record.ParseID(kube.VolumeID(pv)); invalid == nil {
		err = errors.Join(err, w.note(ctx, id, b.claim))
	}
	return err
}

func (w *ClaimWatcher) save(ctx context.Context, pv *corev1.PersistentVolume, claim record.Claim, metadata string) error {
	if kube.ClaimOf(pv) != claim {
		return nil
	}
	e := pvObject(pv).edit()
	e.annotate(kube.ClaimAnnotation, metadata)
	return w.cluster.apply(ctx, e)
}
