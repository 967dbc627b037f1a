//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// stage plays the controller manager and the provisioner on a bare API server,
// so that a test decides the order of their steps.
type stage struct {
	*bare
	core typedcorev1.CoreV1Interface
	ctx  context.Context
}

// newStage installs the chart, and starts the driver with further flags.
func newStage(b *bare, flags ...string) stage {
	config, err := clientcmd.BuildConfigFromFlags("", b.path("admin"))
	rig.Check(b.t, err)
	config.QPS = -1
	b.install(checkout)
	b.Args = append(b.Args, flags...)
	b.Start()
	return stage{b, kubernetes.NewForConfigOrDie(config).CoreV1(), b.t.Context()}
}

// secondNode starts the driver of another node, with a pool of its own.
func (s stage) secondNode() *rig.Driver {
	return rig.Start(s.t, rig.Options{
		Node: "node-b", Args: []string{"--role=local", "--namespace=" + driverNamespace},
		Launch: func(argv []string, log io.Writer) (rig.Process, error) { return rig.Exec(s.asInPod(argv...), log) },
	})
}

func (s stage) newNamespace(name string) {
	s.t.Helper()
	_, err := s.core.Namespaces().Create(s.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	rig.Check(s.t, err)
}

func (s stage) removeNamespace(name string) {
	s.t.Helper()
	rig.Check(s.t, s.core.Namespaces().Delete(s.ctx, name, metav1.DeleteOptions{}))
	_, err := s.core.Namespaces().Finalize(s.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.UpdateOptions{})
	rig.Check(s.t, err)
}

// boundVolume has data, and a PV whose claim has the volume's name as its UID.
func (s stage) boundVolume(namespace, claim string) rig.Volume {
	s.t.Helper()
	v := s.newVolume(namespace, claim)
	s.bind(v, namespace, claim)
	return v
}

func (s stage) bind(v rig.Volume, namespace, claim string) {
	s.t.Helper()
	rig.Check(s.t, os.WriteFile(s.dataOf(v), []byte(v.Name), 0o600))
	_, err := s.core.PersistentVolumes().Create(s.ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: v.Name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		ClaimRef:                      &corev1.ObjectReference{Namespace: namespace, Name: claim, UID: types.UID(v.Name)},
		PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: kube.LocalDriver, VolumeHandle: v.ID}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: kube.TopologyKey, Operator: corev1.NodeSelectorOpIn, Values: []string{s.Node}}},
		}}}},
	}}, metav1.CreateOptions{})
	rig.Check(s.t, err)
	s.setPhase(v, corev1.VolumeBound)
}

func (s stage) dataOf(v rig.Volume) string {
	return filepath.Join(s.Pool().DataPath(s.t, v.ID), "data")
}

func (s stage) wantIntact(v rig.Volume) {
	s.t.Helper()
	if data, err := os.ReadFile(s.dataOf(v)); string(data) != v.Name {
		s.t.Fatalf("%s holds %q, %v", v.Name, data, err)
	}
}

func (s stage) setPhase(v rig.Volume, phase corev1.PersistentVolumePhase) {
	s.t.Helper()
	_, err := s.core.PersistentVolumes().Patch(s.ctx, v.Name, types.MergePatchType, fmt.Appendf(nil, `{"status": {"phase": %q}}`, phase), metav1.PatchOptions{}, "status")
	rig.Check(s.t, err)
}

// annotations takes the members of a JSON object.
func annotations(members string) []byte {
	return []byte(`{"metadata": {"annotations": {` + members + `}}}`)
}

func (s stage) annotatePV(v rig.Volume, members string) {
	s.t.Helper()
	_, err := s.core.PersistentVolumes().Patch(s.ctx, v.Name, types.MergePatchType, annotations(members), metav1.PatchOptions{})
	rig.Check(s.t, err)
}

func (s stage) annotateNamespace(name, members string) {
	s.t.Helper()
	_, err := s.core.Namespaces().Patch(s.ctx, name, types.MergePatchType, annotations(members), metav1.PatchOptions{})
	rig.Check(s.t, err)
}

func (s stage) annotation(v rig.Volume, key string) string {
	s.t.Helper()
	pv, err := s.core.PersistentVolumes().Get(s.ctx, v.Name, metav1.GetOptions{})
	rig.Check(s.t, err)
	return pv.Annotations[key]
}

func (s stage) waitAnnotation(v rig.Volume, key, value string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("%s has %s=%s", v.Name, key, value), func() bool { return s.annotation(v, key) == value })
}

func (s stage) events(namespace string) []corev1.Event {
	s.t.Helper()
	list, err := s.core.Events(namespace).List(s.ctx, metav1.ListOptions{})
	rig.Check(s.t, err)
	return list.Items
}

func (s stage) waitEvent(namespace, object string, words ...string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("%s has an event with %q", object, words), func() bool {
		return slices.ContainsFunc(s.events(namespace), func(e corev1.Event) bool {
			return e.InvolvedObject.Name == object && containsAll(e.Reason+": "+e.Message, words...)
		})
	})
}

// release deletes the volume's claim, and returns where the answer to one DeleteVolume will come.
func (s stage) release(v rig.Volume) <-chan error {
	s.setPhase(v, corev1.VolumeReleased)
	answer := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(s.ctx, 5*time.Minute)
		defer cancel()
		answer <- s.Delete(ctx, v.ID)
	}()
	return answer
}
