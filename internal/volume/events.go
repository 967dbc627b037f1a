package volume

import (
	"time"

	"k8s.io/klog/v2"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Happening is the type of an Event.
type Happening string

const (
	DeleteWaits   Happening = "DeleteWaits"   // on a hold or a grace period; Err says which
	HoldPlaced    Happening = "HoldPlaced"    // with Hold
	HoldLifted    Happening = "HoldLifted"    // with Hold
	Restored      Happening = "Restored"      // its delete no longer counts
	GraceCut      Happening = "GraceCut"      // it is erased ahead of its deadline
	ScrubStarted  Happening = "ScrubStarted"  // or resumed
	ScrubAdvanced Happening = "ScrubAdvanced" // at each checkpoint
	ScrubPaused   Happening = "ScrubPaused"   // Err says why
	ScrubFailed   Happening = "ScrubFailed"   // Err says why
	Released      Happening = "Released"      // with Certificate
	LockLost      Happening = "LockLost"      // repeated while this node holds on; Record may have only its ID
)

// Event reports something that happened to a volume.
type Event struct {
	What   Happening
	Pool   string
	Record record.Record

	Err         error
	Hold        record.Hold
	Bytes       int64 // verified since the last ScrubAdvanced
	Certificate certificate.Certificate
	Targets     []string // that a lost lock leaves stranded
	Repeated    bool     // this loss has been told before
}

func (l *Lifecycle) emit(v *Volume, e Event) {
	e.Pool, e.Record = v.Pool.Name, v.Record
	l.observe(e)
}

func (l *Lifecycle) observe(e Event) {
	about := []any{"event", e.What, "pool", e.Pool, "volume", e.Record.Name, "id", e.Record.ID}
	switch {
	case e.What == ScrubAdvanced || e.Repeated:
	case e.What == ScrubFailed || e.What == LockLost:
		klog.ErrorS(e.Err, "Volume needs attention", about...)
	case e.What == HoldPlaced || e.What == HoldLifted:
		klog.InfoS("Volume's holds changed", append(about, "hold", e.Hold.Called(), "holds", record.HoldNames(e.Record.Holds()))...)
	case e.Err != nil:
		klog.InfoS("Volume waits", append(about, "reason", e.Err.Error())...)
	default:
		klog.InfoS("Volume moved on", about...)
	}
	if l.o.Observe != nil {
		l.o.Observe(e)
	}
}

// Running is a scrub that this process is running.
type Running struct {
	Pool    string
	Started time.Time // by any process
	Queued  bool      // it waits for its turn
}

type runningScrub struct {
	pool    string
	started time.Time
	turn    *job.Turn
}

// Scrubs lists the scrubs that this process is running or has queued.
func (l *Lifecycle) Scrubs() []Running {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all []Running
	for _, t := range l.scrubs {
		all = append(all, Running{t.pool, t.started, t.turn.Queued()})
	}
	return all
}

func (l *Lifecycle) track(v *Volume, t *job.Turn) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	id := v.ID
	l.scrubs[id] = runningScrub{v.Pool.Name, v.Scrub.Started, t}
	return func() {
		t.End()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.scrubs, id)
	}
}
