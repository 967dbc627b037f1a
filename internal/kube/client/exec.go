package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Call has the agent in a pod do a request.
func (c *Client) Call(ctx context.Context, p Pod, r api.Request) (api.Reply, error) {
	return api.Exchange(func(out io.Writer) error { return c.exec(ctx, p, r.Input(), out, preferWebSocket) }, nil)
}

// Stream runs the agent for as long as it takes. A connection to a dead node only
// hangs, so it also ends when the cluster says that the pod is down.
func (c *Client) Stream(ctx context.Context, p Pod, in io.Reader, out io.Writer) error {
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go wait.PollUntilContextCancel(watched, 10*time.Second, false, func(ctx context.Context) (bool, error) { //nolint:errcheck // it ends with the stream
		if now, err := c.core.Pods(p.Namespace).Get(ctx, p.Name, metav1.GetOptions{}); err == nil && down(*now) != "" {
			stop(p.errDown(down(*now)))
		}
		return false, nil
	})
	err := c.exec(watched, p, in, out, preferSPDY)
	if err != nil && watched.Err() != nil {
		return context.Cause(watched)
	}
	return err
}

func (p Pod) errDown(why string) error {
	return problem.Unavailable.Errorf("pod %s/%s is down: %s", p.Namespace, p.Name, why)
}

// preference says which protocol is tried before the other. A WebSocket passes more
// proxies, but client-go gives one up when its reader has been busy for a minute.
type preference bool

const preferWebSocket, preferSPDY preference = false, true

func (c *Client) exec(ctx context.Context, p Pod, in io.Reader, out io.Writer, prefer preference) error {
	if p.Down != "" {
		return p.errDown(p.Down)
	}
	url := c.core.RESTClient().Post().Namespace(p.Namespace).Resource("pods").Name(p.Name).SubResource("exec").Timeout(0).
		VersionedParams(&corev1.PodExecOptions{
			Container: kube.Container, Command: p.command,
			Stdin: true, Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(c.config, "GET", url.String())
	if err != nil {
		return err
	}
	spdy, err := remotecommand.NewSPDYExecutor(c.config, "POST", url)
	if err != nil {
		return err
	}
	var denial error // neither protocol's own error keeps the status within reach
	primary, secondary := webSocket, spdy
	if prefer == preferSPDY {
		primary, secondary = spdy, webSocket
	}
	executor, err := remotecommand.NewFallbackExecutor(primary, secondary, func(err error) bool {
		if refusal, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok && apierrors.IsForbidden(refusal.Cause) {
			denial = refusal.Cause
		}
		// SPDY has no type for a refused upgrade.
		return prefer == preferSPDY && err != nil && strings.Contains(err.Error(), "unable to upgrade connection") ||
			httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: in, Stdout: out, Stderr: &stderr})
	if err != nil && denial != nil && strings.Contains(err.Error(), "forbidden") {
		err = denial // as by an admission policy, which the access review does not see
	}
	if err != nil && ctx.Err() == nil && stderr.Len() > 0 { // after a cancel, the stream may still be writing
		err = fmt.Errorf("%w: %s", err, lastLine(stderr.String()))
	}
	return kube.Failed("run the agent in pod "+p.Namespace+"/"+p.Name, err)
}
