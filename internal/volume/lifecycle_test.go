package volume_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/config"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
	"github.com/cleanslate-csi/cleanslate/internal/wiring"
)

var errDisk = errors.New("the disk failed")

// faulty is the real directory backing, with a say before each of its steps.
type faulty struct {
	volume.Backing
	create, free func(*volume.Volume) error
	scrub        func(context.Context, *volume.Volume, scrub.Options) error
}

func (f *faulty) Create(ctx context.Context, v *volume.Volume) error {
	if err := f.Backing.Create(ctx, v); err != nil || f.create == nil {
		return err
	}
	return f.create(v)
}

func (f *faulty) Erase(ctx context.Context, v *volume.Volume, locked *os.File, o scrub.Options) (record.Result, record.Checkpoint, error) {
	if f.scrub != nil {
		if err := f.scrub(ctx, v, o); err != nil {
			return record.Result{}, o.From, err
		}
	}
	return f.Backing.Erase(ctx, v, locked, o)
}

func (f *faulty) Free(ctx context.Context, v *volume.Volume) error {
	if f.free != nil {
		return f.free(v)
	}
	return f.Backing.Free(ctx, v)
}

type bench struct {
	*volume.Lifecycle
	*faulty
	t      *testing.T
	handle *pool.Handle
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newBench(t *testing.T) *bench {
	h := must(wiring.New("a", t.TempDir(), must(config.ForDirectory(t.TempDir())).Pools, pool.Controller))
	o := must(h.Options())
	b := &bench{t: t, faulty: &faulty{Backing: o.Pools[0].Backings[0]}, handle: must(o.Pools[0].Open(t.Context()))}
	o.Pools[0].Backings[0] = b.faulty
	b.Lifecycle = volume.New(o)
	t.Cleanup(func() { b.Stop(context.Background()) })
	return b
}

func (b *bench) ask(ctx context.Context) (record.Record, error) {
	return b.Lifecycle.Create(ctx, volume.Request{
		Name: "pvc-1", Class: must(volume.ParseClass(nil)), Uses: []volume.Target{{Mode: record.Filesystem}}, Size: volume.Range{Least: 1},
	})
}

func (b *bench) delete(id record.ID) error { return b.Delete(b.t.Context(), record.KindVolume, id) }

func (b *bench) certificate(id record.ID) certificate.Certificate {
	return must(certificate.Parse(must(b.handle.Certificate(id.String()))))
}

func TestAFailedCreateSparesWhatAnotherControllerFinished(t *testing.T) {
	b := newBench(t)
	var path string
	b.create = func(v *volume.Volume) error {
		path = v.Path()
		return errors.Join(errDisk, v.Update(func(r *record.Record) error { r.State = record.Ready; return nil }))
	}
	if _, err := b.ask(t.Context()); !errors.Is(err, problem.Unavailable) {
		t.Fatalf("got %v", err)
	}
	if r := must(b.ask(t.Context())); r.State != record.Ready || len(filedIn(b.handle)) > 0 || !must(os.Stat(path)).IsDir() {
		t.Fatalf("got %+v", r)
	}
}

func TestACreateWhoseRecordIsRolledBackMeanwhileIsToldToRetry(t *testing.T) {
	b := newBench(t)
	b.create = func(v *volume.Volume) error { // as another controller's rollback ends
		entry := must(b.handle.Entry(v.ID.Key()))
		defer entry.Close()
		return errors.Join(os.Remove(v.Path()), entry.Remove())
	}
	if _, err := b.ask(t.Context()); !errors.Is(err, problem.InProgress) || errors.Is(err, problem.NotFound) {
		t.Fatalf("got %v", err)
	}
	b.create = nil
	if r := must(b.ask(t.Context())); r.State != record.Ready {
		t.Fatalf("got %+v", r)
	}
}

func TestAFailureThatOutlastsItsCallIsToldToTheNext(t *testing.T) {
	b := newBench(t)
	call, hangUp := context.WithCancel(t.Context())
	gone, attempts := make(chan struct{}), 0
	b.create = func(*volume.Volume) error { attempts++; hangUp(); <-gone; return errDisk }
	if _, err := b.ask(call); !errors.Is(err, problem.InProgress) {
		t.Fatalf("got %v", err)
	}
	close(gone)
	if _, err := b.ask(t.Context()); !errors.Is(err, errDisk) || attempts != 1 {
		t.Fatalf("got %v after %d attempts", err, attempts)
	}
	b.create = nil
	must(b.ask(t.Context()))
}

func TestADirectoryTakenAwayInMidScrubIsMissingNotScrubbed(t *testing.T) {
	b := newBench(t)
	r := must(b.ask(t.Context()))
	outside := t.TempDir()
	must(0, os.WriteFile(outside+"/file", []byte("data"), 0o600))
	must(0, os.Link(outside+"/file", b.handle.DataDir()+"/"+r.NameOnDisk+"/file"))
	if err := b.delete(r.ID); !errors.Is(err, scrub.ErrBlocked) {
		t.Fatalf("got %v", err)
	}
	must(0, os.Rename(b.handle.DataDir()+"/.scrub_"+r.ID.Token(), outside+"/taken"))
	must(0, b.delete(r.ID))
	if c := b.certificate(r.ID); c.Outcome != certificate.Missing {
		t.Fatalf("got %+v", c)
	}
}

func TestAVolumeThatCannotBeFreedCanBeAbandoned(t *testing.T) {
	b := newBench(t)
	r := must(b.ask(t.Context()))
	b.free = func(*volume.Volume) error { return errDisk }
	if err := b.delete(r.ID); !errors.Is(err, errDisk) {
		t.Fatalf("got %v", err)
	}
	must(b.Abandon(t.Context(), r.ID, "a dead disk"))
	if err := b.delete(r.ID); err != nil || b.certificate(r.ID).Outcome != certificate.Scrubbed {
		t.Fatalf("got %v", err)
	}
}

// lateWriter has write put something into the emptied directory, just before it is freed.
func (b *bench) lateWriter(write func(path string) error) {
	b.free = func(v *volume.Volume) error {
		b.free = nil
		must(0, write(b.handle.DataDir()+"/.scrub_"+v.ID.Token()+"/late"))
		return b.Backing.Free(b.t.Context(), v)
	}
}

func TestAFileThatComesAfterTheScrubIsScrubbedAndCertified(t *testing.T) {
	b := newBench(t)
	r := must(b.ask(t.Context()))
	must(0, os.WriteFile(b.handle.DataDir()+"/"+r.NameOnDisk+"/file", []byte("data"), 0o600))
	b.lateWriter(func(path string) error { return os.WriteFile(path, []byte("data"), 0o600) })
	must(0, b.delete(r.ID))
	if c := b.certificate(r.ID); c.Outcome != certificate.Scrubbed || c.FilesVerified != 2 || len(must(os.ReadDir(b.handle.DataDir()))) > 0 {
		t.Fatalf("got %+v", c)
	}
}

func TestAnAbandonDoesNotVouchForAFileThatCameAfterTheScrub(t *testing.T) {
	b := newBench(t)
	r, outside := must(b.ask(t.Context())), t.TempDir()+"/file"
	must(0, os.WriteFile(outside, []byte("data"), 0o600))
	b.lateWriter(func(path string) error { return os.Link(outside, path) })
	if err := b.delete(r.ID); !errors.Is(err, scrub.ErrBlocked) {
		t.Fatalf("got %v", err)
	}
	must(b.Abandon(t.Context(), r.ID, "the link has to stay"))
	if c := b.certificate(r.ID); c.Outcome != certificate.Abandoned {
		t.Fatalf("got %+v", c)
	}
}

func TestAPausedScrubEndsWhenItIsAbandoned(t *testing.T) {
	b := newBench(t)
	r := must(b.ask(t.Context()))
	b.scrub = func(ctx context.Context, _ *volume.Volume, o scrub.Options) error {
		must(b.Abandon(t.Context(), r.ID, "no room will come"))
		o.Progress(record.Progress{Paused: "the pool is full"})
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Minute):
			return errors.New("it would wait for ever")
		}
	}
	if err := b.delete(r.ID); !errors.Is(err, problem.InProgress) {
		t.Fatalf("got %v", err)
	}
}

func TestACertificateListsACopyThatWasAbandoned(t *testing.T) {
	b := newBench(t)
	r := must(b.ask(t.Context()))
	snapshot := must(b.Snapshot(t.Context(), "snapshot-1", r.ID, volume.SnapshotClass{}))
	must(b.Abandon(t.Context(), snapshot.ID, "a dead disk"))
	must(0, b.delete(r.ID))
	if c := b.certificate(r.ID); len(c.Copies) != 1 || c.Copies[0].Name != "snapshot-1" {
		t.Fatalf("got %+v", c.Copies)
	}
}

func TestARepeatedReleaseFindsItsOwnCertificateBehindAnEarlierOne(t *testing.T) {
	b := newBench(t)
	r, backup := must(b.ask(t.Context())), t.TempDir()
	must(0, os.CopyFS(backup, os.DirFS(b.handle.Root+"/.cleanslate/records")))
	must(b.Abandon(t.Context(), r.ID, "a dead disk"))
	must(0, os.CopyFS(b.handle.Root+"/.cleanslate/records", os.DirFS(backup)))
	b.free = func(*volume.Volume) error { return errDisk }
	if err := b.delete(r.ID); !errors.Is(err, errDisk) {
		t.Fatalf("got %v", err)
	}
	b.free = nil
	must(0, b.delete(r.ID))
	if filed := filedIn(b.handle); len(filed) != 2 || b.certificate(r.ID).Outcome != certificate.Scrubbed {
		t.Fatalf("got %v, and the latest is %+v", filed, b.certificate(r.ID))
	}
}

func filedIn(handle *pool.Handle) (all []pool.Filed) {
	for f, err := range handle.Certificates(nil) {
		all = append(all, must(f, err))
	}
	return all
}
