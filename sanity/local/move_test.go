package local

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestNoPodGetsEitherVolumeOfAMoveUntilTheCopyIsFoundEqual(t *testing.T) {
	testenv.NeedLoop(t)
	testenv.NeedTools(t, "mkfs.ext4")
	for _, kinds := range [][2]rig.Kind{{rig.Directory, rig.Ext4}, {rig.Ext4, rig.Directory}, {rig.Block, rig.Block}} {
		t.Run(kinds[0].Name+" to "+kinds[1].Name, func(t *testing.T) {
			t.Parallel()
			d, data := rig.Start(t, rig.Options{}), rig.Random(2*rig.MiB)
			from := d.MustCreate(t, kinds[0], 16*rig.MiB)
			d.Fill(t, from, data)
			m := d.BeginMove(t, from, kinds[1], 16*rig.MiB)
			rig.Check(t, m.Pass(false))
			for _, v := range []rig.Volume{from, m.To} {
				rig.WantCode(t, d.Publish(rig.Context(t), v, d.NewTarget()), codes.FailedPrecondition, "is being moved")
			}
			if err := m.Tell(api.EndMove, m.Target); !errors.Is(err, problem.Refused) {
				t.Fatalf("a copy that was not compared was let go: %v", err)
			}
			if r := d.Run(t, "restore", m.Name); r.Code != 4 || !strings.Contains(r.Stderr, "unfinished copy") {
				t.Fatalf("its restore gave %+v", r)
			}
			m.Finish()
			d.WantFilled(t, m.To, data)
			if err := m.Pass(false); !errors.Is(err, problem.Refused) {
				t.Fatalf("a late copy into a volume that pods have had gave %v", err)
			}
			if c := d.MustDelete(t, from); c.Successor.ID != m.To.ID {
				t.Errorf("the source's certificate names %+v", c.Successor)
			}
			d.WantFilled(t, m.To, data)
			d.MustDelete(t, m.To)
		})
	}
}

func TestAPublishedVolumeIsNotMoved(t *testing.T) {
	testenv.NeedLoop(t)
	d := rig.Start(t, rig.Options{})
	v := d.MustCreate(t, rig.Directory, 0)
	defer d.MustUnpublish(t, v, d.MustPublish(t, v))
	r := api.Request{Op: api.BeginMove, IDs: make([]record.ID, 1)}
	r.Move.Name = "new"
	rig.Check(t, r.IDs[0].UnmarshalText([]byte(v.ID)))
	if _, err := d.Ask(t, r); !errors.Is(err, problem.Refused) || !strings.Contains(err.Error(), "in use") {
		t.Errorf("got %v", err)
	}
}
