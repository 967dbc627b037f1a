package agent

import (
	"context"
	"errors"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/host"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// A delete that the cluster has allowed may stall before it records its intent.
// A restore that succeeded meanwhile would hand a doomed volume to a claim.
func TestRestoreDoesNotSucceedBehindADeleteInFlight(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c, err := config.ForDirectory(t.TempDir())
	check(err)
	h, err := host.New("node", t.TempDir(), c.Pools, pool.Founder)
	check(err)
	operator, err := Alone(h)
	check(err)
	o, err := h.Options()
	check(err)
	var meanwhile error
	o.BeforeDelete = func(ctx context.Context, r volume.Record) (volume.Claim, error) {
		_, meanwhile = operator.life.Restore(ctx, r.ID, volume.Claim{})
		return volume.Claim{}, nil
	}
	driver := volume.New(o)
	class, err := volume.ParseClass(nil)
	check(err)
	v, err := driver.Create(t.Context(), volume.Request{Name: "db", Class: class, Size: volume.Range{Least: 1 << 20}})
	check(err)

	check(driver.Delete(t.Context(), volume.KindVolume, v.ID))
	if !errors.Is(meanwhile, problem.InProgress) {
		t.Errorf("during the delete, a restore gave %v", meanwhile)
	}
	reply, err := operator.Call(t.Context(), Request{Op: Restore, IDs: []volume.ID{v.ID}})
	check(err)
	if err := reply.Results[0].Fault.Err(); !errors.Is(err, problem.NotFound) {
		t.Errorf("after the delete, a restore gave %v", err)
	}
}
