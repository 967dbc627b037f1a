// Package kube runs a real Kubernetes cluster for tests: the control plane on
// the host, in a network namespace of its own, and two nodes and an NFS server
// as lab guests. It builds our image, but knows nothing of the driver or chart.
//
//	c, err := kube.Open(ctx, kube.Options{Tags: []string{kube.Tag}}) // once
//	defer c.Close()
//	out, err := c.Helm(ctx, "install", "cleanslate", "deploy/chart", ...)
//
//	c.DumpOnFailure(t)
//	namespace, err := c.NewNamespace(ctx, "story")
//	err = c.Apply(ctx, manifest)
//	err = c.WaitReady(ctx, namespace, "writer")
//	out, err = c.Exec(ctx, namespace, "writer", "sha256sum /data/*")
//	out, err = c.NFS.Run(ctx, "ls", kube.NFSShare)
//	err = c.A.Kill(ctx)
//
// # Keeping a cluster between runs
//
// "go run ./sanity/cluster-up" starts a cluster and prints a value for
// CLEANSLATE_CLUSTER. With that set, Open attaches to it and Close leaves it
// running, with whatever the test left. So a test that harms a machine mends it
// in a cleanup: Node.Start and Machine.Restore do nothing to a sound one.
//
// # What differs from a production cluster
//
// There is no registry, DNS or kube-proxy. The only service address that works
// is the API server's, and a pod can use only the images named in this package
// and the chart's sidecars. The host reaches pods through the API server alone.
// Each node has one emulated CPU, so give probes long timeouts. A container that
// keeps failing is restarted every 10 s, and pods are synced every 30 s. The
// snapshot controller runs with distributed snapshotting on.
//
// Sidecars and images are cached in cleanslate/cluster under os.UserCacheDir.
// The daemons' logs are in Cluster.Dir.
package kube
