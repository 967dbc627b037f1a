//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

const recycle = "cleanslate.io/reclaim: recycle"

// staticPV is an NFS PV that the driver did not make, with its directory's owner and mode.
type staticPV struct{ name, path string }

const staticRoot = "999:999 2777"

// newStaticPVs makes PVs of 10Gi, whose class is named as the tenant's namespace is.
func (x *tenant) newStaticPVs(count int, labels string) (pvs []staticPV) {
	x.t.Helper()
	var paths []string
	for i := range count {
		name := fmt.Sprintf("%s-%d", x.namespace, i)
		pvs = append(pvs, staticPV{name, path.Join(foreignShare, name)})
		paths = append(paths, pvs[i].path)
	}
	x.must(x.NFS.Run(x.ctx, "install", append([]string{"-d", "-o999", "-g999", "-m2777"}, paths...)...))
	x.applyStaticPVs(labels, pvs...)
	return pvs
}

func (x *tenant) applyStaticPVs(labels string, pvs ...staticPV) {
	x.t.Helper()
	var manifest strings.Builder
	for _, pv := range pvs {
		fmt.Fprintf(&manifest, `---
apiVersion: v1
kind: PersistentVolume
metadata: {name: %s, labels: {tenant: NAMESPACE, %s}}
spec:
  storageClassName: NAMESPACE
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  nfs: {server: %s, path: %s}
`, pv.name, labels, kube.NFSAddress, pv.path)
	}
	x.apply("%s", manifest.String())
	x.t.Cleanup(func() { x.kubectl("delete", "pv", "--selector=tenant="+x.namespace, "--wait=false") })
}

func eightClaims(class, size string) (claims []claim) {
	for i := range 8 {
		claims = append(claims, claim{name: fmt.Sprint("db", i), class: class, size: size})
	}
	return claims
}

// watchPVs calls look, on another goroutine, at each change to one of the PVs,
// until it has said of each that it is done. Its first error fails the test.
func (x *tenant) watchPVs(pvs []*corev1.PersistentVolume, look func(watch.EventType, *corev1.PersistentVolume) (done bool, err error)) (wait func()) {
	x.t.Helper()
	now, err := x.Client.CoreV1().PersistentVolumes().List(x.ctx, metav1.ListOptions{})
	x.check(err)
	// The API server may end a watch, and this one goes on where that left off.
	ctx, cancel := context.WithTimeout(x.t.Context(), 3*patience)
	changes, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion,
		&cache.ListWatch{WatchFuncWithContext: x.Client.CoreV1().PersistentVolumes().Watch})
	x.check(err)
	open := map[string]bool{}
	for _, pv := range pvs {
		open[pv.Name] = true
	}
	result := make(chan error, 1)
	go func() {
		defer cancel()
		for change := range changes.ResultChan() {
			if change.Type == watch.Error {
				result <- fmt.Errorf("the watch failed: %v", change.Object)
				return
			}
			pv, ok := change.Object.(*corev1.PersistentVolume)
			if !ok || !open[pv.Name] {
				continue
			}
			done, err := look(change.Type, pv)
			if done {
				delete(open, pv.Name)
			}
			if err != nil || len(open) == 0 {
				result <- err
				return
			}
		}
		result <- fmt.Errorf("the watch ended while it waited for %v", open)
	}()
	return func() { x.t.Helper(); x.check(<-result) }
}

// killRecycler kills the controller's process, which the kubelet starts again.
func (x *tenant) killRecycler() {
	x.t.Helper()
	for _, p := range x.driverPods() {
		for _, c := range p.Status.ContainerStatuses {
			if strings.Contains(p.Name, "controller") && strings.HasPrefix(c.Image, kube.Repository+":") {
				x.must(x.B.Shell(x.ctx, `kill -KILL $(cat "/run/containerd/io.containerd.runtime.v2.task/k8s.io/$1/init.pid")`,
					strings.TrimPrefix(c.ContainerID, "containerd://")))
				return
			}
		}
	}
	x.t.Fatal("no controller runs")
}

// lightWriter stands in for eight databases.
func lightWriter(x *tenant, claims []claim) { x.runPod("writer", x.A, claims...).fill() }

func TestStaticPVIsNeverAvailableBeforeItIsClean(t *testing.T) {
	newTenant(t).recycleEight(lightWriter)
}

func (x *tenant) recycleEight(use func(*tenant, []claim)) {
	x.newStaticPVs(8, recycle)
	claims := eightClaims(x.namespace, "10Gi")
	x.createClaims(claims...)
	pvs := x.allBound(claims...)
	use(x, claims)
	for _, pv := range pvs {
		x.must(x.NFS.Run(x.ctx, "grep", "-rqF", x.canary(), pv.Spec.NFS.Path))
	}
	// This keeps the scrub going for half a minute, however fast the host is.
	x.must(x.NFS.Shell(x.ctx, `yes "$2" | head -c 6M >"$1"; chown 999 "$1"`, pvs[7].Spec.NFS.Path+"/bulk", x.canary()))

	wait := x.watchPVs(pvs, func(_ watch.EventType, pv *corev1.PersistentVolume) (bool, error) {
		if pv.Status.Phase != corev1.VolumeAvailable && pv.Spec.ClaimRef != nil {
			return false, nil
		}
		found, err := x.NFS.Shell(x.ctx, `stat -c '%u:%g %a' "$1"; ls -A "$1"; grep -rqF "\"$2\"" "$3/.cleanslate/certificates" || echo no certificate`,
			pv.Spec.NFS.Path, pv.Name, slowShare)
		if err == nil && found != staticRoot {
			err = fmt.Errorf("%s could be claimed when the server had\n%s\nwant an empty root with %s", pv.Name, found, staticRoot)
		}
		return pv.Status.Phase == corev1.VolumeAvailable, err
	})
	x.leave()
	x.eventually("a scrub has begun", func() error {
		for _, pv := range pvs {
			for _, e := range x.events("default", pv.Name) {
				if e.Reason == "ScrubStarted" {
					return nil
				}
			}
		}
		return errors.New("no event says so")
	})
	x.killRecycler()
	if x.canaries(foreignShare) == 0 {
		x.t.Error("the recycler had finished before it was killed")
	}
	wait()

	x.wantScrubbed(pvs...)
	if n := x.canaries(foreignShare); n > 0 {
		x.t.Errorf("the server's disk still has %d canaries", n)
	}
	next := newBareTenant(x.t)
	if found := next.runPod("next", x.B, claims...).sh(`find /volumes -mindepth 2`); found != "" {
		x.t.Errorf("the next tenant finds %s", found)
	}
}

func TestDynamicPVNeverGoesBeforeItsCertificate(t *testing.T) {
	t.Parallel()
	newTenant(t).deleteEight(lightWriter)
}

func TestBoundPVThatIsDeletedFirstStaysUntilItsCertificate(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "data", class: slowClass}
	pv := x.bindWithoutPod(c)
	x.putOnServer(x.dataPath(c), "2M")
	x.kubectl("delete", "pv", pv.Name, "--wait=false")
	x.deleteClaims(c)
	x.waitGone(pv)
	x.wantScrubbed(pv)
}

func (x *tenant) deleteEight(use func(*tenant, []claim)) {
	claims := eightClaims(slowClass, "64Mi")
	use(x, claims)
	pvs := x.allBound(claims...)
	if x.canaries(slowShare) == 0 {
		x.t.Fatal("the canaries are not on the server's disk")
	}

	wait := x.watchPVs(pvs, func(change watch.EventType, pv *corev1.PersistentVolume) (bool, error) {
		if pv.Status.Phase == corev1.VolumeAvailable {
			return true, fmt.Errorf("%s became Available", pv.Name)
		} else if change != watch.Deleted {
			return false, nil
		}
		_, err := x.NFS.Run(x.ctx, "ls", slowShare+"/.cleanslate/certificates/"+pv.Spec.CSI.VolumeHandle+".json")
		return true, err
	})
	x.leave()
	wait()

	x.wantScrubbed(pvs...)
	if left, n := x.dataOn(x.NFS.Machine), x.canaries(slowShare); len(left) > 0 || n > 0 {
		x.t.Errorf("the server still has %q, and %d canaries on its disk", left, n)
	}
	next := newBareTenant(x.t)
	if found := next.runPod("next", x.B, claims...).sh(`find /volumes -mindepth 2`); found != "" {
		x.t.Errorf("the next tenant finds %s", found)
	}
}
