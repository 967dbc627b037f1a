package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Context is for one call that should not hang. It still works during clean-up.
func Context(t testing.TB) context.Context { return Within(t, Patience) }

// Within is a context with a deadline.
func Within(t testing.TB, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantCode ends the test unless err has this code and its message holds each phrase.
func WantCode(t testing.TB, err error, code codes.Code, phrases ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("want %s, got %v", code, err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(status.Convert(err).Message(), phrase) {
			t.Fatalf("the error does not say %q: %v", phrase, err)
		}
	}
}

// Eventually waits until done says so.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	began := time.Now()
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, 250*time.Millisecond) {
		if time.Since(began) > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// TargetDir is where NewTarget puts targets.
func (d *Driver) TargetDir() string { return filepath.Join(d.Dir, "targets") }

// NewTarget is a path to publish at. It does not exist yet.
func (d *Driver) NewTarget() string { return filepath.Join(d.TargetDir(), rand.Text()[:8]) }

// MustCreate makes a volume; size 0 means a small one.
func (c *Client) MustCreate(t testing.TB, k Kind, size int64) Volume {
	t.Helper()
	return c.MustCreateFrom(t, Request{Kind: k, Size: size})
}

// MustCreateFrom makes a volume, and waits for it if it is a copy.
func (c *Client) MustCreateFrom(t testing.TB, r Request) (v Volume) {
	t.Helper()
	r.Name = cmp.Or(r.Name, NewName())
	ctx := Context(t)
	Check(t, UntilDone(ctx, func() (err error) { v, err = c.Create(ctx, r); return err }))
	return v
}

// MustSnapshot takes a snapshot and returns its id.
func (c *Client) MustSnapshot(t testing.TB, v Volume) (id string) {
	t.Helper()
	ctx, name := Context(t), "snapshot-"+NewName()
	Check(t, UntilDone(ctx, func() (err error) { id, err = c.Snapshot(ctx, name, v.ID, nil); return err }))
	return id
}

// MustPublish publishes at a new target and returns that.
func (d *Driver) MustPublish(t testing.TB, v Volume) string {
	t.Helper()
	target := d.NewTarget()
	Check(t, d.Publish(Context(t), v, target))
	return target
}

// MustUnpublish unpublishes.
func (c *Client) MustUnpublish(t testing.TB, v Volume, target string) {
	t.Helper()
	Check(t, c.Unpublish(Context(t), v, target))
}

// MustDelete deletes a volume and returns its certificate, verified.
func (d *Driver) MustDelete(t testing.TB, v Volume) certificate.Certificate {
	t.Helper()
	Check(t, d.DeleteUntilDone(Context(t), v.ID))
	return d.Pool().MustCertificate(t, v.ID)
}

// MustDeleteSnapshot deletes a snapshot and returns its certificate, verified.
func (d *Driver) MustDeleteSnapshot(t testing.TB, id string) certificate.Certificate {
	t.Helper()
	ctx := Context(t)
	Check(t, UntilDone(ctx, func() error { return d.DeleteSnapshot(ctx, id) }))
	return d.Pool().MustCertificate(t, id)
}
