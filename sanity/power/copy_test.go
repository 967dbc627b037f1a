//go:build lab

package power

import (
	"context"
	"errors"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestAPowerCutDuringACopyFailsTheSnapshotAndLosesNoWrite(t *testing.T) {
	lab.Require(t, lab.Check("lvm"))
	physical := blankDisk(t, 96*rig.MiB)
	m := newMachine(t, physical)
	tenants := slices.Concat(m.tenants(m.addLVMPool(physical, "/dev/vda"), rig.Block), m.tenants(m.addLocalPool(), rig.Block))
	m.startDriver()
	for _, n := range tenants {
		n.fill(false)
	}
	together(t, tenants, (*tenant).finish)
	m.guest.Kill()
	m.settings = "scrub: {bytesPerSecond: 1Ki}" // so that no copy ends
	m.boot()

	later, snapshots := audit.NewCanary(), map[*claim]string{}
	for _, n := range tenants {
		c, ctx := n.claims[0], rig.Context(t)
		rig.Check(t, m.Publish(ctx, c.Volume, "/run/"+c.Name))
		s, err := m.BeginSnapshot(ctx, c.Name, c.ID, nil)
		rig.Check(t, errors.Join(err, m.write(ctx, c.Volume, "/run/"+c.Name, later)))
		snapshots[c] = s.GetSnapshotId()
	}
	m.guest.Kill()
	checkDisks(t, m, tenants) // which finds the overwritten data, in the stores
	m.settings = ""
	m.boot()

	for c, snapshot := range snapshots {
		ctx := rig.Context(t)
		rig.Check(t, m.verify(ctx, c.Volume, later))
		rig.WantCode(t, rig.UntilDone(ctx, func() error { _, err := m.Snapshot(ctx, c.Name, c.ID, nil); return err }), codes.FailedPrecondition, "is not taken again")
		rig.Check(t, m.DeleteSnapshot(ctx, snapshot))
	}
	together(t, tenants, func(n *tenant, ctx context.Context) error {
		n.secrets = append(n.secrets, &secret{canary: later, holders: n.claims})
		n.delete(n.claims[0])
		return n.finish(ctx)
	})
	m.wantNothingLeft()
	checkDisks(t, m, tenants)
}
