package agent

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// oneVolume makes a pool with a volume, and returns the options of its driver.
func oneVolume(t *testing.T) (volume.Options, record.ID) {
	c, err := config.ForDirectory(t.TempDir())
	check(t, err)
	h, err := wiring.New("node", t.TempDir(), c.Pools, pool.Controller)
	check(t, err)
	o, err := h.Options()
	check(t, err)
	class, err := volume.ParseClass(nil)
	check(t, err)
	v, err := volume.New(o).Create(t.Context(), volume.Request{Name: "db", Class: class, Size: volume.Range{Least: 1 << 20}})
	check(t, err)
	return o, v.ID
}

func do(t *testing.T, o volume.Options, r api.Request, id record.ID) error {
	t.Helper()
	r.IDs = []record.ID{id}
	reply, err := ForDriver(o).Call(t.Context(), r)
	check(t, err)
	return reply.Results[0].Fault.Err()
}

// A delete that the cluster has allowed may stall before it records its intent.
// A restore that succeeded meanwhile would hand a doomed volume to a claim.
func TestRestoreDoesNotSucceedBehindADeleteInFlight(t *testing.T) {
	o, id := oneVolume(t)
	operator := ForDriver(o)
	var meanwhile error
	o.BeforeDelete = func(ctx context.Context, r record.Record) (record.Claim, error) {
		_, meanwhile = operator.life.Restore(ctx, r.ID, record.Claim{})
		return record.Claim{}, nil
	}
	check(t, volume.New(o).Delete(t.Context(), record.KindVolume, id))
	if !errors.Is(meanwhile, problem.InProgress) {
		t.Errorf("during the delete, a restore gave %v", meanwhile)
	}
	if err := do(t, o, api.Request{Op: api.Restore}, id); !errors.Is(err, problem.NotFound) {
		t.Errorf("after the delete, a restore gave %v", err)
	}
}

func TestTheDriversGracePeriodGivesWayOnlyWhenAsked(t *testing.T) {
	for name, requests := range map[string][]api.Request{
		"delete --now": {{Op: api.Delete, Now: true}},
		"purge":        {{Op: api.EndGrace}, {Op: api.Delete}}, // the second stands for the sidecar's
	} {
		for _, deletedBefore := range []bool{false, true} {
			o, id := oneVolume(t)
			o.Grace = time.Hour
			if deletedBefore && !errors.Is(do(t, o, api.Request{Op: api.Delete}, id), problem.Refused) {
				t.Fatal("a plain delete did not wait")
			}
			for _, r := range requests {
				if err := do(t, o, r, id); err != nil {
					t.Errorf("%s, deleted before: %t: %s gave %v", name, deletedBefore, r.Op, err)
				}
			}
		}
	}
}

func TestADeleteNowThatStartsNoScrubLeavesTheGracePeriod(t *testing.T) {
	for _, kind := range []problem.Kind{problem.Refused, problem.Unavailable} {
		for _, deletedBefore := range []bool{false, true} {
			o, id := oneVolume(t)
			o.Grace = time.Hour
			if deletedBefore && !errors.Is(do(t, o, api.Request{Op: api.Delete}, id), problem.Refused) {
				t.Fatal("a plain delete did not wait")
			}
			life := volume.New(o)
			before, err := life.Get(t.Context(), id)
			check(t, err)
			unchanged := func(when string) {
				if r, err := life.Get(t.Context(), id); err != nil || !reflect.DeepEqual(r, before) {
					t.Errorf("%s, deleted before: %t: %s the delete, the grace period ends at %v, not %v (%v)", kind, deletedBefore, when, r.GraceEnds, before.GraceEnds, err)
				}
			}
			o.BeforeDelete = func(context.Context, record.Record) (record.Claim, error) {
				unchanged("during") // which is what a kill would leave
				return record.Claim{}, kind.Errorf("the cluster does not agree")
			}
			if err := do(t, o, api.Request{Op: api.Delete, Now: true}, id); !errors.Is(err, kind) {
				t.Fatalf("the delete gave %v", err)
			}
			unchanged("after")
			if err := life.Delete(t.Context(), record.KindVolume, id); !errors.Is(err, volume.ErrWaiting) {
				t.Errorf("a later delete gave %v", err)
			}
		}
	}
}

func TestAHoldThatOvertakesADeleteNowLeavesTheGracePeriod(t *testing.T) {
	o, id := oneVolume(t)
	o.Grace = time.Hour
	life := volume.New(o)
	if err := life.Delete(t.Context(), record.KindVolume, id); !errors.Is(err, volume.ErrWaiting) {
		t.Fatalf("a plain delete gave %v", err)
	}
	o.BeforeDelete = func(ctx context.Context, _ record.Record) (record.Claim, error) {
		_, err := life.Hold(ctx, id, record.Hold{Reason: "case 7"}, "")
		return record.Claim{}, err
	}
	if err := do(t, o, api.Request{Op: api.Delete, Now: true}, id); !errors.Is(err, problem.Refused) {
		t.Fatalf("the delete gave %v", err)
	}
	check(t, do(t, o, api.Request{Op: api.Unhold}, id))
	if err := life.Delete(t.Context(), record.KindVolume, id); !errors.Is(err, volume.ErrWaiting) {
		t.Errorf("a later delete gave %v", err)
	}
}

func TestRestoreRecordsTheClaimThatItIsGiven(t *testing.T) {
	o, id := oneVolume(t)
	beside := record.Claim{Namespace: "shop", Name: "old-db"}
	check(t, do(t, o, api.Request{Op: api.Restore, Claim: beside}, id))
	check(t, do(t, o, api.Request{Op: api.Restore}, id))
	if r, err := volume.New(o).Get(t.Context(), id); r.Claim != beside {
		t.Errorf("the record has the claim %+v, %v", r.Claim, err)
	}
}
