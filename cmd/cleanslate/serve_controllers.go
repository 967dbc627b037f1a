package main

import (
	"context"

	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/metrics"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// controllers are the loops of a driver that deletes volumes in a cluster.
type controllers struct {
	cluster      *incluster.Cluster
	driver, node string
	states       *incluster.StateKeeper
	copiers      []*incluster.Copier
}

func (f serveFlags) newControllers(w assembly, driver string, reporter *incluster.Reporter, counts *metrics.Metrics) *controllers {
	c := &controllers{cluster: w.cluster, driver: driver, node: f.nodeID, states: w.cluster.StateKeeper(reporter, driver, f.recyclePool)}
	for _, p := range w.options.Pools {
		c.copiers = append(c.copiers, w.cluster.Copier(p.Pool, f.keepCopies, counts.Copied))
	}
	if f.erasureDeadline > 0 {
		counts.WatchDeadline(f.erasureDeadline, w.cluster.Overdue)
	}
	return c
}

func (c *controllers) observe(e volume.Event) {
	c.states.Observe(e)
	for _, copier := range c.copiers {
		copier.Observe(e)
	}
}

// start runs them until ctx ends.
func (c *controllers) start(ctx context.Context, life *volume.Lifecycle) {
	go c.cluster.ClaimWatcher(c.driver, c.node, life.NoteClaim).Run(ctx)
	go c.cluster.SpreadHolds(ctx)
	go c.states.Run(ctx, life)
	for _, p := range life.Pools() {
		go incluster.RememberIfUsed(ctx, p)
	}
	for _, copier := range c.copiers {
		go copier.Run(ctx)
	}
	go c.cluster.CopyKept(ctx)
}
