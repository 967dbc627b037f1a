package admin

import (
	"context"
	"fmt"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// CancelMove leaves a claim on the volume that it had, and scrubs the copy. It can be run again.
func (adm *Admin) CancelMove(ctx context.Context, claim record.Claim) error {
	return adm.cancelMove(ctx, claim, "")
}

// cancelMove, given a target, cancels only that move, and only before its claim was touched.
func (adm *Admin) cancelMove(ctx context.Context, claim record.Claim, target string) error {
	view, err := adm.Volumes(ctx)
	if err != nil {
		return err
	}
	switch m, begun := adm.load(view, claim); {
	case target != "" && (m.state.Target != target || m.state.Saved != nil):
		return problem.InProgress.Errorf("another command has changed it")
	case begun:
		return m.cancel(ctx, view)
	default:
		return m.tidy(ctx, view)
	}
}

func (m *Move) cancel(ctx context.Context, view View) (err error) {
	cluster := m.adm.cluster
	if m.entered() || m.toPV != nil && m.toPV.Phase == client.Bound {
		return problem.Refused.Errorf("claim %s has been given its new volume: finish with `%s`, and then move it back", m.claimText(), m.adm.moveAgain(m.state))
	}
	if !m.foreign() {
		if err := m.checkSource(); err != nil { // so the copy may be all that there is
			return err
		}
	}
	m.state.Cancelled = true
	if m.source, err = cluster.SetMove(ctx, m.source, m.state); err != nil {
		return err
	}
	remake, err := m.turnBack(ctx)
	if err == nil && m.toPV != nil {
		err = cluster.Withdraw(ctx, *m.toPV)
	}
	if err == nil && m.foreign() {
		err = cluster.StopReader(ctx, m.state)
	} else if err == nil && m.from.record.Move.Name != "" {
		err = m.tell(ctx, m.from, api.EndMove, api.Move{})
	}
	if err == nil && remake {
		m.source, err = cluster.BindSaved(ctx, m.source, m.state.Saved)
	}
	if err == nil {
		err = m.discard(ctx, view)
	}
	if err != nil {
		return err
	}
	if partial := view.Partial(); partial != nil {
		m.adm.Say(fmt.Sprintf("A copy may be left, as %v. Once that is back, cancel the move again.", partial))
	}
	return cluster.ClearMove(ctx, m.source, m.state.Policy)
}

// turnBack reports whether the claim has to be made again. It then reserves the source before
// the new PV goes: with neither, a StatefulSet's claim would get a new, empty volume.
func (m *Move) turnBack(ctx context.Context) (remake bool, err error) {
	cluster := m.adm.cluster
	if m.state.Saved == nil {
		return false, nil
	}
	if kept, err := cluster.KeepClaim(ctx, m.state.Claim); kept || err != nil {
		return false, err
	}
	if err := m.awaitClaimGone(ctx); err != nil {
		return false, err
	}
	if remake, err = cluster.CanRemake(ctx, m.source, m.state.Claim); err != nil {
		return false, err
	} else if !remake {
		m.adm.Say(fmt.Sprintf("Claim %s cannot be made again, as its namespace has gone or its name is taken. PV %s is kept with the policy Retain.", m.claimText(), m.source.Name))
		m.state.Policy = client.Retain
		return false, nil
	}
	m.source, err = cluster.Reserve(ctx, m.source, m.state.Claim)
	return true, err
}

// copies are the new volumes that moves of the source have made, and that no pod has had.
func (m *Move) copies(view View) (found []Volume) {
	for _, v := range view.Volumes {
		if v.record.Move.From == m.source.Name && v.ours && !v.bound() {
			found = append(found, v)
		}
	}
	return found
}

func (m *Move) discard(ctx context.Context, view View) error {
	for _, v := range m.copies(view) {
		if _, err := m.adm.actOn(ctx, api.Request{Op: api.DiscardMove, Move: api.Move{Move: v.record.Move}}, v); err != nil {
			return err
		}
	}
	return nil
}

// tidy is for a move of which the cluster knows nothing any more: a copy on a node that
// was away, or a mark on a volume whose PV was made anew.
func (m *Move) tidy(ctx context.Context, view View) error {
	claim, err := m.adm.cluster.MovingClaim(ctx, m.state.Claim)
	if err != nil {
		return err
	} else if !m.takeSource(view, claim.PV) {
		return problem.NotFound.Errorf("no claim %s is bound, and no move of it is under way", m.claimText())
	}
	if !m.foreign() {
		if err := m.checkSource(); err != nil {
			return err
		}
	}
	if m.state.Target = m.from.record.Move.Name; m.state.Target != "" {
		if err := m.tell(ctx, m.from, api.EndMove, api.Move{}); err != nil {
			return err
		}
	}
	if err := m.discard(ctx, view); err != nil {
		return err
	}
	return view.Partial()
}

// moveFinding tells of a volume's part in a move, if it has one.
func (j *join) moveFinding(v Volume) (api.Finding, bool) {
	cancel := j.Command("move", v.Namespace+"/"+v.Claim, "--cancel")
	if v.Object != nil {
		if state, moving := v.Object.Move(); moving {
			return api.Waiting.Found("moving", "its claim is being moved to class %s", state.Class).
				Then("if that was interrupted, `%s` finishes it, and `%s` undoes it", j.moveAgain(state), cancel), true
		}
	}
	switch move := v.record.Move; {
	case move.Name == "" || v.record.Phase().Deleting():
		return api.Finding{}, false
	case move.From == "":
		return api.Warning.Found("moving", "a move that the cluster no longer knows keeps pods from it").Then("`%s`", cancel), true
	case move.Whole:
		return api.Waiting.Found("moving", "it is a whole copy of PV %s, for a move", move.From).
			Then("finish or cancel that move; if that PV is lost, delete its claim, and `%s` gives the claim this one", j.Command("restore", v.Name)), true
	default:
		return api.Waiting.Found("moving", "it is an unfinished copy of PV %s, for a move", move.From).Then("finish that move, or `%s` scrubs it", cancel), true
	}
}

// checkNotMoving refuses both volumes of a move that the cluster knows, whose steps another command would upset.
func (v Volume) checkNotMoving() error {
	if v.beingFilled {
		return v.refusal("moving")
	}
	if v.Object != nil {
		if _, moving := v.Object.Move(); moving && v.hasRecord() {
			return v.refusal("moving")
		}
	}
	return nil
}
