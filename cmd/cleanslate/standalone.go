package main

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"io"
	"os"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/admin/agent"
	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/cli"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

// inProcess is the admin.Transport of pools without a cluster.
type inProcess struct {
	host  *wiring.Host
	agent *agent.Agent
}

// openPools opens the pools that the flags name, or with none, only the state directory.
func openPools(f cli.PoolFlags) (_ admin.Transport, err error) {
	var c config.Config
	if f.PoolDir != "" || f.Config != "" {
		if c, err = loadPools(f.PoolDir, f.Config); err != nil {
			return nil, err
		}
	}
	name, _ := os.Hostname()
	h, err := wiring.New(cmp.Or(f.NodeID, name), f.StateDir, c.Pools, pool.Command)
	if err != nil {
		return nil, err
	}
	a, err := agent.Standalone(h, cli.Version(version))
	return inProcess{h, a}, err
}

func (t inProcess) Call(ctx context.Context, _ client.Pod, r api.Request) (api.Reply, error) {
	return t.agent.Call(ctx, r)
}

func (t inProcess) Stream(ctx context.Context, _ client.Pod, in io.Reader, out io.Writer) error {
	err := agent.Answer(ctx, in, out, func() (*agent.Agent, error) { return t.agent, nil })
	return cmp.Or(ctx.Err(), err)
}

func (t inProcess) HasState() bool       { return t.host.StateDir != "" }
func (t inProcess) PrepareToSign() error { return t.host.NeedStateDir() }

func (t inProcess) SigningKey(context.Context) (ed25519.PrivateKey, error) {
	key, err := agent.ExistingKey(t.host)
	if err != nil {
		return nil, err
	} else if key == nil {
		return nil, problem.NotFound.Errorf("there is no signing key: name the driver's state directory with --state-dir")
	}
	return key, nil
}

func (t inProcess) RotateKey(ctx context.Context) (ed25519.PublicKey, error) {
	text, err := certificate.NewKey()
	if err == nil {
		err = durable.Replace(string(t.host.KeyFile()), text, 0o600)
	}
	if err != nil {
		return nil, err
	}
	key, err := t.SigningKey(ctx)
	if err != nil {
		return nil, err
	}
	return certificate.Public(key), nil
}
