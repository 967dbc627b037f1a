package volume

import (
	"fmt"

	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// On NFS a node's holder file says whether it can cut the volume. So a copy that has
// to wait, perhaps for months, makes no storage at each retry.

func cutAbility(stack *devstack.Stack) record.CutAbility {
	switch {
	case len(stack.Targets) == 0:
		return record.CutUnpublished
	case stack.Cuttable():
		return record.CutPossible
	case !devstack.CanCut():
		return record.CutNoModule
	}
	return record.CutNoLinear
}

// publisher returns the node that has a volume, and whether it can cut it.
func (l *Lifecycle) publisher(v *Volume) (node string, _ record.CutAbility) {
	if v.Pool.Remote {
		if holders := v.entry.Holders(); len(holders) == 1 {
			return holders[0].Node, holders[0].Cut
		}
		return "", record.CutUnpublished
	}
	stack, err := devstack.Find(v.ID.Token())
	switch {
	case err != nil:
		return "", record.CutUnpublished
	case l.o.ControllerOnly && len(stack.Targets) > 0:
		// The node's process could undo a cut that it does not know of, and the copy would not show it.
		return l.o.Node, record.CutOtherProcess
	}
	return l.o.Node, cutAbility(stack)
}

// whyNoCut names what keeps a volume that is in use from being cut, and the way out.
// It is empty if the volume is just being published or unpublished.
func (l *Lifecycle) whyNoCut(v *Volume) string {
	if !can[Cutter](v) {
		return `a directory cannot be cut (use a class with backing: image, or for a snapshot that copies file by file, allowInUse: "true")`
	}
	switch node, cut := l.publisher(v); cut {
	case record.CutNoModule:
		return fmt.Sprintf("node %s has no dm-snapshot (run `modprobe dm-snapshot` there, and then restart the pod)", node)
	case record.CutOlderRelease, record.CutNoLinear:
		return "it was mounted by an older release, or before its node had dm-snapshot (restart the pod)"
	case record.CutOtherProcess:
		return "another process has published it (serve a local pool with --role local)"
	case record.CutUnanswered:
		return fmt.Sprintf("node %s did not answer (check that the driver runs there, in this release)", node)
	}
	return ""
}

// noteCutAbility keeps this node's holder file true.
func (l *Lifecycle) noteCutAbility(v *Volume, stack *devstack.Stack) {
	if !v.Pool.Remote || !can[Cutter](v) {
		return
	}
	v.changeHolder(l.o.Node, func(h *record.Holder) {
		if h.Cut != record.CutNoModule || stack.Cuttable() { // asking again would run modprobe
			h.Cut = cutAbility(stack)
		}
	})
}

// noteUnanswered keeps later copies from asking a node that is down or has been
// rolled back. One that works puts it right.
func (v *Volume) noteUnanswered() {
	if from, err := v.Pool.byID(v.Source); err == nil {
		defer from.close()
		from.changeHolder(v.Cut.Node, func(h *record.Holder) { h.Cut = record.CutUnanswered })
	}
}

func (v *Volume) changeHolder(node string, change func(*record.Holder)) {
	for _, before := range v.entry.Holders() {
		after := before
		if before.Node != node {
			continue
		} else if change(&after); after != before {
			_ = v.entry.PutHolder(after)
		}
	}
}
