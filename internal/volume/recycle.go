package volume

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/job"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Tenancy is what Recycle takes. Commands need it too, so it is defined with the record.
type Tenancy = record.Tenancy

// Recycle scrubs what a tenancy left, as Delete does, with its record in the
// named pool. Each PV UID and claim UID has an id of its own, so a retry
// is safe, and no earlier certificate can pass for a later tenancy's.
func (l *Lifecycle) Recycle(ctx context.Context, poolName string, t Tenancy) (certificate.Certificate, error) {
	p, id, err := l.enter(ctx, poolName, t)
	if err == nil {
		err = l.Delete(ctx, record.KindRecycled, id)
	}
	if err != nil {
		return certificate.Certificate{}, err
	}
	return inPool(ctx, p, func(handle OpenPool) (certificate.Certificate, error) { return latestCertificate(handle, id) })
}

// Enter gives a tenancy its record ahead of Recycle, so that it can be put on hold. It starts no scrub.
func (l *Lifecycle) Enter(ctx context.Context, poolName string, t Tenancy) (record.Record, error) {
	if l.o.Recycler == nil {
		return record.Record{}, problem.Refused.Errorf("this driver runs no recycler, so it keeps no record of PV %s", t.PV)
	}
	_, id, err := l.enter(ctx, poolName, t)
	if err != nil {
		return record.Record{}, err
	}
	r, err := l.Get(ctx, id)
	if errors.Is(err, errNoRecord) {
		err = problem.Refused.Errorf("the data that claim %s/%s left in PV %s has its certificate already", t.Claim.Namespace, t.Claim.Name, t.PV)
	}
	return r, err
}

// Entered reads the record of a tenancy, and makes none.
func (l *Lifecycle) Entered(ctx context.Context, poolName string, t Tenancy) (record.Record, error) {
	_, r, err := l.draftTenancy(ctx, poolName, t)
	if err != nil {
		return r, err
	}
	return l.Get(ctx, r.ID)
}

func (l *Lifecycle) enter(ctx context.Context, poolName string, t Tenancy) (*Pool, record.ID, error) {
	handle, r, err := l.draftTenancy(ctx, poolName, t)
	if err != nil {
		return nil, record.ID{}, err
	}
	return handle.Pool, r.ID, l.jobs.Join(ctx, job.Task{
		Key: "enter " + r.ID.String(), As: handle.As, Status: handle.ErrNoAnswer(),
		Work: func(ctx context.Context, j *job.Job) error { return l.ensureRecord(ctx, j, handle, r) },
	})
}

func (l *Lifecycle) draftTenancy(ctx context.Context, poolName string, t Tenancy) (handle OpenPool, r record.Record, err error) {
	p, err := l.PoolNamed(poolName)
	if err != nil {
		return handle, r, err
	}
	installation, err := l.o.Installation(ctx)
	if err != nil {
		return handle, r, err
	}
	if handle, err = p.open(ctx); err != nil {
		return handle, r, err
	}
	r = record.Record{
		Kind: record.KindRecycled, Name: t.PV, Installation: installation, State: record.Ready, Created: time.Now().UTC(),
		Claim: t.Claim, Size: t.Size, Foreign: t.Foreign,
		Spec: record.Spec{Backing: l.o.Recycler.Name(), Mode: record.Filesystem, Erase: record.EraseOverwrite},
	}
	r.ID = record.RecycledID(handle.Identity, r)
	r.NameOnDisk = record.NameOnDisk(r.ID, r.Name, r.Claim)
	return handle, r, nil
}

// ensureRecord gives a tenancy its record, unless it has one or its end still holds. A
// cluster that is restored from a backup can bind the same claim once more.
func (l *Lifecycle) ensureRecord(ctx context.Context, j *job.Job, handle OpenPool, r record.Record) error {
	if v, err := handle.byID(r.ID); err == nil {
		defer v.close()
		return v.followPV(r.Foreign)
	} else if !errors.Is(err, errNoRecord) {
		return err
	}
	if c, err := latestCertificate(handle, r.ID); !errors.Is(err, fs.ErrNotExist) {
		if err != nil || c.Outcome != certificate.Scrubbed {
			return err
		}
		j.Report(problem.InProgress.Errorf("waiting for server %s to show that PV %s is still empty", r.Foreign.Server, r.Name))
		if refilled, err := l.o.Recycler.Refilled(ctx, &Volume{Record: r, Pool: handle}); !refilled {
			return err
		}
	}
	err := handle.WithRoom(func() error { // the PV may be what fills the pool's export
		v, err := handle.insert(r)
		if err == nil {
			v.close()
		}
		return err
	})
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// followPV takes from the live PV its mount options, which an operator may have
// corrected, and until the scrub has begun, whether its directory is to go.
func (v *Volume) followPV(live record.Foreign) error {
	if slices.Equal(v.Foreign.MountOptions, live.MountOptions) && v.Foreign.RemoveRoot == live.RemoveRoot {
		return nil
	}
	err := v.update(func(r *record.Record) error {
		if r.Foreign.MountOptions = live.MountOptions; r.State == record.Ready {
			r.Foreign.RemoveRoot = live.RemoveRoot
		}
		return nil
	})
	if errors.Is(err, errNoRecord) { // its scrub has just ended
		return nil
	}
	return err
}

func latestCertificate(handle OpenPool, id record.ID) (certificate.Certificate, error) {
	signed, err := handle.Certificate(id.String())
	if err != nil {
		return certificate.Certificate{}, err
	}
	return certificate.Parse(signed)
}
