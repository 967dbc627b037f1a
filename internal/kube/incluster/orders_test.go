package incluster

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

func TestARestoredSnapshotInheritsTheHoldsOfItsSourceAndItsNamespace(t *testing.T) {
	source, _ := record.ParseID(fmt.Sprintf("cs1-%016x-%032x-%012x", 1, 1, 1))
	id, _ := record.ParseID(fmt.Sprintf("cs1-%016x-%032x-%012x", 1, 2, 2))
	pv := csiPV("source", kube.NFSDriver, nil)
	pv.Spec.CSI.VolumeHandle = source.String()
	pv.Annotations = map[string]string{kube.HoldPrefix + "of-pv": "", kube.HoldPrefix + "lifted": "", kube.LiftPrefix + "lifted": ""}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "tenant", Annotations: map[string]string{kube.HoldPrefix + "of-tenant": "", kube.LiftPrefix + "of-tenant": ""}}}
	content := &unstructured.Unstructured{}
	if err := content.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotContent", "metadata": {"name": "restored"},
		"spec": {"driver": %q, "source": {"snapshotHandle": %q}, "volumeSnapshotRef": {"namespace": "tenant"}}}`, kube.NFSDriver, id)); err != nil {
		t.Fatal(err)
	}
	c := New(t.Context(), fake.NewClientset(pv, namespace), "cleanslate")
	c.dynamic = dynamicfake.NewSimpleDynamicClient(runtime.NewScheme(), content)
	orders, err := c.Orders(t.Context(), record.Record{ID: id, Kind: record.KindSnapshot, Source: source})
	if names := record.HoldNames(orders.Holds); err != nil || names != "of-tenant,of-pv" {
		t.Errorf("its holds are %q, %v", names, err)
	}
}

func TestALabelledPVIsHeldOnlyUnderThePolicyRetain(t *testing.T) {
	for policy, want := range map[corev1.PersistentVolumeReclaimPolicy]bool{"Retain": true, "Delete": false, "Recycle": false} {
		pv := release(csiPV("static", "nfs.csi.k8s.io", nil), policy)
		pv.Labels = map[string]string{kube.ReclaimLabel: kube.ReclaimRecycle}
		if pvObject(pv).holdable() != want {
			t.Errorf("with the policy %s, holdable is not %v", policy, want)
		}
	}
}
