package kube

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Eventually calls check until it returns nil, for ten minutes at most. The
// error has check's last complaint.
func Eventually(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	var last error
	for {
		err := check()
		if err == nil {
			return nil
		}
		// A check that the deadline interrupted says less than the one before.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting until %s (%w): %w", what, ctx.Err(), last)
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// NewNamespace makes a namespace whose name starts with prefix, and returns
// that name once pods can be made in it.
func (c *Cluster) NewNamespace(ctx context.Context, prefix string) (string, error) {
	made, err := c.Client.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return made.Name, Eventually(ctx, made.Name+" has a service account", func() error { return c.namespaceReady(ctx, made.Name) })
}

func (c *Cluster) namespaceReady(ctx context.Context, name string) error {
	_, err := c.Client.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{})
	return err
}

// WaitReady waits until a pod exists and is Ready.
func (c *Cluster) WaitReady(ctx context.Context, namespace, name string) error {
	return Eventually(ctx, "pod "+name+" is Ready", func() error {
		pod, err := c.Client.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return fmt.Errorf("it is %s", pod.Status.Phase)
	})
}

// Exec runs a shell script, which stops at its first failure, in a pod's
// default container. It returns the standard output, trimmed.
func (c *Cluster) Exec(ctx context.Context, namespace, pod, script string, args ...string) (string, error) {
	return c.Kubectl(ctx, append([]string{"exec", "--namespace", namespace, pod, "--", "sh", "-euc", script, "sh"}, args...)...)
}

// DumpOnFailure logs Dump if the test fails. Cleanups run last to first, so
// call it after registering those that delete the evidence.
func (c *Cluster) DumpOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.Dump(context.Background()))
		}
	})
}

// Dump describes the cluster: objects, events, and the ends of all logs.
func (c *Cluster) Dump(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	var dump strings.Builder
	add := func(title string, lines int, get func(context.Context) (string, error)) {
		// A dead node must not use up the time of the others.
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		text, err := get(ctx)
		if err != nil {
			text += err.Error()
		}
		dump.WriteString(section(title, text, lines))
	}
	add("objects", 200, func(ctx context.Context) (string, error) {
		return c.Kubectl(ctx, "get", "nodes,pods,pvc,pv", "--all-namespaces", "--output=wide")
	})
	add("events", 80, func(ctx context.Context) (string, error) {
		return c.Kubectl(ctx, "events", "--all-namespaces")
	})
	for _, m := range []Machine{c.A.Machine, c.B.Machine, c.NFS.Machine} {
		add(m.Name+" kernel", 10, func(ctx context.Context) (string, error) { return m.Run(ctx, "dmesg") })
	}
	// From the nodes' files: one call, which also covers restarts and nodes that are cut off.
	for _, n := range []Node{c.A, c.B} {
		add(n.Name+" containers", 2000, func(ctx context.Context) (string, error) {
			return n.Shell(ctx, `find /var/log/pods -name '*.log' -size +0 -exec tail -v -n 30 {} +`)
		})
	}
	return dump.String() + daemonLogs(c.Dir)
}

func daemonLogs(dir string) string {
	var dump strings.Builder
	paths, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		dump.WriteString(section(path, string(text), 15))
	}
	return dump.String()
}

func section(title, text string, lines int) string {
	all := slices.Collect(strings.Lines(text))
	return "\n===== " + title + "\n" + strings.Join(all[max(0, len(all)-lines):], "")
}
