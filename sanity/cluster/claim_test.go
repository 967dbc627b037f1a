//go:build cluster

package cluster

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// claim describes a PersistentVolumeClaim.
type claim struct {
	name, class string
	block       bool
	size        string                            // 64Mi if empty; xfs needs xfsSize
	access      corev1.PersistentVolumeAccessMode // ReadWriteOnce if empty
	pv          string                            // to bind to
	cloneOf     string                            // a claim
	restoreOf   string                            // a snapshot
	ephemeral   bool                              // its pod makes it, as <pod>-<name>
}

const xfsSize = "320Mi"

const noFinalizers = `{"metadata": {"finalizers": null}}`

func (c claim) spec() corev1.PersistentVolumeClaimSpec {
	spec := corev1.PersistentVolumeClaimSpec{
		StorageClassName: &c.class, VolumeName: c.pv,
		AccessModes: []corev1.PersistentVolumeAccessMode{cmp.Or(c.access, corev1.ReadWriteOnce)},
	}
	spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(cmp.Or(c.size, "64Mi"))}
	if c.block {
		spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	if c.cloneOf != "" {
		spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: c.cloneOf}
	}
	if c.restoreOf != "" {
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new("snapshot.storage.k8s.io"), Kind: "VolumeSnapshot", Name: c.restoreOf}
	}
	return spec
}

// path is where a pod has the claim: a directory, or a device.
func (c claim) path() string { return "/volumes/" + c.name }

// file is what fill and the writer write to.
func (c claim) file() string {
	if c.block {
		return c.path()
	}
	return c.path() + "/data"
}

// createClaims makes the claims that do not exist yet.
func (x *tenant) createClaims(claims ...claim) {
	x.t.Helper()
	for _, c := range claims {
		if c.ephemeral {
			continue
		}
		object := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: c.name}, Spec: c.spec()}
		if _, err := x.Client.CoreV1().PersistentVolumeClaims(x.namespace).Create(x.ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			x.check(err)
		}
	}
}

// deleteClaims does not wait.
func (x *tenant) deleteClaims(claims ...claim) {
	x.t.Helper()
	for _, c := range claims {
		x.check(x.Client.CoreV1().PersistentVolumeClaims(x.namespace).Delete(x.ctx, c.name, metav1.DeleteOptions{}))
	}
}

// releaseClaim deletes a claim whose PV stays, and waits until that is Released.
func (x *tenant) releaseClaim(c claim, pv *corev1.PersistentVolume) {
	x.t.Helper()
	x.deleteClaims(c)
	x.waitPhase(corev1.VolumeReleased, pv.Name)
}

func (x *tenant) claimObject(c claim) *corev1.PersistentVolumeClaim {
	x.t.Helper()
	object, err := x.Client.CoreV1().PersistentVolumeClaims(x.namespace).Get(x.ctx, c.name, metav1.GetOptions{})
	x.check(err)
	return object
}

// bound waits until the claim is bound, and returns its PV.
func (x *tenant) bound(c claim) *corev1.PersistentVolume {
	x.t.Helper()
	x.eventually("claim "+c.name+" is bound", func() error {
		if phase := x.claimObject(c).Status.Phase; phase != corev1.ClaimBound {
			return fmt.Errorf("it is %s", phase)
		}
		return nil
	})
	return x.pv(x.claimObject(c).Spec.VolumeName)
}

func (x *tenant) allBound(claims ...claim) (pvs []*corev1.PersistentVolume) {
	x.t.Helper()
	for _, c := range claims {
		pvs = append(pvs, x.bound(c))
	}
	return pvs
}

// pv returns nil if there is none.
func (x *tenant) pv(name string) *corev1.PersistentVolume {
	x.t.Helper()
	pv, err := x.Client.CoreV1().PersistentVolumes().Get(x.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	x.check(err)
	return pv
}

func (x *tenant) waitGone(pvs ...*corev1.PersistentVolume) {
	x.t.Helper()
	x.eventually("the PVs are gone", func() error {
		for _, pv := range pvs {
			if now := x.pv(pv.Name); now != nil {
				return fmt.Errorf("%s is %s", pv.Name, now.Status.Phase)
			}
		}
		return nil
	})
}

func (x *tenant) waitPhase(phase corev1.PersistentVolumePhase, names ...string) {
	x.t.Helper()
	x.eventually(fmt.Sprintf("the PVs are %s", phase), func() error {
		for _, name := range names {
			if pv := x.pv(name); pv == nil {
				x.t.Fatalf("PV %s is gone", name)
			} else if pv.Status.Phase != phase {
				return fmt.Errorf("%s is %s", name, pv.Status.Phase)
			}
		}
		return nil
	})
}

// selectedNode is how the scheduler tells the provisioner of its choice.
const selectedNode = "volume.kubernetes.io/selected-node"

// bindWithoutPod makes a claim and has it provisioned as if for a pod on node A.
func (x *tenant) bindWithoutPod(c claim) *corev1.PersistentVolume {
	x.t.Helper()
	x.createClaims(c)
	x.kubectl("annotate", "pvc", c.name, selectedNode+"="+x.A.Name)
	return x.bound(c)
}
