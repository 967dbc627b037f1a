package main

import (
	"context"
	"flag"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/driver"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/host"
	"github.com/cleanslate-csi/cleanslate/internal/names"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// serveFlags are the flags of serve.
type serveFlags struct {
	endpoint, nodeID, stateDir string
	poolDir, config            string
	role                       string
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve --endpoint unix:///PATH --node-id NAME --state-dir DIR (--pool-dir DIR | --config FILE)",
		Short: "Run the CSI driver",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.endpoint, "endpoint", "", "the socket to serve on, as unix:///PATH")
	flags.StringVar(&f.nodeID, "node-id", "", "this node's name")
	flags.StringVar(&f.stateDir, "state-dir", "", "where pins and keys are kept, outside every pool")
	flags.StringVar(&f.poolDir, "pool-dir", "", "serve this directory as the one pool")
	flags.StringVar(&f.config, "config", "", "serve the pools that this file declares")
	flags.StringVar(&f.role, "role", "all", "all, local (local pools), or controller or node (NFS pools)")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
	cmd.MarkFlagsOneRequired("pool-dir", "config")
	cmd.MarkFlagsMutuallyExclusive("pool-dir", "config")
	return cmd
}

func (f serveFlags) serve(ctx context.Context) error {
	if f.endpoint == "" || f.nodeID == "" || f.stateDir == "" {
		return problem.Invalid.Errorf("--endpoint, --node-id and --state-dir are all required")
	}
	h, err := f.host()
	if err != nil {
		return err
	}
	if err := h.NeedStateDir(); err != nil {
		return err
	}
	o, err := h.Options()
	if err != nil {
		return err
	}
	o.UnpublishOnLostLock = true
	d := driver.Options{
		Endpoint: f.endpoint, Name: names.NFSDriver, Version: currentVersion(), Lifecycle: volume.New(o),
		Controller: f.role != "node", Node: f.role != "controller",
	}
	if slices.ContainsFunc(h.Pools, func(p config.Pool) bool { return p.NFS == nil }) {
		d.Name, d.Topology = names.LocalDriver, names.TopologyKey
	}
	if d.Controller {
		// Find out now, not at the end of a scrub, that there is no key to sign with.
		if _, err := h.SigningKey(ctx); err != nil {
			return err
		}
	}
	d.Lifecycle.Greet(ctx)
	if d.Node {
		go d.Lifecycle.Watch(ctx)
	}
	return driver.Serve(ctx, d)
}

// host picks the pools that the role serves.
func (f serveFlags) host() (*host.Host, error) {
	c, err := loadPools(f.poolDir, f.config)
	if err != nil {
		return nil, err
	}
	role := pool.Founder
	switch f.role {
	case "all":
	case "local":
		c.Pools = slices.DeleteFunc(c.Pools, func(p config.Pool) bool { return p.NFS != nil })
	case "node":
		role = pool.Member
		fallthrough
	case "controller":
		// One directory named by hand is taken as meant for this role.
		c.Pools = slices.DeleteFunc(c.Pools, func(p config.Pool) bool { return p.NFS == nil && f.poolDir == "" })
	default:
		return nil, problem.Invalid.Errorf("--role is %q: write all, local, controller or node", f.role)
	}
	if len(c.Pools) == 0 {
		return nil, problem.Invalid.Errorf("%s declares no pool for --role %s: local serves local pools, and controller and node serve NFS pools", f.config, f.role)
	}
	return host.New(f.nodeID, f.stateDir, c.Pools, role)
}

func loadPools(poolDir, configFile string) (config.Config, error) {
	if poolDir != "" {
		return config.ForDirectory(poolDir)
	}
	return config.Load(configFile)
}
