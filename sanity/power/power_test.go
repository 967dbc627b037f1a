//go:build lab

package power

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/audit"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

func TestPowerCutsLoseNoLiveDataAndReleaseNothingEarly(t *testing.T) {
	m := newMachine(t)
	var busy []*tenant
	for i, kind := range []rig.Kind{rig.Directory, rig.Ext4, rig.Block} {
		busy = append(busy, &tenant{machine: m, kind: kind, random: rand.New(rand.NewPCG(1, uint64(i)))})
	}
	// One volume lives through all cuts, so that every search has something to find.
	keeper := &tenant{machine: m, kind: rig.Directory}
	kept := keeper.fill(false)
	rig.Check(t, keeper.finish(rig.Context(t)))
	all := append(busy, keeper)

	random, interrupted := rand.New(rand.NewPCG(1, 0)), map[string]int{}
	for cut := 1; cut <= cuts && !t.Failed(); cut++ {
		workUntilTheCut(t, m, busy, random)
		for _, n := range busy {
			if len(n.todo) > 0 {
				interrupted[n.todo[0].name]++
			}
		}
		t.Logf("cut %d: %s", cut, checkDisk(t, m, all))
		m.boot()
		together(t, busy, (*tenant).verifyAll)
	}
	if t.Failed() {
		return
	}
	rig.Check(t, keeper.verifyAll(rig.Context(t)))
	keeper.delete(kept)
	together(t, all, (*tenant).finish)
	left, err := m.guest.Shell(rig.Context(t), `grep -E ' /run/(pvc|reader)-' /proc/mounts || true; ls /sys/block | grep -E '^loop[0-9]{4}' || true`)
	if rig.Check(t, err); left != "" {
		t.Errorf("still mounted or attached:\n%s", left)
	}
	m.guest.Kill()
	t.Logf("at the end: %s", checkDisk(t, m, all))
	m.inspect(func(p rig.Pool) { rig.Check(t, audit.Holds(p)) })
	t.Logf("%d cuts interrupted %v", cuts, interrupted)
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
// tests as much as a fast one.
func workUntilTheCut(t *testing.T, m *machine, tenants []*tenant, random *rand.Rand) {
	last, share := 6+random.Int64N(14), random.Float64()
	var done atomic.Int64
	var off atomic.Bool
	var cutting errgroup.Group
	began := time.Now()
	together(t, tenants, func(n *tenant, ctx context.Context) error {
		for {
			if len(n.todo) == 0 {
				n.planALife()
			}
			if err := n.next(ctx); err != nil && off.Load() {
				return nil
			} else if err != nil {
				return fmt.Errorf("%s, with the power on: %w", n.todo[0].name, err)
			}
			if done.Add(1) == last {
				cutting.Go(func() error {
					time.Sleep(time.Duration(share * float64(time.Since(began)) / float64(last)))
					off.Store(true)
					m.guest.Kill()
					return nil
				})
			}
		}
	})
	rig.Check(t, cutting.Wait())
}

// checkDisk holds the disk of a guest that is off against the answers given so far.
func checkDisk(t *testing.T, m *machine, tenants []*tenant) (summary string) {
	t.Helper()
	found, err := audit.Canaries(m.disk.Image)
	rig.Check(t, err)
	var released, gone, present, torn, tornFound int
	m.inspect(func(p rig.Pool) {
		for _, n := range tenants {
			for _, c := range n.claims {
				switch {
				case c.deleted:
					released++
					if totals, err := audit.Released(p, c.ID); err != nil || totals.Bytes < dataSize {
						t.Errorf("%s volume %s: certified %+v: %v", c.Kind.Name, c.ID, totals, err)
					}
				case c.ID != "" && !c.deleting && (p.HasCertificate(c.ID) || len(p.DataPaths(t, c.ID)) != 1):
					t.Errorf("%s volume %s was made and never deleted, and is gone", c.Kind.Name, c.ID)
				}
			}
		}
	})
	for _, n := range tenants {
		for _, s := range n.secrets {
			switch {
			case slices.ContainsFunc(s.holders, func(c *claim) bool { return c.data == s && !c.deleting }):
				if present++; !found[s.canary] {
					t.Errorf("the raw disk lacks the data of live %s volume %s", n.kind.Name, s.holders[0].ID)
				}
			case slices.ContainsFunc(s.holders, func(c *claim) bool { return !c.deleted }):
			case s.torn:
				if torn++; found[s.canary] {
					tornFound++
				}
			default:
				if gone++; found[s.canary] {
					t.Errorf("the raw disk holds data of %s volume %s, whose delete answered OK", n.kind.Name, s.holders[0].ID)
				}
			}
		}
	}
	return fmt.Sprintf("%d volumes released; sought %d deleted and %d live writes; of %d deleted writes that a cut had torn, %d left traces",
		released, gone, present, torn, tornFound)
}
