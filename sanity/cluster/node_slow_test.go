//go:build cluster && slow

package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

func TestPodWithFSGroupRestartsOnItsPrivateDirectory(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	run := func(name string) *pod {
		p := &pod{x, name, x.A, imageAndDirectory()}
		object := p.object()
		object.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(999)), RunAsGroup: new(int64(999)), FSGroup: new(int64(2000))}
		p.create(object)
		p.waitRunning()
		return p
	}
	first := run("first")
	first.sh(`for v in /volumes/*; do mkdir -m 700 $v/private; echo kept >$v/private/file; done`)
	first.stop()
	if have := run("second").sh(`cat /volumes/*/private/file`); have != "kept\nkept" {
		t.Errorf("the second pod finds %q", have)
	}
	pvs := x.allBound(first.claims...)
	x.leave()
	x.waitGone(pvs...)
	x.wantScrubbed(pvs...)
}

func TestMoreImagesThanTheNodeHadLoopDevices(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	had, err := strconv.Atoi(x.must(x.B.Shell(x.ctx, `ls /dev | grep -c '^loop[0-9]' || :`)))
	x.check(err)
	var claims []claim
	for i := range had + 2 {
		claims = append(claims, claim{name: fmt.Sprint("image", i), class: "local-ext4"})
	}
	p := x.runPod("many", x.B, claims...)
	p.wantChecksums(p.fill())
}

func TestVolumeLeavesADrainedNodeAndComesBackAfterAReboot(t *testing.T) {
	x := newTenant(t)
	first := x.runPod("first", x.A, imageAndDirectory()...)
	filled := first.fill()
	first.keepWriting()
	t.Cleanup(func() { x.kubectl("uncordon", x.A.Name) })
	x.kubectl("drain", x.A.Name, "--force", "--ignore-daemonsets")
	// With no lock left, there is no lease to wait for.
	x.waitNodeClean(x.A, x.allBound(first.claims...)...)
	began := time.Now()
	second := x.runPod("second", x.B, first.claims...)
	t.Logf("the second pod ran %s after the drain", time.Since(began).Round(time.Second))
	second.wantChecksums(filled)
	second.stop()
	x.kubectl("uncordon", x.A.Name)

	// This pod stays through the reboot, and is published again over its old targets.
	third := &pod{x, "third", x.A, append(first.claims, claim{name: "block", class: localClass, block: true})}
	object := third.object()
	object.Spec.RestartPolicy = corev1.RestartPolicyAlways
	third.create(object)
	third.waitRunning()
	filled = third.fill()
	x.mend(x.A)
	x.check(x.A.Reboot(x.ctx))
	x.eventually("the pod runs again", func() error {
		_, err := x.Exec(x.ctx, x.namespace, third.name, "true")
		return err
	})
	third.wantChecksums(filled)
	pvs := x.allBound(third.claims...)
	third.stop()
	x.waitNodeClean(x.A, pvs...)
}

// shutDown is what an init system does once the kubelet has stopped. It asks no
// driver: it ends the containers, unmounts, and detaches the loop devices.
const shutDown = `kill -STOP $(pidof kubelet)
	echo 1 >/sys/fs/cgroup/kubepods/cgroup.kill
	until grep -qx 'populated 0' /sys/fs/cgroup/kubepods/cgroup.events; do sleep 1; done
	findmnt --raw --noheadings --output TARGET | grep "^$1/" | tac | xargs umount
	losetup --detach-all; sync`

func TestNodeShutsDownUnderAWriterAndLeavesNoLock(t *testing.T) {
	x := newTenant(t)
	first := x.runPod("first", x.A, imageAndDirectory()...)
	filled := first.fill()
	first.keepWriting()
	blocks := first.waitWritten()

	x.mend(x.A)
	ctx, cancel := context.WithTimeout(x.ctx, patience)
	defer cancel()
	x.must(x.A.Shell(ctx, shutDown, kube.DefaultKubeletDir))
	// The node still renews its lease, so only the shutdown can have ended these.
	x.eventually("the server has no locks", func() error {
		if locks := x.locks(); locks != "" {
			return errors.New(locks)
		}
		return nil
	})
	x.check(x.A.Kill(x.ctx))
	first.forceDelete()
	second := x.runPod("second", x.B, first.claims...)
	second.wantChecksums(filled)
	second.wantBlocks(first, blocks)
}

func TestRebuiltNodeRefusesOldVolumesAndServesNewOnes(t *testing.T) {
	x := newTenant(t)
	old := claim{name: "old", class: localClass}
	pv := x.bindWithoutPod(old)
	x.rebuild(x.A, "")

	p := x.startPod("old", x.A, old)
	x.useAndDelete(x.A, claim{name: "new", class: localClass}, claim{name: "nfs", class: nfsImageClass})
	x.waitEvent(x.namespace, p.name, "FailedMount", "pool")
	p.stop()
	x.forgetPVs(pv)
}

func TestDeleteFreesADiskThatADirectoryHasFilled(t *testing.T) {
	x := newBareTenant(t)
	// Beside the kubelet's own files, unlike the standard pool.
	const pool = "/var/lib/on-root-disk"
	x.reinstall(standardValues, "--set=pools[2].name=root,pools[2].directory="+pool+",storageClasses.root.parameters.pool=root")
	c := claim{name: "hog", class: "root"}
	p := x.runPod("hog", x.A, c)
	pv := x.bound(c)
	// The tenant's part is small, as a scrub under emulation is slow.
	p.sh(`dd if=/dev/zero of="$1" bs=1M count=80 conv=fsync status=none`, c.file())
	plugins := x.driverPods()
	t.Cleanup(func() { x.must(x.A.Run(x.ctx, "rm", "/var/lib/ballast")) })
	x.must(x.A.Shell(x.ctx, `fallocate -l $(($(stat -fc '%a*%S' /var/lib))) /var/lib/ballast`))
	x.waitEvent(x.namespace, p.name, "Evicted")
	// The kubelet needs root's reserve to end a pod. The driver does without it.
	p.stop()
	if out := x.must(x.A.Shell(x.ctx, `cat /dev/zero 2>&1 >>/var/lib/ballast || sync`)); !strings.Contains(out, "No space left") {
		t.Fatalf("the disk is not full: %s", out)
	}

	x.leave()
	x.waitGone(pv)
	x.must(x.A.Shell(x.ctx, `ls "$1/.cleanslate/certificates/$2.json"; [ $(($(stat -fc '%f*%S' /var/lib) >> 20)) -gt 50 ]`, pool, pv.Spec.CSI.VolumeHandle))
	for i, now := range x.driverPods() {
		if now.UID != plugins[i].UID || now.Status.Phase != corev1.PodRunning {
			t.Errorf("pod %s is %s, in place of %s", now.Name, now.Status.Phase, plugins[i].Name)
		}
	}
}

func TestNoScrubWhileASecondPVNamesTheVolume(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	c := claim{name: "data", class: nfsClass}
	pv := x.bindWithoutPod(c)
	x.putOnServer(x.dataPath(c), "64K")
	x.apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: NAMESPACE}
spec:
  capacity: {storage: 64Mi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  csi: {driver: %s, volumeHandle: %s}`, pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle)

	x.deleteClaims(c)
	x.waitEvent("default", pv.Name, "VolumeFailedDelete", x.namespace)
	x.must(x.NFS.Run(x.ctx, "grep", "-rqF", x.canary(), x.dataPath(c)))
	x.kubectl("delete", "pv", x.namespace)
	x.waitGone(pv)
	x.wantScrubbed(pv)
}

func TestStaticPVThatIsReleasedAgainIsScrubbedAgain(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	static, c := x.newStaticPVs(1, recycle)[0], claim{name: "data", class: x.namespace}
	var tenancies []*corev1.PersistentVolume
	for range 2 {
		tenancies = append(tenancies, x.bindWithoutPod(c))
		x.putOnServer(static.path, "64K")
		x.kubectl("delete", "pvc", c.name)
		x.waitPhase(corev1.VolumeAvailable, static.name)
		if left := x.must(x.NFS.Run(x.ctx, "ls", "-A", static.path)); left != "" {
			t.Fatalf("the PV is Available with %s", left)
		}
	}
	x.wantScrubbed(tenancies...)
}

func TestRecycleNeverTouchesANewPVOnTheSamePath(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	static, c := x.newStaticPVs(1, recycle)[0], claim{name: "data", class: x.namespace}
	old := x.bindWithoutPod(c)
	x.putOnServer(static.path, "8M")
	x.deleteClaims(c)
	x.eventually("the scrub has taken the file in hand", func() error {
		_, err := x.NFS.Run(x.ctx, "test", "!", "-e", static.path+"/data")
		return err
	})

	x.kubectl("delete", "pv", static.name, "--wait=false")
	x.kubectl("patch", "pv", static.name, "--patch", noFinalizers)
	x.waitGone(old)
	x.applyStaticPVs(recycle, static)
	x.bindWithoutPod(claim{name: "next", class: x.namespace})
	x.must(x.NFS.Shell(x.ctx, `echo new >"$1/data"; chown nobody "$1/data"`, static.path))
	x.waitEvent("default", static.name, "ScrubFailed", "nothing more is taken")
	if have := x.must(x.NFS.Shell(x.ctx, `cd "$1"; ls -A; cat data`, static.path)); have != "data\nnew" || x.pv(static.name).Status.Phase != corev1.VolumeBound {
		t.Errorf("the new PV is %s, with %q", x.pv(static.name).Status.Phase, have)
	}

	// The old tenant's files are gone, but nothing can vouch for the rest of the PV.
	if n, signed := x.canaries(foreignShare), x.certificatesOn(x.NFS.Machine); n > 0 || len(signed) > 0 {
		t.Errorf("the server has %d canaries, and the certificates %+v", n, signed)
	}
	x.operate(0, saying("abandoned"), "abandon", c.name, "--reason", "its PV was replaced", "--yes")
}

func TestRestoreAsAnotherShapeIsRefusedAndOnAnotherNodeIsScheduledAgain(t *testing.T) {
	t.Parallel()
	x := newTenant(t)
	block, ext4 := claim{name: "block", class: localClass, block: true}, claim{name: "ext4", class: "local-ext4"}
	first := x.runPod("first", x.A, block, ext4)
	filled := first.fill()
	first.stop()
	x.snapshot(block, ext4)

	x.startPod("as-filesystem", x.A, claim{name: "as-filesystem", class: ext4.class, restoreOf: block.name})
	x.startPod("as-xfs", x.A, claim{name: "as-xfs", class: "local-xfs", restoreOf: ext4.name, size: xfsSize})
	elsewhere := claim{name: "elsewhere", class: ext4.class, restoreOf: ext4.name}
	x.createClaims(elsewhere)
	x.kubectl("annotate", "pvc", elsewhere.name, selectedNode+"="+x.B.Name)
	x.waitEvent(x.namespace, "as-filesystem", "ProvisioningFailed", "mode")
	x.waitEvent(x.namespace, "as-xfs", "ProvisioningFailed", "cannot become image with xfs")
	x.waitEvent(x.namespace, "elsewhere", "ProvisioningFailed", "a copy stays on its source's node")
	for _, name := range x.data() {
		if strings.Contains(name, "_as-") {
			t.Errorf("a refused restore left %s", name)
		}
	}

	x.runPod("again", x.A, elsewhere).wantChecksums(filled)
}
