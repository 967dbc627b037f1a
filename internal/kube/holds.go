package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// What operators write. A hold's name follows each prefix.
const (
	// HoldPrefix places a hold, with its reason as the value. It counts on a
	// Namespace, a PV and a VolumeSnapshotContent.
	HoldPrefix = "hold." + Prefix
	// LiftPrefix lifts a hold. It never counts on a Namespace, which a tenant may be able to edit.
	LiftPrefix = "lift." + Prefix
	// EraseNowAnnotation ends a PV's grace period, if it is the UID of the PV's claim.
	EraseNowAnnotation = Prefix + "erase-now"
)

// What the driver shows on PVs and VolumeSnapshotContents.
const (
	// HoldsAnnotation names the holds that the pool has.
	HoldsAnnotation     = Prefix + "holds"
	GraceEndsAnnotation = Prefix + "grace-ends"
	ScrubAnnotation     = Prefix + "scrub"
	// TenantAnnotation ties the UID of a claim to that of its Namespace, where their ages cannot.
	TenantAnnotation = Prefix + "tenant"
	// NamespaceLabel lets kubectl select a tenant's held and deleted volumes, and its certificates.
	NamespaceLabel = Prefix + "namespace"
)

// maxReasonRunes keeps the copies of a Namespace's holds within what a PV may carry.
const maxReasonRunes = 256

// HoldsIn lists the holds that annotations declare, by name.
func HoldsIn(annotations map[string]string) (holds []record.Hold) {
	for _, name := range namesAfter(HoldPrefix, annotations) {
		reason := fmt.Sprintf("%.*s", maxReasonRunes, strings.TrimSpace(annotations[HoldPrefix+name]))
		holds = append(holds, record.NewHold(name, cmp.Or(reason, "no reason given")))
	}
	return holds
}

// LiftsIn names the holds that annotations ask to have lifted.
func LiftsIn(annotations map[string]string) []string { return namesAfter(LiftPrefix, annotations) }

// StandingHolds are those that a PV or a VolumeSnapshotContent declares, and does not lift.
func StandingHolds(annotations map[string]string) []record.Hold {
	lifts := LiftsIn(annotations)
	return slices.DeleteFunc(HoldsIn(annotations), func(h record.Hold) bool { return slices.Contains(lifts, h.Called()) })
}

// HoldsShown names the holds that the pool had when the driver last looked.
func HoldsShown(annotations map[string]string) []string {
	return strings.FieldsFunc(annotations[HoldsAnnotation], func(r rune) bool { return r == ',' })
}

func namesAfter(prefix string, annotations map[string]string) (names []string) {
	for key := range annotations {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// IsAboutTenancy reports whether an annotation is one of those above, which end with the volume's data.
func IsAboutTenancy(key string) bool {
	return strings.HasPrefix(key, HoldPrefix) || strings.HasPrefix(key, LiftPrefix) ||
		slices.Contains([]string{EraseNowAnnotation, HoldsAnnotation, GraceEndsAnnotation, ScrubAnnotation, TenantAnnotation}, key)
}

// AboutTenancy returns those of annotations that IsAboutTenancy picks.
func AboutTenancy(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !IsAboutTenancy(key) })
	return annotations
}
