//go:build cluster

package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestBlockClaimGetsARawDeviceThoughItsClassNamesXFS(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	claims := []claim{{name: "nfs", class: "nfs-xfs", block: true}, {name: "local", class: "local-xfs", block: true}}
	p := x.runPod("raw", x.A, claims...)

	for _, c := range claims {
		if pv := x.bound(c); *pv.Spec.VolumeMode != corev1.PersistentVolumeBlock || pv.Spec.CSI.FSType != "" {
			t.Errorf("the PV of %s has volumeMode %s and fsType %q", c.name, *pv.Spec.VolumeMode, pv.Spec.CSI.FSType)
		}
		out := p.sh(`stat -c %F "$1"; blockdev --getsize64 "$1"; head -c 131072 "$1" | tr -d '\000' | wc -c`, c.path())
		if want := "block special file\n67108864\n0"; out != want {
			t.Errorf("%s has this type, size and count of bytes other than zero:\n%s\nwant:\n%s", c.name, out, want)
		}
	}
	p.wantChecksums(p.fill())
}

func TestBadClassGivesAnEventWithTheFix(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	faults := []struct {
		name, parameters string
		block            bool
		words            []string
	}{
		{"block", "backing: directory", true, []string{"cannot serve volumeMode Block", "backing: image"}},
		{"misspelt", "bakcing: image", false, []string{`"bakcing"`, "did you mean backing?"}},
	}
	want := map[string][]string{}
	for _, driver := range []string{"nfs Immediate", "nfs WaitForFirstConsumer", "local WaitForFirstConsumer"} {
		pool, binding, _ := strings.Cut(driver, " ")
		for _, fault := range faults {
			name := strings.ToLower(pool + "-" + binding + "-" + fault.name)
			c := claim{name: name, class: x.newClass(name, pool, binding, "pool: "+pool+", "+fault.parameters), block: fault.block}
			x.startPod(name, x.A, c)
			want[name] = fault.words
		}
	}
	for name, words := range want {
		x.waitEvent(x.namespace, name, words...)
	}
	if left := x.data(); len(left) > 0 {
		t.Errorf("refused claims left %q", left)
	}
}

// newClass makes a class of the "nfs" or "local" driver that goes with the test.
func (x *tenant) newClass(name, driver, binding, parameters string) string {
	x.t.Helper()
	name = x.namespace + "-" + name
	x.apply(`
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: %s}
provisioner: %s.csi.cleanslate.io
volumeBindingMode: %s
parameters: {%s}`, name, driver, binding, parameters)
	x.t.Cleanup(func() { x.kubectl("delete", "storageclass", name, "--ignore-not-found") })
	return name
}
