package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Run takes a move from wherever it stands to its end, and returns the name of the new PV.
// It cancels one that is refused while the claim is as it was.
func (m *Move) Run(ctx context.Context) (pv string, err error) {
	if !m.resumed {
		if m.source, err = m.adm.cluster.SetMove(ctx, m.source, m.state); err != nil {
			return "", err
		}
	}
	if !m.entered() {
		err = m.leaveSource(ctx)
	}
	if isRefusal(err) && m.state.Saved == nil {
		if failed := m.adm.cancelMove(ctx, m.state.Claim, m.state.Target); failed != nil {
			return "", errors.Join(err, fmt.Errorf("the move could not be cancelled: %w", failed))
		}
		return "", fmt.Errorf("%w\nThe move was cancelled, and PV %s is as it was", err, m.source.Name)
	}
	if err == nil && !m.entered() {
		err = m.enterTarget(ctx)
	}
	if err == nil {
		err = m.finish(ctx)
	}
	if err != nil && m.entered() {
		return "", fmt.Errorf("%w\nThe claim has its new volume, and the old one is kept. `%s` goes on", err, m.adm.moveAgain(m.state))
	} else if err != nil {
		return "", fmt.Errorf("%w\nThe data is safe. `%s` goes on, and `%s` undoes the move", err, m.adm.moveAgain(m.state), m.adm.Command("move", m.claimText(), "--cancel"))
	}
	return m.state.Target, nil
}

// isRefusal picks what would fail in the same way again.
func isRefusal(err error) bool {
	var kind problem.Kind
	errors.As(err, &kind)
	return slices.Contains([]problem.Kind{problem.Refused, problem.NoSpace, problem.Invalid, problem.OutOfRange}, kind) && !errors.Is(err, kube.ErrDenied)
}

// leaveSource takes the move as far as the end of the old claim.
func (m *Move) leaveSource(ctx context.Context) error {
	claim, err := m.adm.cluster.MovingClaim(ctx, m.state.Claim)
	if err != nil {
		return err
	}
	if m.state.Saved == nil || claim.UID == m.state.Claim.UID && !claim.Terminating {
		if err := m.copyWhileIdle(ctx, claim); err != nil {
			return err
		}
		if err := m.deleteClaim(ctx); err != nil {
			return err
		}
	} else if m.to, err = m.create(ctx, api.Create); err != nil {
		return err
	}
	return m.awaitClaimGone(ctx)
}

func (m *Move) awaitClaimGone(ctx context.Context) error {
	claim, err := m.adm.cluster.MovingClaim(ctx, m.state.Claim)
	if err == nil && claim.UID == m.state.Claim.UID && len(claim.Pods) > 0 {
		return problem.InProgress.Errorf("pod %s came just as claim %s was deleted, and keeps it from going: delete that pod", strings.Join(claim.Pods, " and "), m.claimText())
	} else if err != nil {
		return err
	}
	return m.adm.cluster.AwaitClaimGone(ctx, m.state.Claim)
}

// copyWhileIdle gives way to a pod at once: it would wait in vain, and keep the claim from going.
func (m *Move) copyWhileIdle(ctx context.Context, claim client.MovingClaim) (err error) {
	if err := cmp.Or(m.checkIdle(claim), m.checkSource()); err != nil {
		return err
	}
	if !m.foreign() {
		if err := m.tell(ctx, m.from, api.BeginMove, api.Move{}); err != nil {
			return err
		}
	}
	if m.to, err = m.create(ctx, api.Create); err != nil {
		return err
	}
	idle, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if pod := m.adm.cluster.AwaitPod(idle, m.state.Claim); pod != "" {
			stop(m.errUsed(pod))
		}
	}()
	if err = m.fill(idle); err != nil && idle.Err() != nil {
		return context.Cause(idle)
	}
	return err
}

// tell has one of the move's volumes take a step.
func (m *Move) tell(ctx context.Context, v Volume, op api.Op, details api.Move) error {
	details.Name = m.state.Target
	_, err := m.adm.actOn(ctx, api.Request{Op: op, Move: details}, v)
	return err
}

func (m *Move) target() Volume {
	return fromRecord(Pool{Node: m.state.Node, pod: m.maker}, record.Status{Record: m.to})
}

// deleteClaim reserves the new PV beforehand, so that the name leads to it whoever makes the claim again.
func (m *Move) deleteClaim(ctx context.Context) error {
	claim, err := m.adm.cluster.MovingClaim(ctx, m.state.Claim)
	if err = cmp.Or(err, m.checkIdle(claim)); err != nil {
		return err
	}
	m.state.Saved = claim.Save()
	if m.source, err = m.adm.cluster.SetMove(ctx, m.source, m.state); err != nil {
		return err
	}
	if err := m.makePV(ctx); err != nil {
		return err
	}
	return m.adm.cluster.DeleteMoving(ctx, claim)
}

func (m *Move) makePV(ctx context.Context) error {
	if m.toPV == nil {
		t := m.adm.template(m.target())
		t.Record.Claim, t.AccessModes, t.Class, t.Policy = m.state.Claim.Named(), m.source.AccessModes(), m.class, m.state.Policy
		if t.Policy == client.Recycle { // which no CSI volume has
			t.Policy = client.Delete
		}
		o, err := m.adm.cluster.Create(ctx, t)
		if err != nil {
			return err
		}
		m.toPV = &o
	}
	if m.toPV.Handle != m.to.ID.String() {
		return problem.Refused.Errorf("PV %s names a volume that has been deleted: delete that PV", m.toPV.Name)
	}
	return nil
}

// enterTarget binds the claim's name to the new volume, which refuses pods until finish.
func (m *Move) enterTarget(ctx context.Context) (err error) {
	// Nothing kept a pod from another driver's volume, but none can come now. One of
	// ours has refused them, so its copy is good also if it does not answer.
	if marked := m.to.Move != (record.Move{}); marked && (m.foreign() || !m.to.Move.Whole || !m.compared && m.checkSource() == nil) {
		if err := m.fill(ctx); err != nil {
			return err
		}
	}
	if err := m.makePV(ctx); err != nil {
		return err
	}
	o, err := m.adm.cluster.Reserve(ctx, *m.toPV, m.state.Claim)
	if err == nil {
		_, err = m.adm.cluster.BindSaved(ctx, o, m.state.Saved)
	}
	if err != nil {
		return err
	}
	entered := m.state
	entered.Successor = m.to.ID
	if m.source, err = m.adm.cluster.SetMove(ctx, m.source, entered); err == nil {
		m.state = entered
	}
	return err
}

// finish lets the pods in, and only then lets the source go.
func (m *Move) finish(ctx context.Context) error {
	view, err := m.adm.Volumes(ctx) // for the holds as they are now
	if err != nil {
		return err
	}
	now, begun := m.adm.load(view, m.state.Claim)
	if !begun || now.state.Target != m.state.Target {
		return problem.InProgress.Errorf("another command has changed the move of claim %s", m.claimText())
	}
	switch to, _ := m.adm.Find(view, m.state.Successor.String()); {
	case to.State == Unknown:
		return to.checkRecorded()
	case to.checkHasData() != nil || now.toPV == nil:
		m.adm.Say(fmt.Sprintf("PV %s no longer has its data, so PV %s is kept.", m.state.Target, m.source.Name))
		m.state.Policy = client.Retain
	default:
		if err := m.tell(ctx, to, api.EndMove, api.Move{Holds: now.sourceHolds()}); err != nil {
			return err
		}
		if err := m.adm.cluster.RestorePolicy(ctx, *now.toPV, false); err != nil {
			return err
		}
	}
	if m.foreign() {
		m.state.Policy, err = client.Retain, m.adm.cluster.StopReader(ctx, m.state)
	} else if err = m.tell(ctx, now.from, api.EndMove, api.Move{Target: m.state.Successor}); err != nil {
		err = fmt.Errorf("claim %s can be used, but its old volume is not released: %w", m.claimText(), err)
	}
	if err != nil {
		return err
	}
	return m.adm.cluster.ClearMove(ctx, now.source, m.state.Policy)
}

// sourceHolds goes by the PV too, in case the source's pool does not answer.
func (m *Move) sourceHolds() []record.Hold {
	holds := append(m.from.record.Holds(), m.source.DeclaredHolds()...)
	if !m.from.hasRecord() {
		for _, name := range m.source.ShownHolds() {
			holds = append(holds, record.NewHold(name, "carried over from PV "+m.source.Name))
		}
	}
	return holds
}
