package kube

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/lab"
)

// Machine is one of the cluster's guests. It has the host's programs.
type Machine struct {
	cluster *Cluster
	Name    string
}

func (m Machine) do(ctx context.Context, r request) error {
	r.Machine = m.Name
	_, err := m.cluster.ask(ctx, r)
	return err
}

// Run runs a program as root and returns its standard output, trimmed.
func (m Machine) Run(ctx context.Context, program string, args ...string) (string, error) {
	return m.cluster.ask(ctx, request{Verb: run, Machine: m.Name, Args: append([]string{program}, args...)})
}

// Shell runs a script that stops at its first failure, with args as $1, $2...
func (m Machine) Shell(ctx context.Context, script string, args ...string) (string, error) {
	return m.Run(ctx, "sh", append([]string{"-euc", script, "sh"}, args...)...)
}

// Cut drops all of the machine's packets, unknown to it. Run still works.
func (m Machine) Cut(ctx context.Context) error { return m.do(ctx, request{Verb: cut}) }

// Restore undoes Cut.
func (m Machine) Restore(ctx context.Context) error { return m.do(ctx, request{Verb: restore}) }

// Node is a machine with a kubelet. Its name is that of its Node object.
type Node struct{ Machine }

// Kill cuts the power.
func (n Node) Kill(ctx context.Context) error { return n.do(ctx, request{Verb: kill}) }

// Start boots the node unless it is on, and waits until it is Ready. All under
// /var/lib is as it was left.
func (n Node) Start(ctx context.Context) error { return n.do(ctx, request{Verb: start}) }

// Reboot syncs, as reboot -f does, and then is Kill and Start. No pod is
// stopped and nothing is unmounted first: the guests have no init system.
func (n Node) Reboot(ctx context.Context) error {
	if _, err := n.Run(ctx, "sync"); err != nil {
		return err
	}
	if err := n.Kill(ctx); err != nil {
		return err
	}
	return n.Start(ctx)
}

// Rebuild kills the node and starts it under its old name with new, empty disks.
// The kubelet's directory must be under /var/lib; "" means the default.
func (n Node) Rebuild(ctx context.Context, kubeletDir string) error {
	return n.do(ctx, request{Verb: rebuild, Path: cmp.Or(kubeletDir, DefaultKubeletDir)})
}

// Server is the machine that serves NFSShare at NFSAddress. There, a share's
// path is a link to its directory: give find and du a trailing slash.
type Server struct{ Machine }

// NewShare exports a new, empty filesystem and returns its path.
func (s Server) NewShare(ctx context.Context, o lab.ExportOptions) (string, error) {
	return s.cluster.ask(ctx, request{Verb: export, Export: o})
}

// Count tells how often needle occurs on a share's raw disk, free space included.
func (s Server) Count(ctx context.Context, share string, needle []byte) (int, error) {
	out, err := s.cluster.ask(ctx, request{Verb: count, Path: share, Needle: needle})
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(out)
}

// SetLease restarts the NFS service with this lease, unless it has it already.
// Clients that held state then go through a grace period.
func (s Server) SetLease(ctx context.Context, lease time.Duration) error {
	return s.do(ctx, request{Verb: setLease, Lease: lease})
}
