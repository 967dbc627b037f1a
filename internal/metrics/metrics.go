// Package metrics turns the lifecycle's events, call counts and pool sizes into
// Prometheus series. No label names a volume, and a scrape never touches a pool. It
// imports neither CSI nor the Kubernetes API.
package metrics

import (
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// Metrics holds the series of one process.
type Metrics struct {
	registry *prometheus.Registry
	scrubs   func() []volume.Running

	calls       *prometheus.CounterVec
	callSeconds *prometheus.HistogramVec

	scrubBytes, scrubFailures, readBackFailures, lostLocks, certificates *prometheus.CounterVec
	poolUp, poolSize, poolFree, poolAvailable, copiesFailing             *prometheus.GaugeVec

	mu     sync.Mutex
	latest map[record.ID]lastEvent
	// blocked is keyed by PV name, because a PV that is refused early has no volume ID.
	blocked map[string]lastEvent
}

// lastEvent is the latest event of a volume that is waiting or failing.
type lastEvent struct {
	what volume.Happening
	pool string
	when time.Time
	held bool
}

// recycleBlocked is an event type that exists only in this package.
const recycleBlocked volume.Happening = "RecycleBlocked"

// ttl is how long an event counts unless it is repeated. Another process can restore
// or finish a volume without this one seeing an event.
func ttl(what volume.Happening) time.Duration {
	if what == volume.LockLost {
		return 2 * time.Minute
	}
	return 12 * time.Minute // the provisioner retries at least every 5
}

// New starts each pool's series at zero, so that the first failure shows as an increase.
func New(pools []string, scrubs func() []volume.Running) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), scrubs: scrubs, latest: map[record.ID]lastEvent{}, blocked: map[string]lastEvent{}}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	f := promauto.With(prometheus.WrapRegistererWithPrefix("cleanslate_", m.registry))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string) *prometheus.GaugeVec {
		return f.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"pool"})
	}
	m.calls = counter("calls_total", "CSI calls that have ended.", "method", "code")
	m.callSeconds = f.NewHistogramVec(prometheus.HistogramOpts{
		Name: "call_duration_seconds", Help: "How long CSI calls took.", Buckets: prometheus.ExponentialBuckets(0.005, 4, 9),
	}, []string{"method"})
	m.scrubBytes = counter("scrub_bytes_total", "Bytes overwritten and read back.", "pool")
	m.scrubFailures = counter("scrub_failures_total", "Attempts at a scrub that failed.", "pool")
	m.readBackFailures = counter("read_back_failures_total", "Read-backs that differed from what was written.", "pool")
	m.lostLocks = counter("lost_locks_total", "Locks that this node lost.", "pool")
	m.certificates = counter("certificates_total", "Volumes released, by their certificate's outcome.", "pool", "outcome")
	m.poolUp = gauge("pool_up", "Whether the pool answered the last check and was the pinned one.")
	m.poolSize = gauge("pool_size_bytes", "Size of the pool's filesystem.")
	m.poolFree = gauge("pool_free_bytes", "Space in the pool that is not used.")
	m.poolAvailable = gauge("pool_available_bytes", "Space in the pool that is neither used nor reserved.")
	m.copiesFailing = gauge("certificate_copies_failing", "Whether the last try to copy the pool's certificates to the cluster failed.")

	for _, pool := range pools {
		for _, c := range []*prometheus.CounterVec{m.scrubBytes, m.scrubFailures, m.readBackFailures, m.lostLocks} {
			c.WithLabelValues(pool)
		}
		for _, outcome := range []certificate.Outcome{certificate.Scrubbed, certificate.Missing} {
			m.certificates.WithLabelValues(pool, string(outcome))
		}
		now := func(name, help string, value func() float64) {
			f.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"pool": pool}}, value)
		}
		now("scrubs_running", "Scrubs under way.", func() float64 { return m.load(pool).running })
		now("scrubs_queued", "Scrubs that wait for their turn.", func() float64 { return m.load(pool).queued })
		now("oldest_scrub_age_seconds", "Age of the oldest running or queued scrub.", func() float64 { return m.load(pool).oldest })
		now("deletes_waiting", "Deletes that a hold or a grace period keeps back.", func() float64 { return count(m, m.latest, pool, volume.DeleteWaits) })
		now("deletes_held", "Those of deletes_waiting that are on hold.", func() float64 { return m.waiting(pool, true) })
		now("deletes_in_grace", "Those of deletes_waiting that only a grace period keeps back.", func() float64 { return m.waiting(pool, false) })
		now("scrubs_failing", "Scrubs whose last attempt failed.", func() float64 { return count(m, m.latest, pool, volume.ScrubFailed) })
		now("recycles_blocked", "Released PVs that keep their data because the recycler may not scrub them.", func() float64 { return count(m, m.blocked, pool, recycleBlocked) })
		now("stale_volumes", "Volumes still attached here after their lock was lost.", func() float64 { return count(m, m.latest, pool, volume.LockLost) })
	}
	return m
}

// Called counts a call that has ended.
func (m *Metrics) Called(method, code string, took time.Duration) {
	m.calls.WithLabelValues(method, code).Inc()
	m.callSeconds.WithLabelValues(method).Observe(took.Seconds())
}

// Copied records whether a pool's certificates have all been copied to the cluster.
func (m *Metrics) Copied(pool string, ok bool) {
	failing := 1.0
	if ok {
		failing = 0
	}
	m.copiesFailing.WithLabelValues(pool).Set(failing)
}

// RecycleBlocked counts a released PV that the recycler may not scrub.
func (m *Metrics) RecycleBlocked(pool, pv string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.blocked[pv] = lastEvent{what: recycleBlocked, pool: pool, when: time.Now()}
}

// observeRecycled also records a refusal that came after the recycler stopped waiting.
func (m *Metrics) observeRecycled(e volume.Event) {
	switch {
	case e.What == volume.ScrubFailed && errors.Is(e.Err, problem.Refused):
		m.blocked[e.Record.Name] = lastEvent{what: recycleBlocked, pool: e.Pool, when: time.Now()}
	case e.What == volume.Released, e.What == volume.ScrubAdvanced && e.Bytes > 0:
		delete(m.blocked, e.Record.Name)
	}
}

// Observe records an event of the lifecycle.
func (m *Metrics) Observe(e volume.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.Record.Kind == record.KindRecycled {
		m.observeRecycled(e)
	}
	switch e.What {
	case volume.HoldPlaced, volume.HoldLifted, volume.GraceCut: // the delete is tried again, and tells what it waits for then
		return
	case volume.Restored, volume.ScrubStarted, volume.ScrubPaused: // a failed scrub counts as failing until it advances
		if m.latest[e.Record.ID].what == volume.DeleteWaits {
			delete(m.latest, e.Record.ID)
		}
		return
	case volume.ScrubAdvanced:
		m.scrubBytes.WithLabelValues(e.Pool).Add(float64(e.Bytes))
		if e.Bytes > 0 {
			delete(m.latest, e.Record.ID)
		}
		return
	case volume.Released:
		m.certificates.WithLabelValues(e.Pool, string(e.Certificate.Outcome)).Inc()
		delete(m.latest, e.Record.ID)
		return
	case volume.ScrubFailed:
		m.scrubFailures.WithLabelValues(e.Pool).Inc()
		if errors.Is(e.Err, scrub.ErrReadBack) {
			m.readBackFailures.WithLabelValues(e.Pool).Inc()
		}
	case volume.LockLost:
		if !e.Repeated {
			m.lostLocks.WithLabelValues(e.Pool).Inc()
		}
	}
	m.latest[e.Record.ID] = lastEvent{e.What, e.Pool, time.Now(), e.Record.Held()}
}

// count returns how many of a pool's events are of one type, and drops expired events.
func count[K comparable](m *Metrics, all map[K]lastEvent, pool string, what volume.Happening) (n float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, last := range all {
		if time.Since(last.when) > ttl(last.what) {
			delete(all, key)
		} else if last.pool == pool && last.what == what {
			n++
		}
	}
	return n
}

func (m *Metrics) waiting(pool string, held bool) (n float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, last := range m.latest {
		if last.pool == pool && last.what == volume.DeleteWaits && last.held == held && time.Since(last.when) <= ttl(last.what) {
			n++
		}
	}
	return n
}

// WatchDeadline adds the series that tell whether erasures keep a deadline.
func (m *Metrics) WatchDeadline(deadline time.Duration, overdue func(time.Duration) int) {
	f := promauto.With(prometheus.WrapRegistererWithPrefix("cleanslate_", m.registry))
	f.NewGauge(prometheus.GaugeOpts{Name: "erasure_deadline_seconds", Help: "How long after a delete its erasure is overdue."}).Set(deadline.Seconds())
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "erasures_overdue", Help: "Deleted volumes and snapshots, in the whole cluster, that are past that deadline and wait for no hold or grace period."},
		func() float64 { return float64(overdue(deadline)) })
}

type load struct{ running, queued, oldest float64 }

func (m *Metrics) load(pool string) (l load) {
	for _, s := range m.scrubs() {
		if s.Pool != pool {
			continue
		}
		if s.Queued {
			l.queued++
		} else {
			l.running++
		}
		l.oldest = max(l.oldest, time.Since(s.Started).Seconds())
	}
	return l
}
