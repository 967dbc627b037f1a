package rig

import (
	"context"
	"io"
	"os/exec"
	"testing"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// RunAgent does what pods/exec does: it ends with the program, though in may stay open.
func RunAgent(ctx context.Context, argv []string, in io.Reader, out io.Writer) error {
	agent := exec.CommandContext(ctx, argv[0], argv[1:]...)
	agent.Stdout = out
	stdin, err := agent.StdinPipe()
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(stdin, in); stdin.Close() }()
	return agent.Run()
}

// AgentArgs run the agent of this driver.
func (d *Driver) AgentArgs() []string {
	return append(append([]string{d.program(), "agent", "--node-id", d.Node}, d.PoolArgs()...), d.Args...)
}

// Ask has the agent do a request, as the plugin would.
func (d *Driver) Ask(t testing.TB, r api.Request) (api.Reply, error) {
	open, w := io.Pipe()
	defer w.Close()
	reply, err := api.Exchange(func(out io.Writer) error {
		return RunAgent(Context(t), d.AgentArgs(), io.MultiReader(r.Input(), open), out)
	}, nil)
	if err == nil && len(reply.Results) > 0 {
		err = reply.Results[0].Fault.Err()
	}
	return reply, err
}

// Move is the agent's side of a move within one driver.
type Move struct {
	api.Move
	d *Driver
	t testing.TB
	// To is the new volume.
	To Volume
}

// BeginMove marks a volume, and makes a new one for its data.
func (d *Driver) BeginMove(t testing.TB, from Volume, to Kind, size int64) Move {
	t.Helper()
	m := Move{d: d, t: t}
	m.Name, m.From, m.Size, m.Mode, m.AccessModes = NewName(), from.Name, size, record.Filesystem, []string{"ReadWriteOnce"}
	if m.Parameters = to.Parameters; to.Raw {
		m.Mode = record.Block
	} else if to.FSType != "" {
		m.Parameters = to.With("csi.storage.k8s.io/fstype", to.FSType).Parameters
	}
	Check(t, m.Source.UnmarshalText([]byte(from.ID)))
	Check(t, m.Tell(api.BeginMove, m.Source))
	made, err := d.Ask(t, api.Request{Op: api.Create, Move: m.Move})
	Check(t, err)
	m.Target = made.Results[0].ID
	m.To = Volume{ID: m.Target.String(), Name: m.Name, Kind: to}
	return m
}

// Tell has one of the two volumes take a step.
func (m Move) Tell(op api.Op, id record.ID) error {
	r := api.Request{Op: op, IDs: []record.ID{id}, Move: m.Move}
	if id == m.Target {
		r.Move.Target = record.ID{} // which would name its successor
	}
	_, err := m.d.Ask(m.t, r)
	return err
}

// Pass copies the data, or compares it.
func (m Move) Pass(compare bool) error {
	m.Compare = compare
	_, err := m.d.Ask(m.t, api.Request{Op: api.Receive, Move: m.Move})
	return err
}

// Finish copies, compares, and frees both volumes.
func (m Move) Finish() {
	m.t.Helper()
	Check(m.t, m.Pass(false))
	Check(m.t, m.Pass(true))
	Check(m.t, m.Tell(api.EndMove, m.Target))
	Check(m.t, m.Tell(api.EndMove, m.Source))
}
