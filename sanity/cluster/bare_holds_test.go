//go:build cluster

package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/cleanslate-csi/cleanslate/sanity/internal/rig"
)

const (
	holdKey, holdsKey, scrubKey = "hold.cleanslate.io/case", "cleanslate.io/holds", "cleanslate.io/scrub"

	placeHold, pruneHold, liftHold = `"` + holdKey + `": "a dispute"`, `"` + holdKey + `": null`, `"lift.cleanslate.io/case": "yes"`
)

func TestOnABareAPIServerNoHeldVolumeIsLost(t *testing.T) {
	s := newStage(newBare(t))
	s.inRacesWithItsDelete()
	s.whileItsNodeIsDown()
	s.whenTheHoldsCannotBeRead()
	s.toAnyAnnotationOnItsNamespace()
}

func (s stage) inRacesWithItsDelete() {
	for i := range 200 {
		namespace := fmt.Sprint("race-", i)
		s.newNamespace(namespace)
		v := s.boundVolume(namespace, "db")
		if i%2 == 0 {
			s.annotateNamespace(namespace, placeHold)
		} else {
			s.annotatePV(v, placeHold)
		}
		s.setPhase(v, corev1.VolumeReleased)
		rig.WantCode(s.t, rig.UntilDone(rig.Context(s.t), func() error { return s.Delete(s.ctx, v.ID) }), codes.FailedPrecondition, "a dispute")
		s.wantIntact(v)
	}
}

func (s stage) whileItsNodeIsDown() {
	s.newNamespace("gone")
	s.newNamespace("pruned")
	inherits, own := s.boundVolume("gone", "db"), s.boundVolume("pruned", "db")
	s.Kill()
	other := s.secondNode()
	s.annotateNamespace("gone", placeHold)
	s.annotatePV(own, placeHold)
	s.waitAnnotation(inherits, holdKey, "a dispute") // so the other node is watching
	s.removeNamespace("gone")
	s.annotatePV(own, pruneHold)
	s.waitAnnotation(own, holdKey, "a dispute")
	other.Kill()

	s.Start()
	for _, v := range []rig.Volume{inherits, own} {
		rig.WantCode(s.t, <-s.release(v), codes.FailedPrecondition, "a dispute")
		s.waitAnnotation(v, holdsKey, "case")
		s.annotatePV(v, pruneHold) // now the pool has it
		rig.WantCode(s.t, <-s.release(v), codes.FailedPrecondition, "a dispute")
		s.wantIntact(v)
	}
}

func (s stage) whenTheHoldsCannotBeRead() {
	s.newNamespace("unread")
	v := s.boundVolume("unread", "db")
	role := s.kubectl("get", "clusterrole", "cleanslate-local", "--output=json")
	mayRead := func(role, answer string) {
		s.kubectl("replace", "--force", "--validate=false", "--filename", s.write("role.json", role))
		rig.Eventually(s.t, "the role counts", func() bool {
			return strings.HasPrefix(s.as("admin", "", "kubectl", "auth", "can-i", "get", "namespaces/unread", "--as=system:serviceaccount:cleanslate:cleanslate-local").Stdout, answer)
		})
	}
	mayRead(strings.Replace(role, `"namespaces",`, "", 1), "no")
	rig.WantCode(s.t, <-s.release(v), codes.Unavailable, "holds of namespace unread")
	s.wantIntact(v)
	mayRead(role, "yes")
	s.MustDelete(s.t, v)
}

func (s stage) toAnyAnnotationOnItsNamespace() {
	s.newNamespace("shop")
	s.annotateNamespace("shop", placeHold)
	v := s.boundVolume("shop", "db")
	s.waitAnnotation(v, holdsKey, "case")
	s.annotatePV(v, liftHold)
	s.waitEvent("default", v.Name, "HoldNotLifted", "Namespace shop")

	var flood []string
	for i := range 100 {
		flood = append(flood, fmt.Sprintf(`"hold.cleanslate.io/junk-%02d": %q`, i, strings.Repeat("x", 2000)))
	}
	s.annotateNamespace("shop", strings.Join(append(flood, pruneHold, liftHold, `"cleanslate.io/erase-now": "`+v.Name+`"`), ","))
	rig.WantCode(s.t, <-s.release(v), codes.FailedPrecondition, "a dispute")
	rig.Eventually(s.t, "the pool has 16 holds, and one for the rest", func() bool {
		return strings.Count(s.annotation(v, holdsKey), ",") >= 16 && strings.Contains(s.annotation(v, holdsKey), "overflow")
	})
	s.annotatePV(v, `"hold.cleanslate.io/legal": "there is still room"`)
	rig.Eventually(s.t, "the pool has the operator's hold", func() bool { return strings.HasSuffix(s.annotation(v, holdsKey), ",legal") })
	s.wantIntact(v)
}

func TestOnABareAPIServerADeleteWaitsInOneCallAndItsStateShows(t *testing.T) {
	s := newStage(newBare(t), "--grace-period=1h", "--waiting-deletes=2", "--erasure-deadline=1s")
	prometheus := s.startPrometheus()
	s.newNamespace("shop")
	s.aHoldBeatsAnEarlyEraseUntilItIsLifted(prometheus)
	s.setPhase(s.boundVolume("shop", "unserved"), corev1.VolumeReleased) // and no call comes, as when its node is down
	prometheus.waitPanel("overdue", "1")
	s.aCallEndsWithItsPV()
	s.aDeleteIsUndoneByRebinding()
	s.aLaterNamespaceIsToldNothing()
	s.aScrubStartsAtItsDeadline()
	prometheus.wantEveryQueryAnswered()
	for line := range strings.Lines(s.Log()) {
		if strings.HasPrefix(line, "E") {
			t.Errorf("the driver logged %s", line)
		}
	}
}

func (s stage) aHoldBeatsAnEarlyEraseUntilItIsLifted(p prometheus) {
	v := s.boundVolume("shop", "db")
	answer := s.release(v)
	s.waitAnnotation(v, scrubKey, "grace")
	s.waitEvent("shop", "db", "Restorable", s.annotation(v, "cleanslate.io/grace-ends"))
	p.waitPanel("in a grace period", "1")

	s.annotatePV(v, `"cleanslate.io/erase-now": "another claim's"`)
	s.annotatePV(v, placeHold+`, "hold.cleanslate.io/tax": ""`)
	s.waitAnnotation(v, holdsKey, "case,tax")
	p.waitPanel("on hold", "1")
	p.waitPanel("in a grace period", "0")
	s.annotatePV(v, liftHold+`, "cleanslate.io/erase-now": "`+v.Name+`"`)
	s.waitAnnotation(v, holdsKey, "tax")
	s.waitEvent("default", v.Name, "DeleteWaits", "no reason given")
	p.waitPanel("overdue", "0")
	s.wantIntact(v)

	s.annotatePV(v, `"lift.cleanslate.io/tax": "yes"`)
	rig.Check(s.t, <-answer)
	if c := s.Pool().MustCertificate(s.t, v.ID); !c.Grace.CutShort || len(c.Holds) != 2 || c.Holds[1].Reference != "tax" {
		s.t.Errorf("the certificate has %+v and %+v", c.Grace, c.Holds)
	}
	s.waitEvent("shop", "db", "Erased", "scrubbed", v.ID)
	for _, reason := range []string{"HoldPlaced", "HoldLifted", "GraceCut"} {
		if s.waitEvent("default", v.Name, reason); !strings.Contains(s.Log(), `event="`+reason+`"`) {
			s.t.Errorf("the log has no %s", reason)
		}
	}
	for _, e := range s.events("shop") {
		if strings.Contains(e.Message, "hold") || strings.Contains(e.Message, "dispute") {
			s.t.Errorf("the tenant is told %q", e.Message)
		}
	}
}

// The volume is then an orphan, which the guard lets pass.
func (s stage) aCallEndsWithItsPV() {
	v := s.MustCreate(s.t, rig.Directory.With("gracePeriod", "none"), 0)
	s.bind(v, "shop", "kept")
	s.annotatePV(v, placeHold)
	answer := s.release(v)
	s.waitAnnotation(v, scrubKey, "held")
	s.annotatePV(v, pruneHold)
	s.waitAnnotation(v, holdKey, "")
	if r := s.Run(s.t, "unhold", v.ID); r.Code != 0 { // on the pool itself, which wakes nothing
		s.t.Fatalf("%+v", r)
	}
	s.kubectl("patch", "pv", v.Name, "--patch", `{"metadata": {"finalizers": null}, "spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
	s.kubectl("delete", "pv", v.Name)
	rig.WantCode(s.t, <-answer, codes.FailedPrecondition, "withdrawn")
	s.wantIntact(v)
}

func (s stage) aDeleteIsUndoneByRebinding() {
	v := s.boundVolume("shop", "undone")
	answer := s.release(v)
	s.waitAnnotation(v, scrubKey, "grace")
	s.setPhase(v, corev1.VolumeBound)
	s.kubectl("patch", "pv", v.Name, "--patch", `{"spec": {"claimRef": {"uid": "of-a-new-claim"}}}`)
	rig.WantCode(s.t, <-answer, codes.FailedPrecondition)
	s.waitEvent("default", v.Name, "Restored")
	s.waitAnnotation(v, "cleanslate.io/grace-ends", "")
	s.wantIntact(v)
}

func (s stage) aLaterNamespaceIsToldNothing() {
	s.newNamespace("twice")
	earlier := s.boundVolume("twice", "earlier")
	s.removeNamespace("twice")
	time.Sleep(time.Second) // Kubernetes dates objects to the second, and takes longer to delete a namespace
	s.newNamespace("twice")
	later := s.boundVolume("twice", "later")
	for _, v := range []rig.Volume{earlier, later} {
		s.annotatePV(v, `"cleanslate.io/erase-now": "`+v.Name+`"`)
		rig.Check(s.t, <-s.release(v))
		s.waitEvent("default", v.Name, "ScrubFinished")
	}
	if s.waitEvent("twice", "later", "Erased"); len(s.events("twice")) != 1 {
		s.t.Errorf("the later namespace has %+v", s.events("twice"))
	}
}

func (s stage) aScrubStartsAtItsDeadline() {
	v := s.MustCreate(s.t, rig.Directory.With("gracePeriod", "2s"), 0)
	s.bind(v, "shop", "brief")
	rig.Check(s.t, <-s.release(v))
	if c := s.Pool().MustCertificate(s.t, v.ID); c.Started.Before(c.Grace.Ends) || c.Started.After(c.Grace.Ends.Add(time.Minute)) {
		s.t.Errorf("the grace period ended at %s, and the scrub began at %s", c.Grace.Ends, c.Started)
	}
}
