package main

import (
	"context"
	"slices"

	"github.com/cleanslate-csi/cleanslate/internal/cli"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/kube/recycler"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

// assembly is what serve's flags describe, with nothing started.
type assembly struct {
	host     *wiring.Host
	options  volume.Options
	cluster  *incluster.Cluster // nil without --namespace
	recycler *recycler.Recycler // nil without --recycle-pool
}

// wire gives the driver and its agent the same host, keys and guards. ctx must
// last for as long as they are used.
func (f serveFlags) wire(ctx context.Context, role pool.Role) (w assembly, err error) {
	switch {
	case f.namespace == "" && (f.keysNamespace != "" || f.recyclePool != ""):
		return w, problem.Invalid.Errorf("--keys-namespace and --recycle-pool need a cluster: add --namespace")
	case f.namespace == "" && (f.erasureDeadline != 0 || f.waitingDeletes != 0):
		return w, problem.Invalid.Errorf("--erasure-deadline and --waiting-deletes need a cluster: add --namespace")
	case f.erasureDeadline < 0:
		return w, problem.Invalid.Errorf("--erasure-deadline is %s: write a time such as 720h", f.erasureDeadline)
	case f.keepCopies < 0:
		return w, problem.Invalid.Errorf("--keep-certificate-copies is %s: write a time such as 8760h, or 0 for ever", f.keepCopies)
	case !record.ValidGrace(f.gracePeriod):
		return w, problem.Invalid.Errorf("--grace-period is %s: write a time of up to 366 days, such as 72h", f.gracePeriod)
	}
	if w.host, err = f.host(role); err != nil {
		return w, err
	}
	if f.namespace != "" {
		if w.cluster, err = incluster.Connect(ctx, f.namespace); err != nil {
			return w, err
		}
		f.keepInCluster(w.host, w.cluster)
	}
	if w.options, err = w.host.Options(); err != nil {
		return w, err
	}
	w.options.Grace, w.options.Version, w.options.KubeletDir = f.gracePeriod, cli.Version(version), f.kubeletDir
	w.options.ControllerOnly = f.role == "controller"
	if w.cluster != nil {
		w.options.BeforeDelete, w.options.Orders, w.options.Identify = w.cluster.BeforeDelete, w.cluster.Orders, w.cluster.Identify
		w.options.ClaimAt, w.options.ReleasedAt, w.options.PodsOf = w.cluster.ClaimAtTarget, w.cluster.ReleasedAt, w.cluster.PodsOf
		w.options.SteerToSource = w.cluster.SteerToSource
		for _, p := range w.options.Pools {
			p.BeforeInsert = w.cluster.PoolRecorder(ctx, p.Config, f.nodeID)
		}
	}
	if f.recyclePool != "" {
		if w.recycler, err = recycler.New(w.cluster, f.recyclePool, w.host.Pools, w.host.StateDir); err != nil {
			return w, err
		}
		w.options.Recycler = w.recycler.Eraser()
	}
	return w, nil
}

// keepInCluster moves all but the pins of local pools out of the state directory.
func (f serveFlags) keepInCluster(h *wiring.Host, c *incluster.Cluster) {
	h.SigningKey = c.SigningKey(f.signingKeySecret).LoadOrCreate
	h.VolumeKeys = nil
	if f.keysNamespace != "" {
		h.VolumeKeys = c.VolumeKeys(f.keysNamespace)
	}
	if !servesLocal(h) {
		h.Pins = c.Pins()
	}
}

func servesLocal(h *wiring.Host) bool {
	return slices.ContainsFunc(h.Pools, func(p config.Pool) bool { return p.NFS == nil })
}

// host picks the pools that the role serves.
func (f serveFlags) host(role pool.Role) (*wiring.Host, error) {
	c, err := loadPools(f.poolDir, f.config)
	if err != nil {
		return nil, err
	}
	switch f.role {
	case "all":
	case "local":
		c.Pools = slices.DeleteFunc(c.Pools, func(p config.Pool) bool { return p.NFS != nil })
	case "controller", "node":
		// One directory named by hand is taken as meant for this role.
		c.Pools = slices.DeleteFunc(c.Pools, func(p config.Pool) bool { return p.NFS == nil && f.poolDir == "" })
	default:
		return nil, problem.Invalid.Errorf("--role is %q: write all, local, controller or node", f.role)
	}
	if len(c.Pools) == 0 {
		return nil, problem.Invalid.Errorf("%s declares no pool for --role %s: local serves local pools, and controller and node serve NFS pools", f.config, f.role)
	}
	return wiring.New(f.nodeID, f.stateDir, c.Pools, role)
}

func loadPools(poolDir, configFile string) (config.Config, error) {
	if poolDir != "" {
		return config.ForDirectory(poolDir)
	}
	return config.Load(configFile)
}
