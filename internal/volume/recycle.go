package volume

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
)

// Tenancy is one claim's use of a PV that the driver did not make.
type Tenancy struct {
	PV      string
	Claim   Claim
	Size    int64
	Foreign Foreign
}

// Recycle scrubs what a tenancy left, as Delete does, with its record in the
// named pool. Each PV UID and claim UID has an id of its own, so asking again
// is safe, and no earlier certificate can pass for a later tenancy's.
func (l *Lifecycle) Recycle(ctx context.Context, poolName string, t Tenancy) (certificate.Certificate, error) {
	var none certificate.Certificate
	p, err := l.PoolNamed(poolName)
	if err != nil {
		return none, err
	}
	installation, err := l.o.Installation(ctx)
	if err != nil {
		return none, err
	}
	id, err := pool.Do(ctx, p.Pool, func(site *pool.Site) (ID, error) {
		r := Record{
			Kind: KindRecycled, Name: t.PV, Installation: installation, State: Ready, Created: time.Now().UTC(),
			Claim: t.Claim, Size: t.Size, Foreign: t.Foreign,
			Spec: Spec{Backing: l.o.Recycler.Traits().Name, Mode: Filesystem, Erase: EraseOverwrite},
		}
		r.ID = ID{site.Identity, r.key(), nameHash("token", r.key())[:2*tokenBytes]}
		r.NameOnDisk = nameOnDisk(r.ID, r.Name, r.Claim)
		if _, err := site.Certificate(r.ID.String()); !errors.Is(err, fs.ErrNotExist) {
			return r.ID, err
		}
		err := site.WithRoom(func() error { // the PV may be what fills the pool's export
			v, err := place{p, site}.insert(r)
			if err == nil {
				v.close()
			}
			return err
		})
		if errors.Is(err, fs.ErrExist) {
			err = nil
		}
		return r.ID, err
	})
	if err == nil {
		err = l.Delete(ctx, KindRecycled, id)
	}
	if err != nil {
		return none, err
	}
	return pool.Do(ctx, p.Pool, func(site *pool.Site) (certificate.Certificate, error) {
		signed, err := site.Certificate(id.String())
		if err != nil {
			return none, err
		}
		return certificate.Parse(signed)
	})
}

// key finds the one live record of a name, or of a tenancy.
func (r Record) key() string {
	if r.Kind == KindRecycled {
		return nameHash(r.Kind, r.Foreign.PVUID+"/"+r.Claim.UID)
	}
	return nameHash(r.Kind, r.Name)
}
