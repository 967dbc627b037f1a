package main

import (
	"context"
	"flag"
	"slices"
	"time"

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
	gracePeriod                time.Duration
	kubeletDir, httpEndpoint   string

	namespace, keysNamespace string
	signingKeySecret         string
	recyclePool              string
	deletePodOnLostLock      bool
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve --endpoint unix:///PATH --node-id NAME --state-dir DIR (--pool-dir DIR | --config FILE)",
		Short: "Run the CSI driver",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return f.serve(cmd.Context()) },
	}
	f.register(cmd)
	return cmd
}

func (f *serveFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.endpoint, "endpoint", "", "the socket to serve on, as unix:///PATH")
	flags.StringVar(&f.nodeID, "node-id", "", "this node's name")
	flags.StringVar(&f.stateDir, "state-dir", "", "where pins and keys are kept, outside every pool")
	flags.StringVar(&f.poolDir, "pool-dir", "", "serve this directory as the one pool")
	flags.StringVar(&f.config, "config", "", "serve the pools that this file declares")
	flags.StringVar(&f.role, "role", "all", "all, local (local pools), or controller or node (NFS pools)")
	flags.DurationVar(&f.gracePeriod, "grace-period", 0, "how long a deleted volume waits for its scrub, unless its class says")
	flags.StringVar(&f.kubeletDir, "kubelet-dir", "", "refuse to publish where a kubelet with this directory would not see it")
	flags.StringVar(&f.httpEndpoint, "http-endpoint", "", "serve /healthz and /metrics on this [HOST]:PORT")
	flags.StringVar(&f.namespace, "namespace", "", "run in a cluster, with the signing key and NFS pins in this namespace")
	flags.StringVar(&f.signingKeySecret, "signing-key-secret", names.SigningKeySecret, "the Secret that holds the signing key, made if absent")
	flags.StringVar(&f.keysNamespace, "keys-namespace", "", "keep the keys of encrypted volumes in this namespace")
	flags.StringVar(&f.recyclePool, "recycle-pool", "", "recycle labelled NFS PVs, with their records in this pool")
	flags.BoolVar(&f.deletePodOnLostLock, "delete-pod-on-lost-lock", true, "delete pods whose node has lost their volume's lock")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
	cmd.MarkFlagsOneRequired("pool-dir", "config")
	cmd.MarkFlagsMutuallyExclusive("pool-dir", "config")
}

// open wires a host as serve does, and starts nothing.
func (f serveFlags) open(_ context.Context, role pool.Role) (*host.Host, volume.Options, error) {
	h, err := f.host(role)
	if err != nil {
		return nil, volume.Options{}, err
	}
	o, err := h.Options()
	return h, o, err
}

func (f serveFlags) serve(ctx context.Context) error {
	if f.endpoint == "" || f.nodeID == "" || f.stateDir == "" {
		return problem.Invalid.Errorf("--endpoint, --node-id and --state-dir are all required")
	}
	role := pool.Founder
	if f.role == "node" {
		role = pool.Member
	}
	h, o, err := f.open(ctx, role)
	if err != nil {
		return err
	}
	if err := h.NeedStateDir(); err != nil {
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
func (f serveFlags) host(role pool.Role) (*host.Host, error) {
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
	return host.New(f.nodeID, f.stateDir, c.Pools, role)
}

func loadPools(poolDir, configFile string) (config.Config, error) {
	if poolDir != "" {
		return config.ForDirectory(poolDir)
	}
	return config.Load(configFile)
}
