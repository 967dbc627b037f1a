package client

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// PVTemplate is what a PV is made from: a record, and better still, an earlier PV.
type PVTemplate struct {
	Record        record.Record
	Earlier       *Object
	Node          string // that the pool is local to
	KeysNamespace string
	// AccessModes stand in place of the earlier PV's, or of the record's.
	AccessModes []string
	// Class and Policy, if set, are for a volume that has no earlier PV.
	Class  Class
	Policy string
}

// Manifest is a PV that is reserved for the volume's claim, as YAML.
func (b PVTemplate) Manifest() ([]byte, error) {
	pv := b.pv()
	return yaml.Marshal(struct {
		metav1.TypeMeta   `json:",inline"`
		metav1.ObjectMeta `json:"metadata"`
		Spec              corev1.PersistentVolumeSpec `json:"spec"`
	}{metav1.TypeMeta{APIVersion: "v1", Kind: KindPV}, pv.ObjectMeta, pv.Spec})
}

func (b PVTemplate) pv() *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{}
	claim := b.Record.Claim
	if b.Earlier == nil {
		pv.Name, pv.Spec = b.Record.Name, b.spec()
		if len(validation.IsDNS1123Subdomain(pv.Name)) > 0 { // CSI allows any name
			pv.Name = "cleanslate-" + b.Record.ID.Token()
		}
	} else {
		earlier := b.Earlier.pv.DeepCopy()
		pv.Name, pv.Labels, pv.Spec, claim = earlier.Name, earlier.Labels, earlier.Spec, b.Earlier.Claim
	}
	// Without this, the policy Delete would never reach the driver.
	pv.Annotations = map[string]string{provisionedBy: pv.Spec.CSI.Driver}
	pv.Spec.ClaimRef = reservation(claim)
	modes := b.AccessModes
	if len(modes) == 0 && b.Earlier == nil {
		modes = b.Record.AccessModes
	}
	if len(modes) > 0 {
		pv.Spec.AccessModes = nil
	}
	for _, mode := range modes {
		pv.Spec.AccessModes = append(pv.Spec.AccessModes, corev1.PersistentVolumeAccessMode(mode))
	}
	return pv
}

// AccessModes lists them.
func AccessModes() []string {
	return []string{string(corev1.ReadWriteOnce), string(corev1.ReadWriteOncePod), string(corev1.ReadWriteMany), string(corev1.ReadOnlyMany)}
}

// CheckAccessModes refuses any other.
func CheckAccessModes(modes []string) error {
	for _, mode := range modes {
		if !slices.Contains(AccessModes(), mode) {
			return problem.Invalid.Errorf("%.32q is no access mode: write one of %s", mode, strings.Join(AccessModes(), ", "))
		}
	}
	return nil
}

func reservation(claim record.Claim) *corev1.ObjectReference {
	if claim.Name == "" {
		return nil
	}
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name}
}

func (b PVTemplate) spec() corev1.PersistentVolumeSpec {
	r, mode := b.Record, corev1.PersistentVolumeMode(b.Record.Spec.Mode)
	csi := &corev1.CSIPersistentVolumeSource{Driver: kube.NFSDriver, VolumeHandle: r.ID.String(), FSType: r.Spec.FSType}
	spec := corev1.PersistentVolumeSpec{
		Capacity:    corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(r.Size, resource.BinarySI)},
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, VolumeMode: &mode,
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimPolicy(cmp.Or(b.Policy, Retain)),
		StorageClassName:              b.Class.Name, MountOptions: b.Class.MountOptions,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: csi},
	}
	if r.Spec.Encrypted {
		csi.NodePublishSecretRef = &corev1.SecretReference{Namespace: b.KeysNamespace, Name: r.Name}
	}
	if b.Node != "" {
		csi.Driver = kube.LocalDriver
		spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: kube.TopologyKey, Operator: corev1.NodeSelectorOpIn, Values: []string{record.TopologyValue(b.Node)}}},
		}}}}
	}
	return spec
}

// ParseClaim reads NAMESPACE/NAME, or a name in the given namespace.
func ParseClaim(text, namespace string) (record.Claim, error) {
	claim := record.Claim{Namespace: namespace, Name: text}
	if namespace, name, qualified := strings.Cut(text, "/"); qualified {
		claim = record.Claim{Namespace: namespace, Name: name}
	}
	if len(validation.IsDNS1123Label(claim.Namespace))+len(validation.IsDNS1123Subdomain(claim.Name)) > 0 {
		return claim, problem.Invalid.Errorf("%.128q is not a claim: write NAMESPACE/NAME in lower case", text)
	}
	return claim, nil
}

// ParseSize reads a size as a claim would give it.
func ParseSize(text string) (int64, error) {
	// An exponent, as in 1e999999999, would take the parser for ever.
	if len(text) <= 32 && !strings.ContainsAny(text, "eE") {
		if size, err := resource.ParseQuantity(text); err == nil && size.CmpInt64(1) >= 0 && size.CmpInt64(record.MaxSize) <= 0 {
			return size.Value(), nil
		}
	}
	return 0, problem.Invalid.Errorf("%.32q is not a size: write one of up to 1Pi, such as 10Gi", text)
}
