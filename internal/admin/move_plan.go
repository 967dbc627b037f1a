package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Destination says where a claim is to go.
type Destination struct {
	Class, Node string
	Size        int64 // 0 for the size that it has
}

// Move is a claim on its way to a new volume.
type Move struct {
	// Done says that the claim is where it is wanted.
	Done bool
	// Step, if set, is called as a copy or a comparison begins. It returns who is told of its progress, and of its end.
	Step func(name string) (progress func(done, total int64), end func(succeeded bool))

	adm      *Admin
	state    client.MoveState
	resumed  bool
	compared bool // by this command, and found equal
	source   client.Object
	from     Volume // zero if the source is another driver's
	class    client.Class
	maker    client.Pod     // the controller of the class's pool
	to       record.Record  // a draft, until the new volume is made
	toPV     *client.Object // nil until it is made
}

func (m *Move) foreign() bool { return m.source.Handle == "" }

func (m *Move) entered() bool { return !m.state.Successor.IsZero() }

func (m *Move) claimText() string { return m.state.Claim.Namespace + "/" + m.state.Claim.Name }

// load returns the move of a claim, and reports whether one has begun.
func (adm *Admin) load(view View, claim record.Claim) (*Move, bool) {
	m := &Move{adm: adm, state: client.MoveState{Claim: claim}}
	for _, o := range view.objects {
		if state, moving := o.Move(); moving && state.Claim.Named() == claim.Named() {
			m.state, m.resumed = state, true
			m.takeSource(view, o.Name)
		}
	}
	if o, found := view.pv(m.state.Target); found {
		m.toPV = &o
	}
	return m, m.resumed
}

func (v View) pv(name string) (client.Object, bool) {
	i := slices.IndexFunc(v.objects, func(o client.Object) bool { return o.Kind == client.KindPV && o.Name == name })
	if i < 0 {
		return client.Object{}, false
	}
	return v.objects[i], true
}

func (m *Move) takeSource(view View, pv string) (found bool) {
	m.source, found = view.pv(pv)
	for _, v := range view.Volumes {
		if v.ID != "" && v.ID == m.source.Handle {
			m.from = v
		}
	}
	return found && (m.foreign() || m.from.ID != "")
}

// PlanMove refuses what Run would, as far as that shows without a look at the data. It changes nothing.
func (adm *Admin) PlanMove(ctx context.Context, claim record.Claim, to Destination) (*Move, error) {
	view, err := adm.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	m, begun := adm.load(view, claim)
	if m.entered() { // so only the source is left to release
		return m, m.checkSameMove(to)
	}
	if m.class, err = adm.cluster.Class(ctx, to.Class); err != nil {
		return nil, err
	}
	if begun {
		err = m.checkSameMove(to)
	} else {
		err = m.begin(ctx, view, to)
	}
	if err != nil || m.Done {
		return m, err
	}
	if m.maker, err = m.findMaker(); err != nil {
		return nil, err
	}
	if m.to, err = m.create(ctx, api.Draft); err != nil {
		return nil, fmt.Errorf("class %s cannot take claim %s: %w", to.Class, m.claimText(), err)
	}
	if m.from.Encrypted && !m.to.Spec.Encrypted {
		return nil, problem.Refused.Errorf("%s is encrypted, and class %s would put its data on disk in the clear: name a class with encrypted: \"true\"", m.from, to.Class)
	}
	return m, nil
}

func (m *Move) checkSameMove(to Destination) error {
	s, cancel := m.state, m.adm.Command("move", m.claimText(), "--cancel")
	switch {
	case s.Cancelled && !m.entered() && (m.toPV == nil || m.toPV.Phase != client.Bound):
		return problem.Refused.Errorf("an earlier move of claim %s is half cancelled: run `%s`", m.claimText(), cancel)
	case to.Class != s.Class || to.Node != "" && to.Node != s.Node || to.Size > s.Size:
		return problem.Refused.Errorf("claim %s is already being moved elsewhere: finish that with `%s`, or run `%s`", m.claimText(), m.adm.moveAgain(s), cancel)
	}
	return nil
}

func (adm *Admin) moveAgain(s client.MoveState) string {
	words := []string{"move", s.Claim.Namespace + "/" + s.Claim.Name, "--to-class", s.Class}
	if s.Node != "" {
		words = append(words, "--to-node", s.Node)
	}
	return adm.Command(words...)
}

func (m *Move) begin(ctx context.Context, view View, to Destination) error {
	claim, err := m.adm.cluster.MovingClaim(ctx, m.state.Claim)
	switch {
	case err != nil:
		return err
	case claim.UID == "":
		return problem.NotFound.Errorf("there is no claim %s: write NAMESPACE/NAME", m.claimText())
	case claim.PV == "" || !m.takeSource(view, claim.PV):
		return problem.Refused.Errorf("claim %s is not bound, so it has nothing to move", m.claimText())
	}
	m.state = client.MoveState{Claim: claim.Claim, Target: client.NewVolumeName(), Class: to.Class, Node: to.Node, Policy: m.source.Policy}
	if m.class.Driver == kube.LocalDriver {
		m.state.Node = cmp.Or(to.Node, m.sourceNode())
	}
	least := max(m.source.Size, m.from.SizeBytes, claim.Request)
	if m.state.Size = cmp.Or(to.Size, least); m.state.Size < least {
		return problem.Invalid.Errorf("claim %s has %s, and a move does not shrink it: leave --size out, or give more", m.claimText(), display.Bytes(least))
	}
	if m.source.RetainedForRestore() {
		return problem.Refused.Errorf("a restore or a move left PV %s with the policy Retain: run `%s`", m.source.Name, m.adm.Command("restore", m.source.Name))
	}
	if m.Done = !m.foreign() && m.source.Class() == to.Class && m.from.Node == m.state.Node; m.Done {
		return nil
	}
	if err := cmp.Or(m.checkSource(), m.checkIdle(claim)); err != nil {
		return err
	}
	return m.adm.cluster.CheckRemake(ctx, claim, m.state)
}

// sourceNode is the node that the source is local to, or "".
func (m *Move) sourceNode() string {
	for _, p := range m.adm.pods {
		if m.foreign() && m.source.On(p.Node) {
			return p.Node
		}
	}
	return m.from.Node
}

// checkSource refuses a source whose data is not known to be there.
func (m *Move) checkSource() error {
	if m.foreign() {
		return m.source.CheckReadable()
	} else if len(m.from.twins) > 0 {
		return m.from.refusal("named-twice")
	}
	return m.from.checkHasData()
}

func (v Volume) checkHasData() error {
	if v.ID == "" {
		return problem.Unavailable.Errorf("no pool has told of the volume: run this again")
	} else if _, missing := v.finding("data-missing"); missing {
		return v.refusal("data-missing")
	}
	return cmp.Or(v.checkRecorded(), v.record.CheckReady())
}

func (m *Move) checkIdle(claim client.MovingClaim) error {
	switch {
	case claim.UID != m.state.Claim.UID || claim.Terminating:
		return problem.Refused.Errorf("claim %s has been deleted", m.claimText())
	case len(claim.Pods) > 0:
		return m.errUsed(strings.Join(claim.Pods, " and "))
	case len(claim.Finalizers) > 0:
		return problem.Refused.Errorf("claim %s has the finalizer %s, and a move has to delete it and make it again: wait until that has gone", m.claimText(), claim.Finalizers[0])
	case claim.Request > m.state.Size:
		return problem.Refused.Errorf("claim %s has grown during its move: move it again", m.claimText())
	}
	return nil
}

func (m *Move) errUsed(pod string) error {
	return problem.Refused.Errorf("pod %s has claim %s: scale its workload down, or delete the pod even if it has ended", pod, m.claimText())
}

func (m *Move) findMaker() (client.Pod, error) {
	switch local := m.class.Driver == kube.LocalDriver; {
	case !kube.IsDriver(m.class.Driver):
		return client.Pod{}, problem.Invalid.Errorf("class %s belongs to %s, and a move goes only to one of ours: see `kubectl get storageclass`", m.class.Name, m.class.Driver)
	case local && m.state.Node == "":
		return client.Pod{}, problem.Invalid.Errorf("class %s is local to a node: name one with --to-node", m.class.Name)
	case !local && m.state.Node != "":
		return client.Pod{}, problem.Invalid.Errorf("class %s is on NFS, which every node reaches: leave --to-node out", m.class.Name)
	}
	for _, p := range m.adm.poolPods() {
		if p.Component == kube.Local && p.Node == m.state.Node || p.Component != kube.Local && m.state.Node == "" {
			return p, checkCanSign(p)
		}
	}
	if m.state.Node == "" {
		return client.Pod{}, problem.Unavailable.Errorf("no NFS driver runs: see `%s`", m.adm.Command("doctor"))
	}
	return client.Pod{}, problem.NotFound.Errorf("no local driver runs on a node %.253q: `%s` lists those that have one", m.state.Node, m.adm.Command("pools", "list"))
}

// create makes the new volume, or finds it. With api.Draft it only describes it.
func (m *Move) create(ctx context.Context, op api.Op) (record.Record, error) {
	r := api.Request{Op: op, Claim: m.state.Claim.Named(), Move: api.Move{
		Move:       record.Move{Name: m.state.Target, From: m.source.Name},
		Parameters: m.class.Parameters, Mode: m.source.Mode(), AccessModes: m.source.AccessModes(), Size: m.state.Size,
	}}
	if m.from.hasRecord() {
		r.Move.Ancestors = append(slices.Clone(m.from.record.Ancestors), m.from.record.ID)
	}
	if r.Move.Mode == record.Block {
		r.Move.SectorSize = m.from.record.Device.SectorSize
	}
	reply, err := m.adm.Call(ctx, m.maker, r)
	if err != nil || op == api.Draft {
		return record.Record{Spec: reply.Drafted.Spec, Size: reply.Drafted.Size}, err
	} else if len(reply.Results) != 1 || reply.Results[0].Record == nil {
		return record.Record{}, problem.Unavailable.Errorf("the driver did not say what it made")
	}
	return *reply.Results[0].Record, nil
}

// Plan says what Run will do.
func (m *Move) Plan() string {
	if m.entered() {
		return fmt.Sprintf("Claim %s was given PV %s, and only the old one is left to release. %s", m.claimText(), m.state.Target, m.Afterwards())
	}
	verb, kind, where := "Move", m.to.Spec.Backing, "class "+m.state.Class
	if m.resumed {
		verb = "Go on moving"
	}
	if m.to.Spec.Encrypted {
		kind = "encrypted " + kind
	}
	if m.state.Node != "" {
		where += " on node " + m.state.Node
	}
	way := "The data travels through the API server and this machine."
	if from, to, err := m.pods(); err == nil && from.Name == to.Name {
		way = "The data does not leave node " + to.Node + ", except to reach an NFS server."
	}
	return fmt.Sprintf("%s claim %s from PV %s to a new %s volume of %s in %s.\n%s\nOnce the copy is found equal, the claim is deleted and made again on it. %s",
		verb, m.claimText(), m.source.Name, kind, display.Bytes(m.to.Size), where, way, m.Afterwards())
}

// Afterwards says what becomes of the source.
func (m *Move) Afterwards() string {
	switch pv := m.source.Name; {
	case m.foreign() && m.source.Export() != "":
		return fmt.Sprintf("PV %s is kept, unscrubbed: `%s` scrubs and deletes it.", pv, m.adm.Command("reclaim", kube.ReclaimDelete, pv))
	case m.foreign():
		return fmt.Sprintf("PV %s is kept, unscrubbed: run `cleanslate scrub PATH` on its directory or device, and then delete it.", pv)
	case m.state.Policy != client.Delete:
		return fmt.Sprintf("PV %s is kept by its policy, unscrubbed: `%s` scrubs it.", pv, m.adm.Command("delete", pv))
	default:
		return fmt.Sprintf("PV %s is scrubbed, after any hold and grace period.", pv)
	}
}
