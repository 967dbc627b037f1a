package volume_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/testenv"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

var (
	shop    = record.Claim{Namespace: "shop", Name: "db", UID: "1"}
	staging = record.Claim{Namespace: "staging", Name: "copy", UID: "2"}
	qa      = record.Claim{Namespace: "qa", Name: "test", UID: "3"}
)

// rebound is a volume that was made for shop, in a cluster whose PV names claim.
type rebound struct {
	*volume.Lifecycle
	t      *testing.T
	handle *pool.Handle
	id     record.ID
	claim  record.Claim
}

func newRebound(t *testing.T, grace time.Duration) *rebound {
	h := must(wiring.New("a", t.TempDir(), must(config.ForDirectory(t.TempDir())).Pools, pool.Controller))
	o := must(h.Options())
	r := &rebound{t: t, handle: must(o.Pools[0].Open(t.Context())), claim: shop}
	o.Grace = grace
	o.BeforeDelete = func(context.Context, record.Record) (record.Claim, error) { return r.claim, nil }
	o.Identify = func(context.Context, record.Record) (string, record.Claim, error) { return "pv", r.claim, nil }
	o.ClaimAt = func(context.Context, record.ID, string) (record.Claim, error) { return r.claim, nil }
	r.Lifecycle = volume.New(o)
	t.Cleanup(func() { r.Stop(context.Background()) })
	class := must(volume.ParseClass(nil))
	class.Claim = shop.Named()
	r.id = must(r.Create(t.Context(), volume.Request{Name: "pv", Class: class, Uses: []volume.Target{{Mode: record.Filesystem}}, Size: volume.Range{Least: 1}})).ID
	return r
}

func (r *rebound) delete() error { return r.Delete(r.t.Context(), record.KindVolume, r.id) }

// wantCertified wants one certificate for each claim, the last one's standing for the id.
func (r *rebound) wantCertified(claims ...record.Claim) {
	r.t.Helper()
	var have, want []string
	keys, _, _ := r.handle.PublicKeys()
	for _, f := range filedIn(r.handle) {
		c := must(certificate.Verify(must(os.ReadFile(f.Path)), keys))
		have = append(have, fmt.Sprint(c.Namespace, "/", c.Claim, " ", c.EarlierClaim))
	}
	for i, c := range claims {
		want = append(want, fmt.Sprint(c.Namespace, "/", c.Name, " ", i < len(claims)-1))
	}
	slices.Sort(have)
	slices.Sort(want)
	latest := must(certificate.Parse(must(r.handle.Certificate(r.id.String()))))
	if !slices.Equal(have, want) || latest.Namespace != claims[len(claims)-1].Namespace {
		r.t.Errorf("the certificates are %q, and the latest is %s's; want %q", have, latest.Namespace, want)
	}
}

func TestEachClaimThatAVolumeServedGetsACertificate(t *testing.T) {
	for name, passToStaging := range map[string]func(*rebound) error{
		"by restore": func(r *rebound) error {
			_, err := r.Restore(r.t.Context(), r.id, staging.Named())
			return err
		},
		"as the controller saw": func(r *rebound) error { return r.NoteClaim(r.t.Context(), r.id, staging) },
		"as a node saw": func(r *rebound) error {
			testenv.NeedLoop(r.t)
			target := r.t.TempDir() + "/mount"
			r.claim = staging
			return errors.Join(r.Publish(r.t.Context(), r.id, volume.Target{Path: target, Mode: record.Filesystem}), r.Unpublish(r.t.Context(), r.id, target))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRebound(t, 0)
			err := passToStaging(r)
			r.claim = qa
			if err = errors.Join(err, r.delete(), r.delete()); err != nil {
				t.Fatal(err)
			}
			r.wantCertified(shop, staging, qa)
		})
	}
}

func TestAnAbandonedVolumeIsCertifiedForEachClaimToo(t *testing.T) {
	r := newRebound(t, 0)
	r.claim = staging
	must(r.Abandon(t.Context(), r.id, "its disk fails"))
	r.wantCertified(shop, staging)
}

func TestAClaimThatIsMadeAgainGetsNoSecondCertificate(t *testing.T) {
	r := newRebound(t, 0)
	err := r.NoteClaim(t.Context(), r.id, shop)
	r.claim.UID = "again"
	if err = errors.Join(err, r.delete()); err != nil {
		t.Fatal(err)
	}
	r.wantCertified(shop)
}

func TestEachClaimGetsItsOwnGracePeriod(t *testing.T) {
	sameName := shop
	sameName.UID = "again"
	for _, next := range []record.Claim{sameName, staging} {
		for _, over := range []bool{false, true} {
			r := newRebound(t, time.Hour)
			if err := r.delete(); !errors.Is(err, volume.ErrWaiting) {
				t.Fatal(err)
			}
			if over {
				must(r.EndGrace(t.Context(), r.id))
			}
			r.claim = next
			deleted := time.Now()
			if err := r.delete(); !errors.Is(err, volume.ErrWaiting) {
				t.Fatalf("the delete of %v, with the earlier period over (%t), gave %v", next, over, err)
			}
			if ends := must(r.Get(t.Context(), r.id)).GraceEnds; ends.Before(deleted.Add(time.Hour)) {
				t.Errorf("%v was deleted at %s, and its period ends at %s", next, deleted, ends)
			}
		}
	}
}

func TestEndingAGracePeriodCountsForTheClaimOfThatTime(t *testing.T) {
	r := newRebound(t, time.Hour)
	r.claim = staging
	must(r.EndGrace(t.Context(), r.id))
	if err := r.delete(); err != nil {
		t.Error(err)
	}
}
