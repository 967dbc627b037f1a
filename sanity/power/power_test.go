//go:build lab

package power

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

var cuts = flag.Int("cuts", defaultCuts, "how often each test cuts the power")

func TestPowerCutsLoseNoLiveDataAndReleaseNothingEarly(t *testing.T) {
	m := newMachine(t)
	cutThePower(t, m, m.tenants(m.addLocalPool(), rig.Directory, rig.Ext4, rig.Block))
}

// The three share a guest, as most of the time goes into booting it.
func TestPowerCutsOnNFSOnLVMAndWithEncryption(t *testing.T) {
	lab.Require(t, lab.Check("lvm", "cryptsetup"))
	physical := blankDisk(t, 96*rig.MiB)
	m := newMachine(t, blankDisk(t, 2*filesystemSize), physical)
	cutThePower(t, m, slices.Concat(
		m.tenants(m.addNFSPool(), rig.Directory, rig.Ext4),
		m.tenants(m.addLVMPool(physical, "/dev/vdb"), rig.Ext4),
		m.tenants(m.addLocalPool(), rig.Ext4.With("encrypted", "true")),
	))
}

func cutThePower(t *testing.T, m *machine, busy []*tenant) {
	m.startDriver()
	for i, n := range busy {
		n.random = rand.New(rand.NewPCG(1, uint64(i)))
	}
	// In each pool one volume lives through all cuts, so that every search has something to find.
	var keepers []*tenant
	for _, p := range m.pools {
		kind := rig.Directory
		if p.group != "" {
			kind = rig.Block
		}
		keeper := m.tenants(p, kind)[0]
		keeper.fill(false)
		keepers = append(keepers, keeper)
	}
	together(t, keepers, (*tenant).finish)
	all := slices.Concat(busy, keepers)

	random, interrupted := rand.New(rand.NewPCG(1, 0)), map[string]int{}
	for cut := 1; cut <= *cuts && !t.Failed(); cut++ {
		workUntilTheCut(t, m, busy, random)
		for _, n := range busy {
			if len(n.todo) > 0 {
				interrupted[n.String()+": "+n.todo[0].name]++
			}
		}
		t.Logf("cut %d: %s", cut, checkDisks(t, m, all))
		m.boot()
		together(t, busy, (*tenant).verifyAll)
	}
	if t.Failed() {
		return
	}
	together(t, keepers, (*tenant).verifyAll)
	for _, keeper := range keepers {
		keeper.delete(keeper.claims[0])
	}
	together(t, all, (*tenant).finish)
	m.wantNothingLeft()
	t.Logf("at the end: %s", checkDisks(t, m, all))
	t.Logf("%d cuts interrupted %v", *cuts, interrupted)
}

func together(t *testing.T, tenants []*tenant, do func(*tenant, context.Context) error) {
	t.Helper()
	var group errgroup.Group
	ctx := rig.Context(t)
	for _, n := range tenants {
		group.Go(func() error { return do(n, ctx) })
	}
	rig.Check(t, group.Wait())
}

// workUntilTheCut goes by the work done, not the clock, so that a slow host
// tests as much as a fast one, and a slow pool gets as far as a fast one.
func workUntilTheCut(t *testing.T, m *machine, tenants []*tenant, random *rand.Rand) {
	acts, share := 1+random.IntN(6), random.Float64()
	began := time.Now()
	together(t, tenants, func(n *tenant, ctx context.Context) (err error) {
		for i := 0; i < acts && err == nil; i++ {
			err = n.work(ctx)
		}
		return err
	})
	// All then set off again, and the cut comes within about one act of the slowest.
	var off atomic.Bool
	var cutting sync.WaitGroup
	defer cutting.Wait()
	cutting.Go(func() {
		time.Sleep(time.Duration(share * float64(time.Since(began)) / float64(acts)))
		off.Store(true)
		m.guest.Kill()
	})
	together(t, tenants, func(n *tenant, ctx context.Context) error {
		for {
			if err := n.work(ctx); err != nil && off.Load() {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
}
