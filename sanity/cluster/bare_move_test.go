//go:build cluster

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/internal/admin"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

// eachStep runs a case with a new claim for step 1, 2 and so on, until a move has no more.
func (m *mover) eachStep(name string, run func(c moving, step int) (reached bool)) {
	step := 1
	for ; run(m.newClaim(), step); step++ {
	}
	if m.t.Logf("%s: %d steps", name, step-1); step < 12 {
		m.t.Error("that is too few")
	}
}

func TestOnABareAPIServerAMoveThatIsKilledAtAnyStepFinishesOrIsUndone(t *testing.T) {
	m := newMover(t)
	kill := func(stop func()) { stop() }
	m.eachStep("run again", func(c moving, step int) bool {
		reached, _ := c.moveUntil(step, kill)
		rig.Check(t, c.move(t.Context()))
		c.wantSettled(true)
		return reached
	})
	m.eachStep("cancelled", func(c moving, step int) bool {
		reached, _ := c.moveUntil(step, kill)
		if err := c.admin().CancelMove(t.Context(), c.claim); errors.Is(err, problem.Refused) || errors.Is(err, problem.Conflict) { // the binder came first
			rig.Check(t, c.move(t.Context()))
		} else {
			rig.Check(t, err)
		}
		c.wantSettled(c.object().Spec.VolumeName != c.from.Name)
		return reached
	})
}

func TestOnABareAPIServerAMoveOutlastsTheLossOfEitherDriverAtAnyStep(t *testing.T) {
	m := newMover(t)
	for _, d := range []*rig.Driver{m.Driver, m.other} {
		m.eachStep("without "+d.Node, func(c moving, step int) bool {
			reached, _ := c.moveUntil(step, func(func()) { d.Kill() })
			if reached {
				d.Start()
			}
			rig.Check(t, c.move(t.Context()))
			c.wantSettled(true)
			return reached
		})
	}
}

func TestOnABareAPIServerAPodAtAnyStepOfAMoveWaitsOrMakesItGiveWay(t *testing.T) {
	m := newMover(t)
	m.eachStep("with a pod", func(c moving, step int) bool {
		reached, err := c.moveUntil(step, func(func()) {
			m.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: shop},
  spec: {nodeName: node-a, containers: [{name: db, image: none}], volumes: [{name: db, persistentVolumeClaim: {claimName: %[1]s}}]}}`, c.claim.Name))
		})
		gaveWay := errors.Is(err, problem.Refused)
		if err != nil && !containsAll(err.Error(), "pod "+c.claim.Name) {
			t.Fatalf("after step %d: %v", step, err)
		} else if err != nil && !gaveWay {
			rig.WantCode(t, m.Publish(rig.Context(t), c.from, m.NewTarget()), codes.FailedPrecondition, "is being moved")
		}
		m.kubectl("delete", "pod", c.claim.Name, "--namespace=shop", "--force", "--ignore-not-found")
		if !gaveWay {
			rig.Check(t, c.move(t.Context()))
		}
		c.wantSettled(!gaveWay)
		return reached
	})
}

func TestOnABareAPIServerAMoveKeepsHoldsAndItsPoolIsRetired(t *testing.T) {
	m := newMover(t)
	m.carriesHolds()
	m.comparesAgainBeforeItTrustsACopy()
	m.isCancelledOnceItsClaimHasGone()
	m.retires()
}

func (m *mover) carriesHolds() {
	t, c := m.t, m.newClaim()
	for want, to := range map[string]admin.Destination{
		"not found":       {Class: "none"},
		"no local driver": {Class: "image", Node: "node-c"},
		"does not shrink": {Class: "image", Size: rig.MiB},
	} {
		if _, err := m.admin().PlanMove(t.Context(), c.claim, to); err == nil || !containsAll(err.Error(), want) {
			t.Errorf("%+v gave %v", to, err)
		}
	}
	m.kubectl("annotate", "pv", c.from.Name, holdKey+"=a dispute")
	rig.Check(t, c.move(t.Context()))
	successor := c.object().Spec.VolumeName
	rig.Eventually(t, "the source is released", func() bool { return c.pv(c.from.Name).Status.Phase == corev1.VolumeReleased })
	rig.WantCode(t, m.Delete(rig.Context(t), c.from.ID), codes.FailedPrecondition, "a dispute")
	for _, pv := range []string{c.from.Name, successor} {
		rig.Eventually(t, "the hold shows", func() bool { return c.pv(pv).Annotations[holdsKey] == "case" })
		m.kubectl("annotate", "pv", pv, "lift.cleanslate.io/case=yes")
		rig.Eventually(t, "the hold is lifted", func() bool { return c.pv(pv).Annotations[holdsKey] == "" })
	}
	c.wantSettled(true)
}

// After a rollback, an older driver would have let a pod at the source.
func (m *mover) comparesAgainBeforeItTrustsACopy() {
	const compared = 7
	c := m.newClaim()
	_, _ = c.moveUntil(compared, func(stop func()) { stop() })
	if text := m.other.Run(m.t, "explain", "shop/"+c.claim.Name).Stdout; !containsAll(text, "a whole copy") {
		m.t.Fatalf("the copy is explained as %s", text)
	}
	c.data = rig.Random(len(c.data))
	rig.Check(m.t, os.WriteFile(filepath.Join(m.Pool().DataPath(m.t, c.from.ID), "data"), c.data, 0o644))
	rig.Check(m.t, c.move(m.t.Context()))
	c.wantSettled(true)
}

// Whenever the claim's name is free, some PV must be waiting for it.
func (m *mover) isCancelledOnceItsClaimHasGone() {
	t, c := m.t, m.newClaim()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	onceDeleted := func(int) {
		if claim := c.object(); claim.UID == "" || claim.DeletionTimestamp != nil {
			stop()
		}
	}
	m.afterStep.Store(&onceDeleted)
	_ = c.move(ctx)
	rig.Eventually(t, "the claim is gone", func() bool { return c.object().UID == "" })
	reserved := func(int) {
		if refs := m.kubectl("get", "pv", "--output=jsonpath={range .items[*]}{.spec.claimRef.name}/{.spec.claimRef.uid},{end}"); c.object().UID == "" && !containsAll(refs, c.claim.Name+"/,") {
			t.Errorf("no PV waits for the claim: %s", refs)
		}
	}
	m.afterStep.Store(&reserved)
	rig.Check(t, m.admin().CancelMove(t.Context(), c.claim))
	m.afterStep.Store(nil)
	c.wantSettled(false)
	if !slices.ContainsFunc(m.other.Pool().Certificates(t), func(done certificate.Certificate) bool { return done.UnusedCopyOf == c.from.Name }) {
		t.Error("no certificate says that it is of an unused copy")
	}
}

func (m *mover) retires() {
	t, ctx, c, adm := m.t, m.t.Context(), m.newClaim(), m.admin()
	p, err := adm.ReachedPool(ctx, "default", m.Node)
	rig.Check(t, err)
	if left, err := adm.StopProvisioning(ctx, p); err != nil || len(left) != 1 || !containsAll(left[0].Fix, "move shop/"+c.claim.Name, "--to-node") {
		t.Fatalf("the pool has %+v, %v", left, err)
	}
	_, err = m.Create(rig.Context(t), rig.Request{Kind: rig.Directory})
	rig.WantCode(t, err, codes.ResourceExhausted, "retired")
	if room, err := m.Capacity(rig.Context(t), rig.Directory); room != 0 || err != nil {
		t.Errorf("it offers %d bytes, %v", room, err)
	}
	_, err = adm.Retire(ctx, p, nil)
	wantError(t, err, problem.Refused, c.claim.Name)

	rig.Check(t, c.move(ctx))
	c.wantSettled(true)
	m.kubectl("delete", "erasurecertificates", "--all")
	rig.Check(t, os.Mkdir(filepath.Join(m.PoolDir, "archived-orders"), 0o755))
	signed, err := adm.Retire(ctx, p, nil)
	rig.Check(t, err)
	if closed, err := certificate.Parse(signed); err != nil || closed.Verdict() != "retired with other files in it, without a sweep" {
		t.Fatalf("its certificate is %s", signed)
	}
	m.Restart() // which must not open it again
	m.waitMetric(`certificate_copies_failing{pool="default"} 0`)
	m.Kill()
	m.kubectl("delete", "pod", m.Node, "--namespace", driverNamespace, "--force")
	r, _, err := m.admin().Report(ctx, "shop", m.Node)
	if err != nil || len(r.Gaps)+len(r.LostPools) > 0 || len(r.ClosedPools) != 1 || len(r.Retirements) != 1 || len(r.Erased) != m.claims {
		t.Errorf("with its node gone, the report is %+v, %v", r, err)
	}
}
