package volume_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/metrics"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/recycle"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

// newRecyclingBench recycles real directories, and calls mount before each visit to one.
func newRecyclingBench(t *testing.T, mount func(context.Context, record.Foreign) error, observe func(volume.Event)) *bench {
	pools := must(config.ForDirectory(t.TempDir())).Pools
	pools[0].Scrub.Concurrency = 2
	o := must(must(wiring.New("a", t.TempDir(), pools, pool.Controller)).Options())
	o.Observe = observe
	o.Recycler = recycle.New(func(ctx context.Context, at record.Foreign, fn func(string) error) error {
		if err := mount(ctx, at); err != nil {
			return err
		}
		return fn(at.Path)
	}, func(context.Context, record.Record) error { return nil })
	b := &bench{t: t, Lifecycle: volume.New(o), handle: must(o.Pools[0].Open(t.Context()))}
	t.Cleanup(func() { b.Stop(context.Background()) })
	return b
}

func (b *bench) usedPV(name, server string) volume.Tenancy {
	path := b.t.TempDir()
	must(0, os.WriteFile(filepath.Join(path, "file"), []byte("data"), 0o600))
	return volume.Tenancy{PV: name, Foreign: record.Foreign{Server: server, Path: path, PVUID: name}}
}

// recycleUntil repeats short calls until the answer holds phrase.
func (b *bench) recycleUntil(pv volume.Tenancy, phrase string) {
	b.t.Helper()
	for began := time.Now(); ; {
		call, cancel := context.WithTimeout(b.t.Context(), 100*time.Millisecond)
		_, err := b.Recycle(call, "", pv)
		cancel()
		if errors.Is(err, problem.InProgress) && strings.Contains(err.Error(), phrase) {
			return
		}
		if err == nil || time.Since(began) > hangLimit {
			b.t.Fatalf("the answer for %s does not say %q: %v", pv.PV, phrase, err)
		}
	}
}

// hangLimit ends a test that would otherwise wait for ever.
const hangLimit = time.Minute

func TestAHungServerHoldsUpOnlyItsOwnPVs(t *testing.T) {
	entered, back := make(chan struct{}, 16), make(chan struct{})
	b := newRecyclingBench(t, func(ctx context.Context, at record.Foreign) error {
		if at.Server == "hung" {
			entered <- struct{}{}
			select {
			case <-back:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}, nil)
	pvs := []volume.Tenancy{b.usedPV("a", "hung"), b.usedPV("b", "hung"), b.usedPV("c", "hung")}
	for _, pv := range pvs[:2] {
		b.recycleUntil(pv, "scrubbing")
		<-entered
	}

	ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
	defer cancel()
	if err := b.Delete(ctx, record.KindVolume, must(b.ask(ctx)).ID); err != nil {
		t.Fatalf("the pool's own volume: %v", err)
	}
	if _, err := b.Recycle(ctx, "", b.usedPV("d", "healthy")); err != nil {
		t.Fatalf("a PV of another server: %v", err)
	}
	b.recycleUntil(pvs[2], "queued behind other scrubs on server hung")
	if len(entered) > 0 {
		t.Error("a third scrub ran on the server")
	}

	close(back)
	for _, pv := range pvs {
		if c, err := b.Recycle(t.Context(), "", pv); err != nil || c.FilesVerified != 1 {
			t.Errorf("%s: got %+v, %v", pv.PV, c, err)
		}
	}
}

func TestATenantThatForgesAPoolShowsInTheMetrics(t *testing.T) {
	counts := metrics.New([]string{"default"}, func() []volume.Running { return nil })
	b := newRecyclingBench(t, func(context.Context, record.Foreign) error { return nil }, counts.Observe)
	wantBlocked := func(n string) {
		t.Helper()
		scrape := httptest.NewRecorder()
		counts.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		if line := `cleanslate_recycles_blocked{pool="default"} ` + n; !strings.Contains(scrape.Body.String(), line) {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	pv := b.usedPV("pv", "nas")
	forged := filepath.Join(pv.Foreign.Path, record.StateDir)
	must(0, os.MkdirAll(filepath.Join(forged, "records"), 0o755))
	if _, err := b.Recycle(t.Context(), "", pv); !errors.Is(err, problem.Refused) {
		t.Fatalf("got %v", err)
	}
	wantBlocked("1")
	must(0, os.Rename(forged, forged+"-forged"))
	must(b.Recycle(t.Context(), "", pv))
	wantBlocked("0")
}

func TestARecycledPVIsMountedWithItsCorrectedOptions(t *testing.T) {
	refused := errors.New("the server has no such version")
	b := newRecyclingBench(t, func(_ context.Context, at record.Foreign) error {
		if slices.Contains(at.MountOptions, "nfsvers=4.2") {
			return refused
		}
		return nil
	}, nil)
	for name, corrected := range map[string][]string{"changed": {"nfsvers=4.1"}, "removed": nil} {
		pv := b.usedPV(name, "nas")
		pv.Foreign.MountOptions = []string{"nfsvers=4.2"}
		if _, err := b.Recycle(t.Context(), "", pv); !errors.Is(err, refused) {
			t.Fatalf("%s: got %v", name, err)
		}
		pv.Foreign.MountOptions = corrected
		if c, err := b.Recycle(t.Context(), "", pv); err != nil || c.Outcome != certificate.Scrubbed || c.FilesVerified != 1 {
			t.Errorf("%s: got %+v, %v", name, c, err)
		}
	}
}

func TestAHoldAheadOfItsReleaseKeepsTheRecyclerFromAPV(t *testing.T) {
	b := newRecyclingBench(t, func(context.Context, record.Foreign) error { return nil }, nil)
	pv := b.usedPV("pv", "nas")
	pv.Foreign.RemoveRoot = true
	id := must(b.Enter(t.Context(), "", pv)).ID
	must(b.Hold(t.Context(), id, record.Hold{Reason: "why"}, "case 7"))
	pv.Foreign.RemoveRoot = false // its label has been changed meanwhile
	if _, err := b.Recycle(t.Context(), "", pv); !errors.Is(err, volume.ErrWaiting) || string(must(os.ReadFile(filepath.Join(pv.Foreign.Path, "file")))) != "data" {
		t.Fatalf("under the hold it gave %v", err)
	}
	must(b.Unhold(t.Context(), id, record.ManualHold))
	if c := must(b.Recycle(t.Context(), "", pv)); c.ID != id.String() || len(c.Holds) != 1 || c.Media[0].Server != "nas" || len(must(os.ReadDir(pv.Foreign.Path))) > 0 {
		t.Errorf("the certificate is %+v", c)
	}
	if _, err := b.Enter(t.Context(), "", pv); !errors.Is(err, problem.Refused) {
		t.Errorf("after its scrub it gave %v", err)
	}
}
