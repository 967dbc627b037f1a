//go:build lab

package nfs

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// privateFiles has three tenants close their files to everyone, in $1.
const privateFiles = `cd "$1"
	for uid in 27 1000 70000; do
		setpriv --reuid $uid --regid $uid --clear-groups sh -euc '
			umask 077; mkdir -p "$1/deep"; cd "$1"
			for f in plain deep/read-only deep/closed; do yes "$2" | head -c 9000 >$f; done
			ln plain deep/link; ln -s plain symlink
			chmod 400 deep/read-only; chmod 0 deep/closed; chmod 500 deep' sh "of-$uid" "$2"
	done`

// describe gives all that a copy of a directory must keep.
func (e export) describe(dir string) string {
	linkTime := "%T@"
	if machines.Server.Kind == lab.Ganesha { // which ignores a request to set it
		linkTime = ""
	}
	return e.sh(`cd "$1"; find . -mindepth 1 -printf '%p %y %m %U:%G %n ' \( -type l -printf "$2 %l\n" -o -printf '%T@\n' \) | sort
		find . -type f | sort | xargs cksum`, dir, linkTime)
}

func TestPrivateFilesAreCopiedAndScrubbedUnderEachSquash(t *testing.T) {
	t.Parallel()
	for _, squash := range []lab.Squash{lab.NoRootSquash, lab.RootSquash, lab.AllSquash} {
		t.Run(string(squash), func(t *testing.T) {
			t.Parallel()
			e := newExport(t, lab.ExportOptions{Squash: squash})
			a, b := startDriver(t, nodeA, "node", e.pool()), startDriver(t, nodeB, "controller", e.pool())
			v, canary := b.mustCreate("private", directory), newCanary()
			sh(t, nodeA, privateFiles, a.mustPublish(v), canary)
			a.mustUnpublish(v)
			path := e.pathOf(v.id)
			if squash != lab.NoRootSquash {
				// A copy leaves its source as it is, so it cannot open up a file as a scrub does.
				_, err := b.snapshot("incomplete", v)
				fails(t, err, codes.FailedPrecondition, "deep/closed", "change its owner or mode")
				e.sh(`chmod 400 "$1"/*/deep/closed`, path)
			}
			want := e.describe(path)
			e.planted(canary)

			snapshot, err := b.snapshot("copy", v)
			lab.Require(t, err)
			restoring := directory
			restoring.snapshot = snapshot
			restored := b.mustCreate("restored", restoring)
			equal(t, "the restored volume", e.describe(e.pathOf(restored.id)), want)
			equal(t, "the source", e.describe(path), want)
			lab.Require(t, b.delete(restored))
			lab.Require(t, b.deleteSnapshot(snapshot))
			e.certified(snapshot, certificate.Scrubbed)

			// Only someone on the server can make a file of the real root.
			e.sh(`umask 077; yes "$2" | head -c 9000 >"$1/of-root"`, path, canary)
			if squash != lab.NoRootSquash {
				_, err := b.snapshot("incomplete", v)
				fails(t, err, codes.FailedPrecondition, "of-root")
				e.sh(`chmod 0 "$1"/*/deep/closed`, path)
				fails(t, b.delete(v), codes.FailedPrecondition, "of-root", "root_squash")
				equal(t, "files left", e.sh(`find cleanslate-volumes -type f -printf %f`), "of-root")
				e.sh(`test ! -e ".cleanslate/certificates/$1.json"; chown 65534 cleanslate-volumes/.*/of-root`, v.id)
			}
			lab.Require(t, b.delete(v))
			e.certified(v.id, certificate.Scrubbed)
			equal(t, "canaries", e.onDisk(canary), 0)
			equal(t, "the pool holds", e.holds(), "")
		})
	}
}

func TestAPoolActsAsTheUserThatItNames(t *testing.T) {
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	e.sh(`chown 1500:1600 .; chmod 700 .`)
	p := e.pool()
	b := startDriver(t, nodeB, "controller", p)
	_, err := b.create("denied", directory)
	fails(t, err, codes.Unavailable, "permission denied", "uid and gid")

	p.NFS.UID, p.NFS.GID = 1500, 1600
	b.configure(p)
	b.restart()
	a := startDriver(t, nodeA, "node", p)
	for _, c := range []class{rawImage, ext4Image, directory} {
		v, canary := b.mustCreate(c.Name, c), newCanary()
		fill(t, nodeA, c.dataIn(a.mustPublish(v)), canary)
		lab.Require(t, a.stats(v))
		fails(t, b.delete(v), codes.FailedPrecondition, "in use on node a")
		equal(t, "files of other owners", e.sh(`find . ! -name data ! \( -uid 1500 -gid 1600 \)`), "")
		a.mustUnpublish(v)
		e.planted(canary)
		lab.Require(t, b.delete(v))
		equal(t, "canaries", e.onDisk(canary), 0)
	}
}
