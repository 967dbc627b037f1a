//go:build lab

package nfs

import (
	"strconv"
	"testing"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// The first snapshot fills the controller's cache with sizes, modes and names.
func TestASnapshotHasWhatAnotherNodeWroteSinceTheLastOne(t *testing.T) {
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	a, b := startDriver(t, nodeA, "node", e.pool()), startDriver(t, nodeB, "controller", e.pool("actimeo=3600"))
	v := b.mustCreate("source", directory)
	for i, change := range []string{
		`mkdir deep; for f in grows shrinks fills mode replaced; do echo old data >deep/$f; done; : >deep/fills`,
		`cd deep; seq 9000 >>grows; echo >shrinks; echo new >fills; chmod 600 mode; echo another file >new; mv new replaced`,
		`chmod 757 .; cd deep; seq 9000 >>grows`,
	} {
		sh(t, nodeA, `cd "$1"; `+change, a.mustPublish(v))
		a.mustUnpublish(v)
		snapshot, err := b.snapshot("snapshot-"+strconv.Itoa(i), v)
		lab.Require(t, err)
		withRoot := func(dir string) string { return e.describe(dir) + e.sh(`stat -c '%a %u:%g %y' "$1"`, dir) }
		equal(t, "the snapshot after "+change, withRoot(e.pathOf(snapshot)), withRoot(e.pathOf(v.id)))
	}
}

func TestADeleteDropsAReservationThatAnotherNodeRaised(t *testing.T) {
	t.Parallel()
	e := newExport(t, lab.ExportOptions{})
	b := startDriver(t, nodeB, "controller", e.pool("actimeo=3600"))
	v := b.mustCreate("grown", rawImage)
	// A node that crashes in a growth has renamed the entry, and not yet recorded the size.
	e.sh(`set -- .cleanslate/ledger/*; mv "$1" "${1}0"`)
	lab.Require(t, b.delete(v))
	equal(t, "the ledger", e.sh(`ls .cleanslate/ledger`), "")
}
