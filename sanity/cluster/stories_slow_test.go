//go:build cluster && slow

package cluster

import (
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// runMariaDBs runs a server on each claim, on the nodes in turn, and waits until all answer.
func (x *tenant) runMariaDBs(claims []claim) (pods []*pod) {
	for i, c := range claims {
		pods = append(pods, x.startMariaDB(c, []kube.Node{x.A, x.B}[i%2]))
	}
	for _, p := range pods {
		p.waitMariaDB()
	}
	return pods
}

func (x *tenant) startMariaDB(c claim, node kube.Node) *pod {
	p := &pod{x, c.name, node, []claim{c}}
	object := p.object()
	main := &object.Spec.Containers[0]
	main.Image, main.Command, main.VolumeMounts[0].MountPath = kube.MariaDB, nil, "/var/lib/mysql"
	p.create(object)
	return p
}

func (p *pod) waitMariaDB() *pod {
	p.waitRunning()
	p.inMariaDB(`for i in $(seq 100); do [ -S /run/mysqld/mysqld.sock ] && break; sleep 3; done`)
	return p
}

// inMariaDB is sh for that image, whose shell has no pipefail.
func (p *pod) inMariaDB(script string, args ...string) string {
	p.t.Helper()
	return p.must(p.Exec(p.ctx, p.namespace, p.name, script, args...))
}

// mariaDB runs a server on each claim, and commits canary rows to it.
func mariaDB(x *tenant, claims []claim) {
	for _, p := range x.runMariaDBs(claims) {
		p.inMariaDB(`mariadb -u root -e "CREATE DATABASE shop; USE shop; CREATE TABLE customers (secret TEXT);
			INSERT INTO customers SELECT '$1' FROM seq_1_to_1000; FLUSH TABLES customers FOR EXPORT"`, x.canary())
	}
}

func TestStaticPVOfMariaDBIsNeverAvailableBeforeItIsClean(t *testing.T) {
	newFastTenant(t).recycleEight(mariaDB)
}

func TestDynamicPVOfMariaDBNeverGoesBeforeItsCertificate(t *testing.T) {
	newFastTenant(t).deleteEight(mariaDB)
}

// newFastTenant has the slow pool scrub eight databases in a minute or so.
func newFastTenant(t *testing.T) *tenant {
	x := newBareTenant(t)
	x.reinstall(standardValues, "--set=pools[1].scrub.bytesPerSecond=4Mi")
	return x
}

// reinstall changes the installation until the end of the test.
func (x *tenant) reinstall(args ...string) {
	x.t.Helper()
	x.t.Cleanup(func() { x.install(standardValues) })
	x.install(args...)
}

func TestDeadNodeDoesNotHoldAVolumeAtTheUsualLease(t *testing.T) {
	x := newTenant(t)
	const lease = 90 * time.Second
	t.Cleanup(func() { x.check(x.NFS.SetLease(x.ctx, kube.DefaultLease)) })
	x.check(x.NFS.SetLease(x.ctx, lease))
	x.takeOverFromDeadNode(lease)
}

// With a time-out of a second, the provisioner asks after about 70 s and then
// after 135 s. The scrub ends in between, when no call waits for it.
func TestPVDoesNotWaitForTheProvisionersBackOff(t *testing.T) {
	x := newTenant(t)
	timeout := func(value string) {
		x.must(x.Kubectl(x.ctx, "patch", "deployment", "cleanslate-nfs-controller", "--namespace", driverNamespace, "--type=json",
			`--patch=[{"op": "replace", "path": "/spec/template/spec/containers/1/args/1", "value": "--timeout=`+value+`"}]`))
		x.waitDriver()
	}
	t.Cleanup(func() { timeout("5m") })
	timeout("1s")
	if x.deleteSlowly("22M") > 15*time.Second {
		t.Error("the PV has waited for the provisioner's back-off")
	}
}
