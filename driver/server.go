// Package driver speaks CSI. It translates requests, calls the lifecycle, and
// maps errors to status codes in one place. It decides nothing about volumes.
package driver

import (
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// stopTimeout is how long a shutdown waits for work that may be hung.
const stopTimeout = 5 * time.Second

// callLimit keeps a sidecar's long timeout, which is for deletes, from hiding a pool that hangs.
const callLimit = 5 * time.Minute

// Options say what to serve.
type Options struct {
	Endpoint string // unix:///PATH
	Name     string
	Version  string
	// Topology, if set, is the key by which local volumes are tied to this node.
	Topology         string
	Controller, Node bool
	Lifecycle        *volume.Lifecycle

	// BeforePublish, if set, can refuse a target path.
	BeforePublish func(target string) error
	// StayWithDelete, if set, runs each delete, and may repeat it within one call.
	// All other calls then end after callLimit, whatever their deadline.
	StayWithDelete func(ctx context.Context, id record.ID, attempt func(context.Context) error) error
	// Called, if set, hears of each call that has ended.
	Called func(method, code string, took time.Duration)
}

// Serve answers calls until ctx ends, and then stops the lifecycle.
func Serve(ctx context.Context, o Options) error {
	listener, err := listen(o.Endpoint)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(o.intercept))
	csi.RegisterIdentityServer(server, &identity{Options: o})
	if o.Controller {
		csi.RegisterControllerServer(server, &controller{Options: o})
	}
	if o.Node {
		csi.RegisterNodeServer(server, &node{Options: o, growths: failedGrowths{republished: map[record.ID]bool{}}})
	} else {
		csi.RegisterNodeServer(server, nodeCapabilities{})
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	klog.InfoS("Serving CSI", "endpoint", o.Endpoint, "driver", o.Name, "version", o.Version)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	timeout, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	defer context.AfterFunc(timeout, server.Stop)()
	o.Lifecycle.Stop(timeout)
	server.GracefulStop()
	return err
}

func (o Options) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	method, began := path.Base(info.FullMethod), time.Now()
	if deadline, ok := ctx.Deadline(); ok {
		// End a little early, so that the caller hears our reason, not its own timeout.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/5, time.Second)))
		defer cancel()
	}
	if o.StayWithDelete != nil && !strings.HasPrefix(method, "Delete") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callLimit)
		defer cancel()
	}
	if log := klog.V(4); log.Enabled() {
		log.InfoS("Call", "method", method, "request", loggable(request))
	}
	response, err := handle(ctx, request)
	waits := errors.Is(err, volume.ErrWaiting) // which the lifecycle has logged
	err = toStatus(err)
	if err != nil && !waits {
		klog.InfoS("Call failed", "method", method, "code", status.Code(err).String(), "reason", loggableReason(request, err))
	}
	if o.Called != nil {
		o.Called(method, status.Code(err).String(), time.Since(began))
	}
	return response, err
}
