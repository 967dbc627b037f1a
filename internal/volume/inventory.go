package volume

import (
	"context"
	"errors"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Inventory is all that a pool holds, including what does not add up.
type Inventory struct {
	Volumes []record.Status
	Damaged []record.Damaged
	Litter  []string // names among the records that are no record's
	Strays  []string // names on disk that no readable record has
}

// Inventory reads every record of the pool, and touches no volume.
func (p *Pool) Inventory(ctx context.Context) (Inventory, error) {
	return inPool(ctx, p, func(handle OpenPool) (inv Inventory, err error) {
		// Data is younger than its record, so this order makes up no strays.
		names, err := handle.namesOnDisk(ctx)
		if err != nil {
			return inv, err
		}
		keys, litter, err := handle.Keys()
		if err != nil {
			return inv, err
		}
		inv.Litter = litter
		onDisk := map[string]string{}
		for _, name := range names {
			onDisk[record.TokenIn(name)] = name
		}
		for _, key := range keys {
			switch s, err := handle.status(key); {
			case err == nil:
				_, there := onDisk[s.ID.Token()]
				delete(onDisk, s.ID.Token())
				s.DataMissing = !there && s.State == record.Ready && s.Kind != record.KindRecycled
				inv.Volumes = append(inv.Volumes, s)
			case !errors.Is(err, errNoRecord):
				d := handle.salvage(key, err, names)
				delete(onDisk, d.ID.Token())
				inv.Damaged = append(inv.Damaged, d)
			}
		}
		// Look again, for what was made or released in the meantime.
		if names, err = handle.namesOnDisk(ctx); err != nil {
			return inv, err
		}
		now := map[string]bool{}
		for _, name := range names {
			now[record.TokenIn(name)] = true
			if onDisk[record.TokenIn(name)] == name && !strings.HasPrefix(name, ".nfs") {
				inv.Strays = append(inv.Strays, name)
			}
		}
		for i, s := range inv.Volumes {
			inv.Volumes[i].DataMissing = s.DataMissing && !now[s.ID.Token()]
		}
		return inv, nil
	})
}

// Statuses reads the records of those ids that the pool has, and no others.
func (p *Pool) Statuses(ctx context.Context, ids []record.ID) ([]record.Status, error) {
	return inPool(ctx, p, func(handle OpenPool) (found []record.Status, _ error) {
		for _, id := range ids {
			if id.PoolIdentity() != handle.Identity {
				continue
			}
			if s, err := handle.status(id.Key()); err == nil && s.ID == id {
				found = append(found, s)
			} else if err != nil && !errors.Is(err, errNoRecord) {
				return nil, err
			}
		}
		return found, nil
	})
}

func (handle OpenPool) status(key string) (record.Status, error) {
	v, err := handle.byKey(key)
	if err != nil {
		return record.Status{}, err
	}
	defer v.close()
	s := record.Status{Record: v.Record, Holders: v.entry.Holders()}
	if s.EarlierClaims, err = v.earlierClaims(); errors.Is(err, errNoRecord) {
		return s, err
	} else if err != nil {
		s.ClaimsUnknown = err.Error()
	}
	return s, nil
}
