//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// mover is a bare API server with Kubernetes' binder and two nodes. It can act after any
// step of a command: each write to the API, and each request that changes a pool.
type mover struct {
	*bare
	other  *rig.Driver
	client kubernetes.Interface
	claims int
	// afterStep, if set, is called with the number of the step, from 1.
	afterStep atomic.Pointer[func(int)]
	steps     atomic.Int64
}

func newMover(t *testing.T) *mover {
	testenv.NeedTools(t, "kube-controller-manager", "mkfs.ext4")
	testenv.NeedLoop(t)
	m := &mover{bare: newBare(t)}
	m.install(checkout)
	m.daemon("kube-controller-manager", "--kubeconfig="+m.path("admin"), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--pvclaimbinder-sync-period=500ms", "--flex-volume-plugin-dir="+m.path("flex"),
		"--controllers=persistentvolume-binder-controller,persistentvolumeclaim-protection-controller,persistentvolume-protection-controller")
	m.other = rig.New(t, rig.Options{Node: "node-b", Args: m.Args[:2], Launch: m.Launch})
	for _, d := range []*rig.Driver{m.Driver, m.other} {
		d.Start()
		m.announce(d)
	}
	m.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: image}, provisioner: local.csi.cleanslate.io, parameters: {csi.storage.k8s.io/fstype: ext4}}`)
	m.kubectl("create", "namespace", "shop")

	config, err := clientcmd.BuildConfigFromFlags("", m.path("admin"))
	rig.Check(t, err)
	config.QPS = -1
	m.client = kubernetes.NewForConfigOrDie(config)
	address, err := url.Parse(config.Host)
	rig.Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(address)
	proxy.Transport, err = rest.TransportFor(config)
	rig.Check(t, err)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(r *http.Response) error {
		if r.Request.Method != http.MethodGet && !strings.Contains(r.Request.URL.Path, "review") && !r.Request.URL.Query().Has("dryRun") {
			m.stepped()
		}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	m.write("counted", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, server.URL))
	return m
}

func (m *mover) stepped() {
	if n, after := m.steps.Add(1), m.afterStep.Load(); after != nil {
		(*after)(int(n))
	}
}

// counted makes a step of what changes a pool, and of the middle of a copy's stream.
type counted struct {
	admin.Transport
	m *mover
}

func (c counted) Call(ctx context.Context, p client.Pod, r api.Request) (api.Reply, error) {
	if r.Op != api.Survey && r.Op != api.Draft {
		defer c.m.stepped()
	}
	return c.Transport.Call(ctx, p, r)
}

func (c counted) Stream(ctx context.Context, p client.Pod, in io.Reader, out io.Writer) error {
	if p.Node != c.m.other.Node {
		return c.Transport.Stream(ctx, p, in, out)
	}
	defer c.m.stepped()
	start := &io.LimitedReader{R: in, N: rig.MiB}
	return c.Transport.Stream(ctx, p, io.MultiReader(start, onRead(func() {
		if start.N == 0 {
			c.m.stepped()
		}
	}), in), out)
}

type onRead func()

func (f onRead) Read([]byte) (int, error) { f(); return 0, io.EOF }

func (m *mover) admin() *admin.Admin {
	adm := m.connect("counted", m.Driver, m.other)
	adm.Transport = counted{adm.Transport, m}
	return adm
}

// moving is a claim with data in a directory on the first node.
type moving struct {
	*mover
	claim record.Claim
	from  rig.Volume
	data  []byte
}

func (m *mover) newClaim() moving {
	m.t.Helper()
	m.claims++
	c := moving{mover: m, claim: record.Claim{Namespace: "shop", Name: fmt.Sprint("db-", m.claims)}, data: rig.Random(3 * rig.MiB)}
	c.from = m.MustCreate(m.t, rig.Directory.With("csi.storage.k8s.io/pvc/namespace", "shop").With("csi.storage.k8s.io/pvc/name", c.claim.Name), 16*rig.MiB)
	rig.Check(m.t, os.WriteFile(filepath.Join(m.Pool().DataPath(m.t, c.from.ID), "data"), c.data, 0o644))
	m.apply(fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s, annotations: {pv.kubernetes.io/provisioned-by: local.csi.cleanslate.io}}, spec: {
  storageClassName: plain, capacity: {storage: 16Mi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Delete, csi: {driver: local.csi.cleanslate.io, volumeHandle: %[2]s},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.cleanslate.io/node, operator: In, values: [node-a]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[3]s, namespace: shop, labels: {app: db}, annotations: {note: kept}}, spec: {
  storageClassName: plain, volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 16Mi}}}}`, c.from.Name, c.from.ID, c.claim.Name))
	rig.Eventually(m.t, "the claim is bound", func() bool { return c.object().Status.Phase == corev1.ClaimBound })
	return c
}

func (c moving) object() *corev1.PersistentVolumeClaim {
	claim, _ := c.client.CoreV1().PersistentVolumeClaims("shop").Get(c.t.Context(), c.claim.Name, metav1.GetOptions{})
	return claim // an empty one if there is none
}

func (c moving) pv(name string) *corev1.PersistentVolume {
	c.t.Helper()
	pv, err := c.client.CoreV1().PersistentVolumes().Get(c.t.Context(), name, metav1.GetOptions{})
	rig.Check(c.t, err)
	return pv
}

func (c moving) move(ctx context.Context) error {
	plan, err := c.admin().PlanMove(ctx, c.claim, admin.Destination{Class: "image", Node: c.other.Node})
	if err == nil && !plan.Done {
		_, err = plan.Run(ctx)
	}
	return err
}

// moveUntil has interrupt act after one step, and reports whether the move has that many.
func (c moving) moveUntil(step int, interrupt func(stop func())) (reached bool, err error) {
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	// A stream can take its last step after the move has returned. That one does not count.
	var once sync.Once
	after := func(n int) {
		if n == step {
			once.Do(func() { reached = true; interrupt(stop) })
		}
	}
	c.steps.Store(0)
	c.afterStep.Store(&after)
	defer c.afterStep.Store(nil)
	err = c.move(ctx)
	once.Do(func() {})
	return reached, err
}

// wantSettled wants the claim as it was, with its data, on the second node or its first
// volume. Then it deletes what the cluster would, and wants nothing to be left.
func (c moving) wantSettled(moved bool) {
	c.t.Helper()
	claim := c.object()
	pv, source := c.pv(claim.Spec.VolumeName), c.pv(c.from.Name)
	if claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil || claim.Labels["app"] != "db" || claim.Annotations["note"] != "kept" || (pv.Name != source.Name) != moved {
		c.t.Fatalf("moved: %t, and the claim is %v", moved, claim)
	}
	for _, pv := range []*corev1.PersistentVolume{pv, source} {
		if text := fmt.Sprint(pv.Annotations); pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || strings.Contains(text, "cleanslate.io/move") || strings.Contains(text, "policy-before") {
			c.t.Fatalf("a PV is left as %v", pv)
		}
	}
	d, v := c.Driver, c.from
	if moved {
		d, v = c.other, rig.Volume{ID: pv.Spec.CSI.VolumeHandle, Name: pv.Name, Kind: rig.Ext4}
		if done := c.deleteReleased(c.Driver, c.from); done.Successor.ID != v.ID || *claim.Spec.StorageClassName != "image" {
			c.t.Fatalf("the source's certificate names %+v, and the claim is %v", done.Successor, claim)
		}
	}
	// Its driver has a mount namespace of its own.
	target := d.MustPublish(c.t, v)
	rig.WantData(c.t, v, fmt.Sprintf("/proc/%d/root%s", d.PID(), target), c.data)
	d.MustUnpublish(c.t, v, target)
	rig.Check(c.t, c.client.CoreV1().PersistentVolumeClaims("shop").Delete(c.t.Context(), claim.Name, metav1.DeleteOptions{}))
	if done := c.deleteReleased(d, v); done.Claim != claim.Name || done.Rebound {
		c.t.Fatalf("the last certificate is %+v", done)
	}
	rig.Eventually(c.t, "no PV is left", func() bool {
		pvs, err := c.client.CoreV1().PersistentVolumes().List(c.t.Context(), metav1.ListOptions{})
		return err == nil && len(pvs.Items) == 0
	})
	if left := append(c.Pool().Contents(c.t), c.other.Pool().Contents(c.t)...); len(left) > 0 {
		c.t.Fatalf("the pools have %q", left)
	}
}

// deleteReleased stands in for the provisioner.
func (c moving) deleteReleased(d *rig.Driver, v rig.Volume) certificate.Certificate {
	c.t.Helper()
	rig.Eventually(c.t, "the PV is released", func() bool { return c.pv(v.Name).Status.Phase == corev1.VolumeReleased })
	done := d.MustDelete(c.t, v)
	rig.Check(c.t, c.client.CoreV1().PersistentVolumes().Delete(c.t.Context(), v.Name, metav1.DeleteOptions{}))
	return done
}

func wantError(t *testing.T, err error, kind problem.Kind, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) || !containsAll(err.Error(), words...) {
		t.Fatalf("want %s with %q, got %v", kind, words, err)
	}
}
