package admin

import (
	"context"
	"errors"
	"io"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// fill ends with a new volume that was just found equal to the source.
func (m *Move) fill(ctx context.Context) error {
	from, to, err := m.pods()
	if err == nil && m.foreign() {
		from, err = m.adm.cluster.StartReader(ctx, m.source, m.state, to)
	} else if err == nil {
		err = m.checkSource()
	}
	if err != nil {
		return err
	}
	if m.to.Move.Whole {
		err := m.transfer(ctx, from, to, compare)
		if m.compared = err == nil; !errors.Is(err, problem.Conflict) {
			return err
		}
		m.adm.Say("The source has changed, so it is copied again: " + err.Error())
	}
	m.to.Move.Whole = false
	if err := m.transfer(ctx, from, to, copyData); err != nil {
		return err
	}
	err = m.transfer(ctx, from, to, compare)
	m.to.Move.Whole, m.compared = err == nil, err == nil
	return err
}

// pods returns those that publish the two volumes. Where it can, it picks one for both, or one node.
func (m *Move) pods() (from, to client.Pod, err error) {
	from, to = m.from.pod, m.maker
	if to.Component != kube.Local {
		to, err = m.adm.nfsNodeNear(m.from.Node)
	}
	if m.from.remote && err == nil {
		from, err = m.adm.nfsNodeNear(to.Node)
	}
	return from, to, err
}

func (adm *Admin) nfsNodeNear(node string) (found client.Pod, err error) {
	for _, p := range adm.pods {
		if p.Component == kube.NFSNode && p.Down == "" && (found.Name == "" || p.Node == node) {
			found = p
		}
	}
	if found.Name == "" {
		err = problem.Unavailable.Errorf("no node's NFS driver is up: see `%s`", adm.Command("doctor"))
	}
	return found, err
}

// pass is one reading of the whole source, named as its progress is.
type pass string

const copyData, compare pass = "Copying", "Comparing"

func (m *Move) transfer(ctx context.Context, from, to client.Pod, what pass) (err error) {
	var progress func(done, total int64)
	if m.Step != nil {
		var end func(bool)
		progress, end = m.Step(string(what))
		defer func() { end(err == nil) }()
	}
	send := api.Request{Op: api.Send, Move: api.Move{Source: m.from.record.ID, Compare: what == compare}}
	receive := api.Request{Op: api.Receive, Move: api.Move{Target: m.to.ID, Compare: what == compare}}
	send.Move.Name, receive.Move.Name = m.state.Target, m.state.Target
	if from.Name == to.Name {
		receive.Move.Source = send.Move.Source
		_, err = m.adm.follow(ctx, to, receive, nil, progress)
		return err
	}
	sending, stop := context.WithCancel(ctx)
	r, w := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		sent <- m.adm.stream(sending, from, send, nil, w)
		w.Close()
	}()
	_, err = m.adm.follow(ctx, to, receive, r, progress)
	select {
	case failed := <-sent:
		if err != nil && failed != nil { // which is why the stream broke off
			err = failed
		}
	default:
	}
	stop()
	r.Close()
	return err
}
