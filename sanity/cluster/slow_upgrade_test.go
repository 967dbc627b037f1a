//go:build cluster && slow

package cluster

import (
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

func TestUpgradeAndRollbackKeepDataUnderAWriter(t *testing.T) {
	x := newTenant(t)
	p := x.runPod("writer", x.A, everyKind()...)
	filled, key := p.fill(), x.publicKey()
	p.keepWriting()
	intact := func(version string) {
		t.Helper()
		for _, driver := range x.driverPods() {
			for _, c := range driver.Spec.Containers {
				if tag, ours := strings.CutPrefix(c.Image, kube.Repository+":"); ours && tag != version {
					t.Errorf("pod %s runs %s, want the tag %s", driver.Name, c.Image, version)
				}
			}
		}
		p.wantBlocks(p, p.waitWritten())
		p.wantChecksums(filled)
		if !x.publicKey().Equal(key) {
			t.Error("the signing key has changed")
		}
	}

	x.install(standardValues, "--set", "image.tag="+kube.NextTag+",logLevel=2,nfs.scrub.concurrency=3,nfs.backupRetention=30 days")
	intact(kube.NextTag)
	x.helm("rollback", release)
	x.waitDriver()
	intact(kube.Tag)

	// The locks have outlived two sets of plugin pods.
	x.wantLocksHeld(p.claims[:4]...)
	for _, e := range x.events(x.namespace, p.name) {
		if e.Reason == "LockLost" {
			t.Errorf("the writer's pod has the event %q", e.Message)
		}
	}
}
