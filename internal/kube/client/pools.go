package client

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// ServedPools lists the pools that the cluster remembers.
func (c *Client) ServedPools(ctx context.Context) ([]kube.ServedPool, error) {
	pools, err := kube.ServedPools(ctx, c.core.ConfigMaps(c.home))
	return pools, kube.Failed("list the pools that the cluster remembers", err)
}

// RememberPool stores a pool in the cluster, so that a report can miss it.
func (c *Client) RememberPool(ctx context.Context, p kube.ServedPool) error {
	return kube.Failed("have the cluster remember pool "+p.Name, p.Remember(ctx, c.core.ConfigMaps(c.home)))
}

// ForgetPool undoes RememberPool.
func (c *Client) ForgetPool(ctx context.Context, p kube.ServedPool) error {
	return kube.Failed("have the cluster forget pool "+p.Name, p.Forget(ctx, c.core.ConfigMaps(c.home)))
}

// CheckDrained refuses a node that takes new pods, or runs any that a drain would evict.
func (c *Client) CheckDrained(ctx context.Context, name string) error {
	const fix = "run `kubectl drain %[1]s --ignore-daemonsets`"
	node, err := c.core.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return kube.Failed("read node "+name, err)
	} else if !node.Spec.Unschedulable {
		return problem.Refused.Errorf("node %s still takes new pods: "+fix, name)
	}
	pods, err := c.core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()})
	if err != nil {
		return kube.Failed("list the pods of node "+name, err)
	}
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		stays := owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node")
		if !stays && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			return problem.Refused.Errorf("node %s still runs pod %s/%s: "+fix, name, pod.Namespace, pod.Name)
		}
	}
	return nil
}
