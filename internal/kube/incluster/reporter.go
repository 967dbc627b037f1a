package incluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	eventrecord "k8s.io/client-go/tools/record"

	"github.com/cleanslate-csi/cleanslate/internal/display"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

const (
	// A call that began a shorter scrub is still there to hear that it ended.
	longScrub = 5 * time.Second
	// Progress is told after the first of these, then ever more rarely up to the second.
	firstProgress, rarestProgress = 10 * time.Second, 5 * time.Minute
	// An error may list many files.
	maxMessageRunes = 1000
)

const scrubFinished volume.Happening = "ScrubFinished"

// Reporter turns the lifecycle's events into Kubernetes events, and does what must follow
// from it: it wakes the provisioner, and deletes pods that lost a lock.
type Reporter struct {
	ctx        context.Context
	cluster    *Cluster
	recorder   eventrecord.EventRecorder
	Node       string
	deletePods bool

	mu       sync.Mutex
	progress map[record.ID]time.Time // when to tell of it next
	alarms   map[record.ID]*time.Timer
	stranded map[record.ID]bool // whose pods are being dealt with
}

// Reporter works until ctx ends.
func (c *Cluster) Reporter(ctx context.Context, node string, deletePodOnLostLock bool) *Reporter {
	broadcaster := eventrecord.NewBroadcaster(eventrecord.WithContext(ctx), eventrecord.WithCorrelatorOptions(eventrecord.CorrelatorOptions{
		// By reason, so that an event that repeats cannot crowd out a scrub's end.
		SpamKeyFunc: func(e *corev1.Event) string {
			return e.InvolvedObject.Name + "/" + string(e.InvolvedObject.UID) + "/" + e.Reason
		},
		BurstSize: 10, QPS: 1.0 / 60,
	}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: c.Client.CoreV1().Events("")})
	return &Reporter{
		ctx: ctx, cluster: c, Node: node, deletePods: deletePodOnLostLock,
		recorder: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: kube.App, Host: node}),
		progress: map[record.ID]time.Time{}, alarms: map[record.ID]*time.Timer{}, stranded: map[record.ID]bool{},
	}
}

// Observe does not block.
func (n *Reporter) Observe(e volume.Event) {
	r := e.Record
	n.mu.Lock()
	defer n.mu.Unlock()
	switch e.What {
	case volume.DeleteWaits:
		n.tell(e, corev1.EventTypeNormal, e.Err.Error())
		if !r.Held() {
			n.wakeAt(r, r.GraceEnds.Add(time.Second))
		}
	case volume.HoldPlaced:
		n.tell(e, corev1.EventTypeNormal, fmt.Sprintf("Hold %s is in pool %s: %s", e.Hold.Called(), e.Pool, e.Hold.Reason))
	case volume.HoldLifted:
		n.tell(e, corev1.EventTypeNormal, fmt.Sprintf("Hold %s is lifted. Holds that remain: %s", e.Hold.Called(), cmp.Or(record.HoldNames(r.Holds()), "none")))
	case volume.Restored:
		n.tell(e, corev1.EventTypeNormal, "Its delete is withdrawn. A later one has a whole grace period")
	case volume.GraceCut:
		n.tell(e, corev1.EventTypeNormal, "Its grace period is ended early, at an operator's request")
	case volume.ScrubStarted:
		n.progress[r.ID] = time.Now().Add(firstProgress)
		n.tell(e, corev1.EventTypeNormal, fmt.Sprintf("Scrubbing in pool %s, on node %s", e.Pool, n.Node))
	case volume.ScrubAdvanced:
		if now := time.Now(); r.State == record.Scrubbing && now.After(n.progress[r.ID]) {
			n.progress[r.ID] = now.Add(min(max(now.Sub(r.Scrub.Started), firstProgress), rarestProgress))
			n.tell(e, corev1.EventTypeNormal, record.ProgressText(r.Scrub.Progress()))
		}
	case volume.ScrubPaused, volume.ScrubFailed:
		delete(n.progress, r.ID)
		n.tell(e, corev1.EventTypeWarning, e.Err.Error())
	case volume.Released:
		delete(n.progress, r.ID)
		c := e.Certificate
		n.tell(e, corev1.EventTypeNormal, fmt.Sprintf("Certificate %s: %s, with assurance %s; %s overwritten and read back. The volume was %s",
			c.ID, c.Outcome, c.AssuranceText(), display.Bytes(c.BytesVerified), c.Verdict()))
		if r.Kind == record.KindVolume && time.Since(r.Scrub.Started) > longScrub {
			n.wakeAt(r, time.Now())
		}
	case volume.LockLost:
		if r.Kind != record.KindSnapshot && !n.stranded[r.ID] {
			n.stranded[r.ID] = true
			go n.lockLost(e)
		}
	}
}

// tell posts an event, with the happening as its reason, on the volume's objects, and tells its tenant.
func (n *Reporter) tell(e volume.Event, severity, message string) {
	r, reason := e.Record, string(e.What)
	if e.What == volume.Released { // which means something else on a PV
		reason = string(scrubFinished)
	}
	post := func() {
		objects := n.cluster.seenFor(r)
		if len(objects) == 0 && r.Kind == record.KindRecycled { // it has moved on, and the event is its history
			n.Post(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: r.Name, UID: types.UID(r.Foreign.PVUID)}}, severity, reason, message)
		} else if len(objects) == 0 {
			n.tellTenant(e, nil)
		}
		for _, o := range objects {
			n.Post(o.reference(), severity, reason, message)
			n.tellTenant(e, o)
		}
	}
	if n.cluster.PVs.Informer.HasSynced() {
		post()
		return
	}
	go n.keepTrying(func(ctx context.Context) error {
		err := n.cluster.PVs.Fill(ctx)
		if err == nil {
			post()
		}
		return err
	})
}

// keepTrying gives up after five minutes. By then a sidecar has retried by itself.
func (n *Reporter) keepTrying(attempt func(context.Context) error) {
	ctx, cancel := context.WithTimeout(n.ctx, 5*time.Minute)
	defer cancel()
	keepTrying(ctx, attempt)
}

// Post records an event about an object.
func (n *Reporter) Post(about runtime.Object, severity, reason, message string) {
	n.recorder.Eventf(about, severity, reason, "%.*s", maxMessageRunes, message)
}

// wakeAt has the provisioner retry the delete at a given time. Whether
// to ask is still its decision, so no timer of ours starts a scrub.
func (n *Reporter) wakeAt(r record.Record, when time.Time) {
	if earlier := n.alarms[r.ID]; earlier != nil {
		earlier.Stop()
	}
	n.alarms[r.ID] = time.AfterFunc(time.Until(when), func() {
		n.mu.Lock()
		delete(n.alarms, r.ID)
		n.mu.Unlock()
		n.keepTrying(func(ctx context.Context) error {
			pvs, err := n.cluster.livePVsOf(ctx, r)
			for _, pv := range pvs {
				if err == nil && kube.Released(pv) {
					err = kube.TouchPV(ctx, n.cluster.Client, pv.Name)
				}
			}
			return err
		})
	})
}
