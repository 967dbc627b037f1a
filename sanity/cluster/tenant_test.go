//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/kube"
)

// patience bounds each wait for which the product promises no time.
const patience = 10 * time.Minute

// tenant is one test's namespace. Its methods end the test when they fail.
type tenant struct {
	*kube.Cluster
	t         *testing.T
	ctx       context.Context // outlasts the test, for cleanups
	namespace string
}

// newTenant makes sure of the standard installation, and makes a namespace.
func newTenant(t *testing.T) *tenant {
	t.Helper()
	x := newBareTenant(t)
	x.ensureInstalled()
	return x
}

// newBareTenant leaves the installation as it is.
func newBareTenant(t *testing.T) *tenant {
	t.Helper()
	x := &tenant{Cluster: openCluster(t), t: t, ctx: context.WithoutCancel(t.Context())}
	x.namespace = x.must(x.NewNamespace(x.ctx, "tenant"))
	t.Cleanup(x.leave)
	x.DumpOnFailure(t)
	return x
}

// leave deletes the namespace, and with it the claims. It does not wait.
func (x *tenant) leave() {
	_ = x.Client.CoreV1().Namespaces().Delete(x.ctx, x.namespace, metav1.DeleteOptions{}) // it may be gone
}

func (x *tenant) check(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

func (x *tenant) must(out string, err error) string {
	x.t.Helper()
	x.check(err)
	return out
}

// eventually waits until condition returns nil.
func (x *tenant) eventually(what string, condition func() error) {
	x.t.Helper()
	ctx, cancel := context.WithTimeout(x.ctx, patience)
	defer cancel()
	began := time.Now()
	x.check(kube.Eventually(ctx, what, condition))
	if took := time.Since(began); took > 3*time.Second {
		x.t.Logf("%s until %s", took.Round(time.Second), what)
	}
}

// kubectl runs it in the tenant's namespace.
func (x *tenant) kubectl(args ...string) string {
	x.t.Helper()
	return x.must(x.Kubectl(x.ctx, append([]string{"--namespace", x.namespace}, args...)...))
}

// apply applies a manifest, in which NAMESPACE stands for the tenant's.
func (x *tenant) apply(format string, args ...any) {
	x.t.Helper()
	x.check(x.Apply(x.ctx, strings.ReplaceAll(fmt.Sprintf(format, args...), "NAMESPACE", x.namespace)))
}

// events lists those of one object. A PV's are in the namespace "default".
func (x *tenant) events(namespace, object string) []corev1.Event {
	x.t.Helper()
	list, err := x.Client.CoreV1().Events(namespace).List(x.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + object})
	x.check(err)
	return list.Items
}

// waitEvent waits for an event on an object whose "reason: message" has all of words.
func (x *tenant) waitEvent(namespace, object string, words ...string) {
	x.t.Helper()
	x.eventually(fmt.Sprintf("%s has an event with %q", object, words), func() error {
		seen := "it has these:"
		for _, e := range x.events(namespace, object) {
			text := e.Reason + ": " + e.Message
			if containsAll(text, words...) {
				return nil
			}
			seen += "\n" + text
		}
		return errors.New(seen)
	})
}

func containsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}
