//go:build cluster

package cluster

import (
	"reflect"

	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// newForeignVolume makes a PV, a claim and a directory, on the pool's own export.
func (x *tenant) newForeignVolume() (isUnchanged func()) {
	x.t.Helper()
	pv := staticPV{x.namespace, kube.NFSShare + "/" + x.namespace}
	x.must(x.NFS.Shell(x.ctx, `mkdir -m 777 "$1"; echo theirs >"$1/data"; chown -R nobody "$1"`, pv.path))
	x.applyStaticPVs("", pv)
	c := claim{name: "foreign", class: x.namespace}
	x.createClaims(c)
	look := func() (*corev1.PersistentVolume, *corev1.PersistentVolumeClaim, string) {
		return x.bound(c), x.claimObject(c), x.must(x.NFS.Shell(x.ctx, `stat -c '%n %i %a %u %y %z' "$1" "$1"/*; cat "$1/data"`, pv.path))
	}
	volume, claim, directory := look()
	return func() {
		x.t.Helper()
		if v, c, d := look(); !reflect.DeepEqual(v, volume) || !reflect.DeepEqual(c, claim) || d != directory {
			x.t.Errorf("what is not ours went from\n%v\n%v\n%s\nto\n%v\n%v\n%s", volume, claim, directory, v, c, d)
		}
	}
}
