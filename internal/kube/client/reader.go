package client

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Only a kubelet can mount another driver's volume, so a move reads one in a pod of its
// own. That pod lies in the driver's namespace, where the tenant cannot enter it, and
// outlasts the tenant's claim. It has a claim of its own, on a second PV for the same storage.

const readerPath = "/volume"

func readerName(state MoveState) string { return "cleanslate-move-" + state.Target }

// CheckReadable refuses a PV of another driver that a move could not read safely.
func (o Object) CheckReadable() error {
	switch {
	case o.Reclaim != "":
		return problem.Refused.Errorf("the recycler would scrub PV %s before it is compared again: take off its label %s, and put that back after the move", o.Name, kube.ReclaimLabel)
	case o.pv.Spec.HostPath != nil && o.pv.Spec.NodeAffinity == nil:
		return problem.Refused.Errorf("PV %s is a hostPath that names no node, so it is not known where its data lies: give it a nodeAffinity", o.Name)
	}
	return nil
}

// StartReader runs such a pod with the image of one of the driver's, unless it runs.
func (c *Client) StartReader(ctx context.Context, source Object, state MoveState, like Pod) (Pod, error) {
	name, has := readerName(state), source.pv.Spec
	pv := &corev1.PersistentVolume{ObjectMeta: kube.OwnObject(name), Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: has.PersistentVolumeSource, Capacity: has.Capacity, AccessModes: has.AccessModes, VolumeMode: has.VolumeMode,
		MountOptions: has.MountOptions, NodeAffinity: has.NodeAffinity,
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain, ClaimRef: reservation(record.Claim{Namespace: c.home, Name: name}),
	}}
	if _, err := c.core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return Pod{}, kube.Failed("create PV "+name, err)
	}
	if _, err := c.awaitBound(ctx, readPV(pv), claimFor(readPV(pv), record.Claim{Namespace: c.home, Name: name}, nil)); err != nil {
		return Pod{}, err
	}
	var reader Pod
	var uid string
	pods := c.core.Pods(c.home)
	err := poll(ctx, "pod "+c.home+"/"+name+" to run", func() (bool, error) {
		pod, err := pods.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			pod, err = pods.Create(ctx, readerPod(name, source.Mode(), like), metav1.CreateOptions{})
		} else if err == nil && pod.Status.Phase == corev1.PodFailed { // as after an eviction
			err = pods.Delete(ctx, name, metav1.DeleteOptions{})
		}
		if err != nil {
			return false, kube.Failed("start pod "+name, err)
		}
		reader, uid = readPod(*pod), string(pod.UID)
		return reader.Down == "" && pod.DeletionTimestamp == nil, nil
	})
	if err != nil && uid != "" {
		if warning, _ := c.LastWarning(ctx, uid); warning != "" {
			err = fmt.Errorf("%w; its last warning: %s", err, warning)
		}
	}
	reader.command = []string{"cleanslate", "send", readerPath}
	return reader, err
}

func readerPod(name string, mode record.Mode, like Pod) *corev1.Pod {
	container := corev1.Container{
		Name: kube.Container, Image: like.image, ImagePullPolicy: like.pullPolicy, Command: []string{"sleep", "infinity"},
		// So it sees every attribute, and the runtime does not label the files anew.
		SecurityContext: &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0))},
	}
	if mode == record.Block {
		container.VolumeDevices = []corev1.VolumeDevice{{Name: "source", DevicePath: readerPath}}
	} else {
		container.VolumeMounts = []corev1.VolumeMount{{Name: "source", MountPath: readerPath, ReadOnly: true}}
	}
	return &corev1.Pod{ObjectMeta: kube.OwnObject(name), Spec: corev1.PodSpec{
		Containers: []corev1.Container{container}, ImagePullSecrets: like.pullSecrets,
		Volumes:      []corev1.Volume{{Name: "source", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}},
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"}, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		HostNetwork: true, AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(1)),
	}}
}

// StopReader removes all that StartReader made. Each object stays while the one before needs it.
func (c *Client) StopReader(ctx context.Context, state MoveState) error {
	name := readerName(state)
	for _, remove := range []func(context.Context, string, metav1.DeleteOptions) error{
		c.core.Pods(c.home).Delete, c.core.PersistentVolumeClaims(c.home).Delete, c.core.PersistentVolumes().Delete,
	} {
		if err := remove(ctx, name, metav1.DeleteOptions{}); ignoreGone(err) != nil {
			return kube.Failed("delete "+name, err)
		}
	}
	return nil
}
