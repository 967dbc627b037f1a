package volume

import (
	"context"
	"errors"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/pool"
)

// Inventory is all that a pool holds, including what does not add up.
type Inventory struct {
	Volumes    []Status
	Unreadable []error  // one for each record that cannot be read
	Strays     []string // names on disk that no readable record has
}

// Status is a record and what surrounds it.
type Status struct {
	Record
	Holders     []pool.Holder `json:"holders,omitempty"`
	DataMissing bool          `json:"dataMissing,omitempty"`
}

// Inventory reads every record of the pool, and touches no volume.
func (p *Pool) Inventory(ctx context.Context) (Inventory, error) {
	return pool.Do(ctx, p.Pool, func(site *pool.Site) (inv Inventory, err error) {
		at := place{p, site}
		// Data is younger than its record, so this order makes up no strays.
		names, err := at.namesOnDisk(ctx)
		if err != nil {
			return inv, err
		}
		keys, err := site.Keys()
		if err != nil {
			return inv, err
		}
		onDisk := map[string]string{}
		for _, name := range names {
			onDisk[tokenIn(name)] = name
		}
		for _, key := range keys {
			v, err := at.byKey(key)
			if err != nil {
				if !errors.Is(err, errNoRecord) {
					inv.Unreadable = append(inv.Unreadable, err)
				}
				continue
			}
			_, there := onDisk[v.ID.token]
			delete(onDisk, v.ID.token)
			inv.Volumes = append(inv.Volumes, Status{v.Record, v.entry.Holders(), !there && v.State == Ready && v.Kind != KindRecycled})
			v.close()
		}
		// Look again, for what was made or released in the meantime.
		if names, err = at.namesOnDisk(ctx); err != nil {
			return inv, err
		}
		now := map[string]bool{}
		for _, name := range names {
			now[tokenIn(name)] = true
			if onDisk[tokenIn(name)] == name && !strings.HasPrefix(name, ".nfs") {
				inv.Strays = append(inv.Strays, name)
			}
		}
		for i, s := range inv.Volumes {
			inv.Volumes[i].DataMissing = s.DataMissing && !now[s.ID.token]
		}
		return inv, nil
	})
}
