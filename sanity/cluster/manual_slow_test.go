//go:build cluster && slow

package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

func TestTheManualsCommandsWorkAsWritten(t *testing.T) {
	x := newBareTenant(t)
	x.eventually("earlier tests have left no PV", func() error {
		if left := x.kubectl("get", "pv", "--output=name"); left != "" {
			return errors.New(left)
		}
		return nil
	})
	x.forgetInstallation()
	emptyCluster := func() {
		x.uninstall()
		x.must(x.Kubectl(x.ctx, "delete", "--ignore-not-found", "namespace", driverNamespace))
	}
	emptyCluster()
	beginner := newBareTenant(t).newReader(tutorial)
	beginner.installsAsInTheTutorial()
	beginner.finishesTheTutorial()
	emptyCluster()

	pages, err := fs.Glob(os.DirFS(x.Checkout), "docs/*.md")
	x.check(err)
	pages = slices.DeleteFunc(pages, func(page string) bool { return page == tutorial || page == tenantsPage || page == movingPage })
	r := x.newReader(append(pages, "README.md")...)

	r.becomeShop()
	r.installsWithoutNFS()
	r.losesAPool()
	x.uninstall()
	x.forgetPools("*")

	share := x.must(x.NFS.NewShare(x.ctx, lab.ExportOptions{Size: 16 << 30, Squash: lab.RootSquash}))
	r.name("/export/k8s", share)
	r.becomeShop()
	r.sh(r.take("helm install", "nfs.server"))
	x.waitDriver()
	r.undoesADeleteAndProvesTheNext()
	r.movesIn(share)
	r.uninstalls(share)
	r.installsWithoutHelm("local.yaml", localImageClass)
	r.installsWithoutHelm("nfs.yaml", nfsClass)
	r.setsUpAServer(share)

	// These build or test the checkout.
	for _, block := range r.unread {
		if !regexp.MustCompile(`^(go|make|docker|sudo env .* \.ci/test-all)\s`).MatchString(block) {
			t.Errorf("this block of the manual was not run:\n%s", block)
		}
	}
}

func (r *reader) becomeShop() {
	r.tenant = newBareTenant(r.t)
	r.name("shop", r.namespace)
}

func (r *reader) installsWithoutNFS() {
	r.follow("openssl genpkey", "secret/cleanslate-signing-key created")
	r.follow("pod-security", "labeled")
	r.sh(r.take("helm install", "v0.1.0\n"))
	r.waitDriver()
	r.follow("helm upgrade", "The scrub waits 72h")
	r.waitDriver()
	r.sh(`kubectl cleanslate keys show | openssl pkey -pubin | cmp - <(openssl pkey -in key.pem -pubout)`)

	r.sh(fmt.Sprintf(`sed 's|docker.io/library/busybox:.*|%s|; s|1Gi|64Mi|' deploy/examples/claim.yaml | kubectl apply --namespace %s -f -`, kube.Busybox, r.namespace))
	writer, example := &pod{tenant: r.tenant, name: "writer"}, claim{name: "data"}
	writer.waitRunning()
	writer.stop()
	pv := r.bound(example)
	r.releaseClaim(example, pv)
	r.operateOK("delete", pv.Name, "--now", "--yes")
}

func (r *reader) losesAPool() {
	c := claim{name: "db", class: localClass}
	r.releaseClaim(c, r.bindWithoutPod(c))
	// The pods have the pool's directory mounted, so what is in it has to move.
	const swap = `cd "$1"; mkdir "$2"; mv .cleanslate cleanslate-volumes "$2"`
	r.must(r.A.Shell(r.ctx, swap, localPool, "../lost"))
	const swapBack = swap + `; mv ../lost/.cleanslate ../lost/* .; rm -r ../lost "$2"; find /var/lib/cleanslate-state -name local.json -delete`
	r.t.Cleanup(func() { r.must(r.A.Shell(r.ctx, swapBack, localPool, "../replacement")) })

	r.follow("abandon shop/db", "abandoned")
	r.follow("pools declare-lost", "abandoned", "was scrapped")
	r.t.Cleanup(func() {
		r.forgetLosses()
	})
	r.follow("pools replace", "Dropped the pin")
	c.name = "new"
	pv := r.bindWithoutPod(c)
	r.releaseClaim(c, pv)
	r.operateOK("delete", pv.Name, "--now", "--yes")
}

func (r *reader) undoesADeleteAndProvesTheNext() {
	c := claim{name: "db", class: nfsClass}
	pv := r.bindWithoutPod(c)
	r.follow("keys show")
	r.follow("explain shop/db", "it waits for nothing", "keeps this node out")
	r.follow("unhold shop/db", "is on hold", "Lifted the hold")
	r.follow("manifests > pvs.yaml", "persistentvolume/")
	r.releaseClaim(c, pv)
	r.follow("restore shop/db")
	r.releaseClaim(c, pv)
	r.follow("delete shop/db --now", "scrubbed")

	r.name("show PV", "show "+pv.Name)
	r.name("--before 2028", "--before 2128")
	r.follow("keys rotate")
	r.follow("certificates list", pv.Name)
	r.follow("--statement", "Its check will end in")
	r.follow("--key trusted.pem", "2 of 2", pv.Name, "This bundle is unchanged", "was scrapped") // the lost pool may have held the tenant's data
	r.follow("create clusterrolebinding", "created")
	r.t.Cleanup(func() { r.kubectl("delete", "clusterrolebinding", "auditors") })
	r.waitCopies("db")
	r.follow("get erasurecertificates", "scrubbed")
	r.sh(`kubectl cleanslate certificates show ` + pv.Name + ` -o json >certificate.json; openssl pkey -pubin -in trusted.pem -out key.pem`)
	r.follow("openssl pkeyutl", "Signature Verified Successfully")
}

func (r *reader) movesIn(share string) {
	r.must(r.NFS.Run(r.ctx, "install", "-d", "-m777", share+"/old-db", share+"/pv0001", share+"/archived-orders"))
	r.follow("cleanslate import", "created")
	r.follow("reclaim directory", "scrubbed", "archived-orders")
	r.applyStaticPVs("", staticPV{"pv0001", share + "/pv0001"})
	r.follow("reclaim recycle")
	r.wantExplained("pv0001", "opted-in")
}

func (r *reader) uninstalls(share string) {
	r.follow("uninstall --keep", "certificates.tar.gz")

	pv := r.bindWithoutPod(claim{name: "last", class: nfsClass})
	installation := r.sh(`kubectl cleanslate volumes ` + pv.Name + ` -o yaml | sed -n 's/^ *installation: //p' | tr -d '"'`)
	r.uninstall()
	r.name("--installation ID", "--installation "+installation)
	r.on(r.A.Machine, fmt.Sprintf(`echo 'pools: [{name: nas, nfs: {server: %s, share: %s}}]' >pools.yaml`, kube.NFSAddress, share))
	r.on(r.A.Machine, r.setUp+r.take("--config pools.yaml"))
	r.must(r.NFS.Run(r.ctx, "ls", share+"/.cleanslate/certificates/"+pv.Spec.CSI.VolumeHandle+".json"))
	r.forgetPVs(pv)
}

func (r *reader) installsWithoutHelm(manifest, class string) {
	text, err := os.ReadFile(filepath.Join(r.dir, "deploy", "manifests", manifest))
	r.check(err)
	r.check(os.WriteFile(filepath.Join(r.dir, manifest), []byte(strings.NewReplacer(r.names...).Replace(string(text))), 0o644))
	// Helm would refuse to install over what is left.
	defer r.uninstall()
	defer r.sh("kubectl delete --ignore-not-found -f " + manifest)
	r.sh("kubectl apply -f deploy/manifests/namespace.yaml -f " + manifest)
	r.waitDriver()
	c := claim{name: class, class: class}
	pv := r.bindWithoutPod(c)
	r.deleteClaims(c)
	r.waitGone(pv)
}

//nolint:misspell // the program is named so
func (r *reader) setsUpAServer(share string) {
	own := r.must(r.NFS.Run(r.ctx, "realpath", share)) + "/own"
	r.name("/export/k8s", own)
	if out := r.on(r.NFS.Machine, r.take("exportfs")+"exportfs -s"); !strings.Contains(out, own) {
		r.t.Errorf("the server exports\n%s", out)
	}
}

// on runs a script on a machine, in a directory that has the binary in bin/.
// What the script mounts goes with it.
func (r *reader) on(m kube.Machine, script string) string {
	r.t.Helper()
	return r.must(m.Shell(r.ctx, `mkdir -p /var/tmp/reader/bin; cd /var/tmp/reader; PATH=/usr/local/bin:$PATH
		ln -sf "$1" bin/cleanslate
		yes yes | unshare --mount sh -ec "$2" 2>&1`, r.program("cleanslate"), script))
}
