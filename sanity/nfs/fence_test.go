//go:build lab

package nfs

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// unhurried paces a writer that only has to be there.
const unhurried = 200 * time.Millisecond

func TestNoWriteOfACutOffNodeLandsAfterTheNewHoldersFirst(t *testing.T) {
	_, a, b := twoNodes(t)
	v := b.mustCreate("fenced", rawImage)
	var takeovers []time.Duration
	for round := range fenceRounds {
		ofA, ofB := fmt.Sprintf("a%03d.", round), fmt.Sprintf("b%03d.", round)
		w := startWriter(t, nodeA, a.mustPublish(v), ofA, 0)
		restarted := round%2 == 1
		if restarted {
			a.restart()
			fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
			w.awaitSynced(w.last("synced") + slots)
		}

		start := time.Now()
		restore := cut(t, nodeA)
		device := b.mustPublish(v)
		took := time.Since(start).Round(100 * time.Millisecond)
		takeovers = append(takeovers, took)
		t.Logf("round %d (a's driver restarted: %t): b had the volume after %v", round+1, restarted, took)
		if promised := machines.Server.Lease + 20*time.Second; took > promised {
			t.Errorf("that is more than %v", promised)
		}
		holdsBlocks(t, nodeB, device, ofA, w.last("synced"))
		fill(t, nodeB, device, ofB)

		restore()
		failed := w.end()
		holdsBlocks(t, nodeB, device, ofB, slots-1)
		if failed < slots {
			t.Fatalf("only %d of a's writes failed, so it took some for done", failed)
		}
		a.awaitDropped(v)
		b.mustUnpublish(v)
	}
	slices.Sort(takeovers)
	t.Logf("takeover with a lease of %v: least %v, median %v, most %v",
		machines.Server.Lease, takeovers[0], takeovers[len(takeovers)/2], takeovers[len(takeovers)-1])
}

func TestALiveHolderIsNamedAndKeepsItsVolume(t *testing.T) {
	t.Parallel()
	e, a, b := twoNodes(t)
	for _, c := range []class{rawImage, ext4Image, directory} {
		v, canary := b.mustCreate(c.Name, c), newCanary()
		data := c.dataIn(a.mustPublish(v))
		fill(t, nodeA, data, canary)

		fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
		fails(t, a.delete(v), codes.FailedPrecondition, "in use on node a")
		var start time.Time
		eventually(t, "a second node is refused", func() error {
			start = time.Now()
			return mismatch(b.within(brief).publish(v), codes.FailedPrecondition, "in use on node a")
		})
		if waited := time.Since(start); waited < brief/2 {
			t.Errorf("%s: the second node waited only %v", c.Name, waited)
		}
		holdsBlocks(t, nodeA, data, canary, slots-1)

		waiting := inBackground(func() error { return b.publish(v) })
		a.mustUnpublish(v)
		lab.Require(t, <-waiting)
		holdsBlocks(t, nodeB, c.dataIn(b.target(v)), canary, slots-1)
		b.mustUnpublish(v)
		e.planted(canary)
		lab.Require(t, b.delete(v))
		equal(t, "canaries after the delete of "+c.Name, e.onDisk(canary), 0)
	}
	equal(t, "the pool holds", e.holds(), "")
}

func TestASharedDirectoryIsKeptUntilItsLastNodeLetsGo(t *testing.T) {
	t.Parallel()
	e, a, b := twoNodes(t)
	v := b.mustCreate("shared", sharedDirectory)
	fill(t, nodeA, a.mustPublish(v)+"/data", "of a")
	holdsBlocks(t, nodeB, b.mustPublish(v)+"/data", "of a", slots-1)
	b.mustUnpublish(v)
	fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
	b.mustPublish(v)
	a.mustUnpublish(v)
	fails(t, a.delete(v), codes.FailedPrecondition, "in use on node b")
	b.mustUnpublish(v)
	lab.Require(t, a.delete(v))
	e.certified(v.id, certificate.Scrubbed)
}

// One cut serves all that a node can come back to.
func TestANodeComesBackFromALostLease(t *testing.T) {
	e, a, b := twoNodes(t)
	var (
		deletedImage     = b.mustCreate("deleted-image", rawImage)
		deletedDirectory = b.mustCreate("deleted-directory", directory)
		movedFilesystem  = b.mustCreate("moved-filesystem", ext4Image)
		movedDirectory   = b.mustCreate("moved-directory", directory)
		keptOpen         = b.mustCreate("kept-open", rawImage)
		shared           = b.mustCreate("shared", sharedDirectory)
		inImage, inFile  = newCanary(), newCanary()
	)
	fill(t, nodeA, a.mustPublish(movedFilesystem)+"/data", "synced")
	a.mustPublish(movedDirectory)
	a.mustPublish(shared)
	imageWriter := startWriter(t, nodeA, a.mustPublish(deletedImage), inImage, unhurried)
	fileWriter := startWriter(t, nodeA, a.mustPublish(deletedDirectory)+"/data", inFile, unhurried)
	stubborn := startWriter(t, nodeA, a.mustPublish(keptOpen), "stale", unhurried)
	e.planted(inImage)
	e.planted(inFile)

	restore := cut(t, nodeA)
	for _, v := range []volume{deletedImage, deletedDirectory} {
		eventually(t, "the delete waits out the lease", func() error { return b.delete(v) })
	}
	holdsBlocks(t, nodeB, b.mustPublish(movedFilesystem)+"/data", "synced", slots-1)
	fill(t, nodeB, b.target(movedFilesystem)+"/data", "newer")
	b.mustPublish(movedDirectory)
	fill(t, nodeB, b.mustPublish(keptOpen), "fresh")
	restore()

	t.Log("writers to deleted volumes leave nothing")
	imageWriter.end()
	fileWriter.end()
	a.awaitDropped(deletedImage)
	a.awaitDropped(deletedDirectory)
	equal(t, "canaries of the image", e.onDisk(inImage), 0)
	equal(t, "canaries of the directory", e.onDisk(inFile), 0)
	for _, v := range []volume{deletedImage, deletedDirectory} {
		e.certified(v.id, certificate.Scrubbed)
		equal(t, "left of "+v.name, e.sh(`find cleanslate-volumes -name "*$1*" -o -name '.nfs*'`, rig.Token(v.id)), "")
		fails(t, a.publish(v), codes.NotFound)
	}

	t.Log("what has moved is given up, and can be used again")
	for _, v := range []volume{movedFilesystem, movedDirectory} {
		a.awaitDropped(v)
		a.awaitLog("node a lost its lock on volume " + v.name)
		fails(t, a.delete(v), codes.FailedPrecondition, "in use on node b")
		b.mustUnpublish(v)
		a.mustPublish(v)
	}
	holdsBlocks(t, nodeA, a.target(movedFilesystem)+"/data", "newer", slots-1)

	t.Log("a stale device is not handed to another pod, and goes with the last")
	a.awaitLog("node a lost its lock on volume " + keptOpen.name)
	fails(t, a.publishAt(keptOpen, a.target(keptOpen)+"-2"), codes.FailedPrecondition, "lost its lock", "delete the pods")
	if err := a.publish(keptOpen); err == nil {
		t.Error("a publish to the stale target was answered with OK")
	}
	stubborn.end()
	a.awaitDropped(keptOpen)
	holdsBlocks(t, nodeB, b.target(keptOpen), "fresh", slots-1)

	t.Log("a directory's lock that no one wanted is taken afresh")
	equal(t, "devices and targets of the shared directory", a.attached(shared), "1 1")
	fails(t, b.delete(shared), codes.FailedPrecondition, "in use on node a")
}

func TestServerRestartsKeepTheLockWithItsRightfulHolder(t *testing.T) {
	_, a, b := twoNodes(t)
	kept, lost := b.mustCreate("kept", rawImage), b.mustCreate("lost", rawImage)
	fill(t, nodeB, b.mustPublish(kept), "before")
	w := startWriter(t, nodeA, a.mustPublish(lost), "of a", unhurried)

	restore := cut(t, nodeA)
	lab.Require(t, machines.Server.Restart(t.Context()))
	device := b.mustPublish(lost)
	holdsBlocks(t, nodeB, device, "of a", w.last("synced"))
	fill(t, nodeB, device, "of b")
	restore()
	w.end()
	holdsBlocks(t, nodeB, device, "of b", slots-1)
	fails(t, a.delete(kept), codes.FailedPrecondition, "in use on node b")
	fill(t, nodeB, b.target(kept), "after")

	// Had a kept its stale device, its kernel would now reclaim the lock.
	a.awaitDropped(lost)
	lab.Require(t, machines.Server.Restart(t.Context()))
	lab.Require(t, a.capacity())
	fill(t, nodeB, device, "still of b")
	fails(t, a.delete(lost), codes.FailedPrecondition, "in use on node b")
}

// The server keeps a silent client's locks until someone asks for something
// that it holds. A look at the pool must not be such a question.
func TestLookingAtAPoolLeavesACutOffNodeItsLocks(t *testing.T) {
	needKernelServer(t, "which keeps a silent client's locks")
	_, a, b := twoNodes(t)
	v := b.mustCreate("left-alone", rawImage)
	w := startWriter(t, nodeA, a.mustPublish(v), "of a", unhurried)

	restore := cut(t, nodeA)
	eventually(t, "the lease runs out", func() error {
		_, err := machines.ServerGuest.Shell(t.Context(), `
			grep -l 'name: "Linux NFSv4.2 a"' /proc/fs/nfsd/clients/*/info | xargs -r cat | grep 'status: courtesy'`)
		return err
	})
	lab.Require(t, b.capacity())
	equal(t, "volumes listed", len(b.list()), 1)
	lab.Require(t, b.validate(v))
	// So large that the pool has to count what every image has used.
	large := rawImage
	large.size = 300 * mib
	b.mustCreate("another", large)
	restore()

	equal(t, "failed writes", w.end(), 0)
	fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
}

// Under a delegation the client grants locks by itself, once for each superblock.
func TestASecondMountOnOneHostDoesNotGetPastTheLock(t *testing.T) {
	needKernelServer(t, "which grants delegations")
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	controller := startDriver(t, nodeA, "controller", e.pool("actimeo=7"))
	node := startDriver(t, nodeA, "node", e.pool())
	v, canary := controller.mustCreate("twice", rawImage), newCanary()
	image := e.pathOf(v.id)
	inode := e.sh(`stat -c %i "$1"`, image)
	eventually(t, "the server grants a delegation", func() error {
		sh(t, nodeA, `: <>"$1"`, node.mountOf("nas")+"/"+image)
		_, err := machines.ServerGuest.Shell(t.Context(), `grep -h 'type: deleg' /proc/fs/nfsd/clients/*/states | grep ":$1\"" | grep "$2"`, inode, rig.Token(v.id))
		return err
	})
	if devices := strings.Fields(sh(t, nodeA, `stat -c %d "$@"`, node.mountOf("nas"), controller.mountOf("nas"))); devices[0] == devices[1] {
		t.Fatal("the two mounts share a superblock")
	}
	fill(t, nodeA, node.mustPublish(v), canary)
	fails(t, controller.delete(v), codes.FailedPrecondition, "in use on node a")
	holdsBlocks(t, nodeA, node.target(v), canary, slots-1)
}

func TestASecondHostWithOneNameIsRefusedUntilItHasAnIdentifier(t *testing.T) {
	needKernelServer(t, "on which no other test uses version 4.1")
	// A client is named when it first meets a server, and no other test leaves
	// one with this version.
	e := newExport(t, lab.ExportOptions{})
	const identifier = "/sys/module/nfs/parameters/nfs4_unique_id"
	t.Cleanup(func() { sh(t, nodeB, `hostname b; printf '\0' >"$1"`, identifier) })
	sh(t, nodeB, `hostname a`)
	a := startDriver(t, nodeA, "all", e.pool("nfsvers=4.1"))
	v := a.mustCreate("contested", rawImage)
	b := startDriver(t, nodeB, "all", e.pool("nfsvers=4.1"))
	fails(t, b.publish(v), codes.FailedPrecondition, "nodes b and a are one client", "nfs4_unique_id")

	device := a.mustPublish(v)
	b.restart()
	fails(t, b.delete(v), codes.FailedPrecondition, "one client")
	fill(t, nodeA, device, "undisturbed")

	sh(t, nodeB, `printf b >"$1"`, identifier)
	fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
	holdsBlocks(t, nodeA, device, "undisturbed", slots-1)
}

func TestAnImageThatIsMovedIsFollowedByItsLockAndNeverMadeAgain(t *testing.T) {
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	slow := e.pool()
	slow.Scrub.BytesPerSecond = 1 << 10
	a, b := startDriver(t, nodeA, "node", e.pool()), startDriver(t, nodeB, "all", slow)
	// It is small, because before NFS 4.2 a scrub reads the holes too, at the pool's rate.
	v, canary := b.mustCreate("moved", class{Kind: rig.Block, size: mib}), newCanary()
	device, image := b.mustPublish(v), e.pathOf(v.id)

	e.sh(`mv "$1" away`, image)
	fill(t, nodeB, device, canary)
	fails(t, a.publish(v), codes.NotFound, "never made again empty")
	e.sh(`test ! -e "$1"; mv away "$1"`, image)

	t.Log("a publish that waited for the lock finds that a scrub has begun")
	waiting := inBackground(func() error { return a.publish(v) })
	eventually(t, "a's publish has read the record", func() error {
		_, err := nodeA.Shell(t.Context(), `ls -l /proc/"$1"/fd | grep /records/`, fmt.Sprint(a.process.Pid))
		return err
	})
	a.signal(syscall.SIGSTOP)
	b.mustUnpublish(v)
	eventually(t, "the scrub begins", func() error { return mismatch(b.within(brief).delete(v), codes.Aborted, "scrubbing") })
	b.kill()
	a.signal(syscall.SIGCONT)
	fails(t, <-waiting, codes.FailedPrecondition, "its scrub has begun")
	equal(t, "devices and targets on a", a.attached(v), "0 0")

	t.Log("the scrub writes to the file that it locked, not to its name")
	slow.Scrub.BytesPerSecond = 16 << 10
	b.configure(slow)
	b.start()
	deleted := inBackground(func() error { return b.delete(v) })
	b.awaitLog("ScrubStarted")
	e.sh(`echo bystander >bystander; chmod 666 bystander; mv "$1" away; ln bystander "$1"`, image)
	lab.Require(t, <-deleted)
	equal(t, "the file that took the name", e.sh(`cat bystander`), "bystander")
	equal(t, "canaries", e.onDisk(canary), 0)
}
