package main

import (
	"context"
	"flag"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/driver"
	"github.com/cleanslate-csi/cleanslate/internal/admin/agent"
	"github.com/cleanslate-csi/cleanslate/internal/cli"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/incluster"
	"github.com/cleanslate-csi/cleanslate/internal/linux/mounts"
	"github.com/cleanslate-csi/cleanslate/internal/metrics"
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
	keepCopies               time.Duration
	erasureDeadline          time.Duration
	waitingDeletes           int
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
	flags.StringVar(&f.signingKeySecret, "signing-key-secret", kube.SigningKeySecret, "the Secret that holds the signing key, made if absent")
	flags.StringVar(&f.keysNamespace, "keys-namespace", "", "keep the keys of encrypted volumes in this namespace")
	flags.StringVar(&f.recyclePool, "recycle-pool", "", "recycle labelled NFS PVs, with their records in this pool")
	flags.DurationVar(&f.keepCopies, "keep-certificate-copies", 0, "how long the cluster keeps its copy of a certificate whose pool is there (default: for ever)")
	flags.DurationVar(&f.erasureDeadline, "erasure-deadline", 0, "count a deleted volume as overdue after this long")
	flags.IntVar(&f.waitingDeletes, "waiting-deletes", 0, "keep this many waiting deletes open, which must be fewer than a sidecar's workers")
	flags.BoolVar(&f.deletePodOnLostLock, "delete-pod-on-lost-lock", true, "delete pods whose node has lost their volume's lock")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
	cmd.MarkFlagsOneRequired("pool-dir", "config")
	cmd.MarkFlagsMutuallyExclusive("pool-dir", "config")
}

func (f serveFlags) serve(ctx context.Context) error {
	if f.endpoint == "" || f.nodeID == "" || f.stateDir == "" {
		return problem.Invalid.Errorf("--endpoint, --node-id and --state-dir are all required")
	}
	role := pool.Controller
	if f.role == "node" {
		role = pool.Node
	}
	w, err := f.wire(ctx, role)
	if err != nil {
		return err
	}
	if err := w.host.NeedStateDir(); err != nil {
		return err
	}
	d := driver.Options{
		Endpoint: f.endpoint, Name: kube.NFSDriver, Version: cli.Version(version),
		Controller: f.role != "node", Node: f.role != "controller",
	}
	if servesLocal(w.host) {
		d.Name, d.Topology = kube.LocalDriver, kube.TopologyKey
	}
	// An old kernel can still scrub, so only its publishes are refused.
	if err := mounts.CheckKernel(); err != nil && d.Node {
		klog.ErrorS(err, "Refusing every publish")
		d.BeforePublish = func(string) error { return err }
	} else if f.kubeletDir != "" {
		d.BeforePublish = incluster.KubeletDir(f.kubeletDir).CheckTarget
	}

	var pools []string
	for _, p := range w.host.Pools {
		pools = append(pools, p.Name)
	}
	counts := metrics.New(pools, func() []volume.Running { return d.Lifecycle.Scrubs() })
	observers := []func(volume.Event){counts.Observe}
	var reporter *incluster.Reporter
	var loops *controllers
	if w.cluster != nil {
		reporter = w.cluster.Reporter(ctx, f.nodeID, f.deletePodOnLostLock)
		observers = append(observers, reporter.Observe)
	}
	if d.Controller && w.cluster != nil {
		loops = f.newControllers(w, d.Name, reporter, counts)
		observers = append(observers, loops.observe)
		if f.waitingDeletes > 0 {
			d.StayWithDelete = w.cluster.WaitingRoom(ctx, f.waitingDeletes).Stay
		}
	}
	d.Called, w.options.Observe = counts.Called, func(e volume.Event) {
		for _, observe := range observers {
			observe(e)
		}
	}
	w.options.UnpublishOnLostLock = w.cluster == nil
	d.Lifecycle = volume.New(w.options)

	// Find out now, not at the end of a scrub, that there is no key to sign with.
	if d.Controller && w.cluster != nil {
		go w.cluster.PrepareSigningKey(ctx, f.signingKeySecret)
	} else if d.Controller {
		if _, err := w.host.SigningKey(ctx); err != nil {
			return err
		}
	}
	d.Lifecycle.OpenPools(ctx)
	if f.httpEndpoint != "" {
		if err := counts.Listen(ctx, f.httpEndpoint); err != nil {
			return err
		}
		if d.Controller { // so each pool is measured once
			for _, p := range d.Lifecycle.Pools() {
				go counts.WatchPool(ctx, p.Config.Name, p.Space)
			}
		}
	}
	if d.Node {
		go d.Lifecycle.Watch(ctx)
	}
	if loops != nil {
		loops.start(ctx, d.Lifecycle)
	}
	if w.cluster != nil {
		if err := agent.Serve(ctx, d.Lifecycle, w.options); err != nil {
			klog.ErrorS(err, "The plugin's deletes and moves will run outside this process, and outside the pools' limits")
		}
	}
	if w.recycler != nil {
		w.recycler.Blocked = counts.RecycleBlocked
		go w.recycler.Run(ctx, d.Lifecycle.Recycle, reporter)
	}
	return driver.Serve(ctx, d)
}
