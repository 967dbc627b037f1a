//go:build lab && slow

package guest

import (
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/conformance"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const slow = true

func TestCSISanityEncrypted(t *testing.T) {
	eachKind(t, devices, func(t *testing.T, k rig.Kind) {
		conformance.CSISanity(t, rig.Start(t, rig.Options{}), encrypted(k))
	})
}

func TestCSISanityOnLVM(t *testing.T) {
	eachKind(t, devices, func(t *testing.T, k rig.Kind) {
		conformance.CSISanity(t, onLVM(t, largeDisk), logical(k))
	})
}

func TestConformanceOnLVM(t *testing.T) {
	eachKind(t, devices, func(t *testing.T, k rig.Kind) {
		conformance.Run(t, onLVM(t, largeDisk), logical(k))
		if left := logicalVolumes(t); left != "" {
			t.Errorf("the group still holds %s", left)
		}
	})
}

func TestCSISanityOnNFS(t *testing.T) {
	eachKind(t, rig.Kinds(), func(t *testing.T, k rig.Kind) {
		d, _ := onNFS(t, "4.2")
		conformance.CSISanity(t, d, remote(k))
	})
}

func TestConformanceEncrypted(t *testing.T) {
	eachKind(t, devices, func(t *testing.T, k rig.Kind) {
		conformance.Run(t, rig.Start(t, rig.Options{}), encrypted(k))
	})
}
