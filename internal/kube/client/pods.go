package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Pod is one of the driver's.
type Pod struct {
	Namespace, Name, UID string
	Node, Component      string
	// Down says why no agent can run in it, or is "".
	Down string

	Settings Settings

	command []string // that answers a request
	// These are for a pod with the same image.
	image       string
	pullPolicy  corev1.PullPolicy
	pullSecrets []corev1.LocalObjectReference
}

// Settings are the driver's flags that commands depend on. They are read from the
// pod's arguments, because abandon and doctor need them while the pod is down, and
// because the agent of an older release does not report them.
type Settings struct {
	GracePeriod, KeepCopies                                  time.Duration
	KeysNamespace, KubeletDir, RecyclePool, SigningKeySecret string
}

func readSettings(args []string) Settings {
	flag := func(name string) string {
		for _, arg := range args {
			if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
				return value
			}
		}
		return ""
	}
	grace, _ := time.ParseDuration(flag("grace-period"))
	keep, _ := time.ParseDuration(flag("keep-certificate-copies"))
	return Settings{
		GracePeriod: grace, KeepCopies: keep, KeysNamespace: flag("keys-namespace"), KubeletDir: flag("kubelet-dir"),
		RecyclePool: flag("recycle-pool"), SigningKeySecret: flag("signing-key-secret"),
	}
}

// ErrNoDriver marks a cluster in which the driver is not installed.
var ErrNoDriver = errors.New("no pod of the driver")

// DriverPods finds the driver, and with it its namespace.
func (c *Client) DriverPods(ctx context.Context) ([]Pod, error) {
	list, err := c.core.Pods(c.home).List(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("%s=%s,%s in (%s,%s,%s)",
		kube.AppLabel, kube.App, kube.ComponentLabel, kube.Local, kube.NFSController, kube.NFSNode)})
	if err != nil {
		return nil, kube.Failed("list the driver's pods", err)
	}
	var pods []Pod
	for _, p := range list.Items {
		// Anyone can put these labels on a pod, and its answers would be believed.
		if first := list.Items[0].Namespace; p.Namespace != first {
			return nil, problem.Invalid.Errorf("pods in namespaces %s and %s are labelled as the driver's: name the true one with --driver-namespace", first, p.Namespace)
		}
		if p.Status.Phase != corev1.PodFailed && p.Status.Phase != corev1.PodSucceeded {
			pods = append(pods, readPod(p))
		}
		c.home = p.Namespace
	}
	if c.home == "" {
		return nil, problem.Unavailable.Errorf("the cluster at %s has %w: install it%s", c.Host, ErrNoDriver, c.otherwise)
	}
	slices.SortFunc(pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.Component, b.Component), cmp.Compare(a.Node, b.Node)) })
	return pods, c.mayExec(ctx)
}

// mayExec asks ahead, so that a denial never passes for a pool that is away,
// and counts even where no pod is up to be refused.
func (c *Client) mayExec(ctx context.Context) error {
	review, err := c.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: c.home, Verb: "create", Resource: "pods", Subresource: "exec",
		}},
	}, metav1.CreateOptions{})
	if err == nil && !review.Status.Allowed {
		return problem.Refused.Errorf("cannot reach the pools, as %w: this needs the right to create pods/exec in namespace %s, which equals root on the nodes", kube.ErrDenied, c.home)
	}
	return kube.Failed("check your access", err)
}

// Home is the driver's namespace. It is known after DriverPods.
func (c *Client) Home() string { return c.home }

func readPod(p corev1.Pod) Pod {
	pod := Pod{Namespace: p.Namespace, Name: p.Name, UID: string(p.UID), Node: p.Spec.NodeName, Component: p.Labels[kube.ComponentLabel], Down: down(p)}
	pod.command, pod.pullSecrets = []string{"cleanslate", "agent"}, p.Spec.ImagePullSecrets
	for _, container := range p.Spec.Containers {
		if container.Name == kube.Container {
			pod.image, pod.pullPolicy = container.Image, container.ImagePullPolicy
			for _, arg := range container.Args[slices.Index(container.Args, "serve")+1:] {
				pod.command = append(pod.command, strings.ReplaceAll(arg, "$(NODE_NAME)", pod.Node))
			}
		}
	}
	pod.Settings = readSettings(pod.command)
	return pod
}

func down(p corev1.Pod) string {
	is := map[corev1.PodConditionType]corev1.ConditionStatus{}
	for _, condition := range p.Status.Conditions {
		is[condition.Type] = condition.Status
	}
	// The node controller changes the one and cannot know the other.
	if is[corev1.PodReady] == corev1.ConditionFalse && is[corev1.ContainersReady] == corev1.ConditionTrue {
		return "its node does not answer"
	}
	for _, status := range p.Status.ContainerStatuses {
		switch {
		case status.Name != kube.Container:
		case status.State.Running != nil:
			return ""
		case status.LastTerminationState.Terminated != nil:
			return "it is in CrashLoopBackOff: " + lastLine(status.LastTerminationState.Terminated.Message)
		case status.State.Waiting != nil:
			return "it waits in " + status.State.Waiting.Reason
		}
	}
	return "it has not started"
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return fmt.Sprintf("%.1000s", text[strings.LastIndexByte(text, '\n')+1:])
}
