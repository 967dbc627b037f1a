package volume

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// Page is a part of a listing.
type Page struct {
	Records []Record
	Next    string // "" on the last page
}

var tokenForm = regexp.MustCompile(`^(.+)/([0-9a-f]{32})$`)

// List pages through the ready records that keep says yes to. A token is a
// position, so it survives the delete of the volume that was there. A limit of
// zero is none.
func (l *Lifecycle) List(ctx context.Context, token string, limit int, keep func(Record) bool) (Page, error) {
	if limit < 0 {
		return Page{}, problem.Invalid.Errorf("a page cannot have %d entries: ask for 0 or more", limit)
	}
	pools, from := l.o.Pools, ""
	if token != "" {
		m := tokenForm.FindStringSubmatch(token)
		i := slices.IndexFunc(pools, func(p *Pool) bool { return m != nil && p.Config.Name == m[1] })
		if i < 0 {
			return Page{}, problem.InProgress.Errorf("%.128q is not a token of this listing: start it again", token)
		}
		pools, from = pools[i:], m[2]
	}
	var page Page
	for _, p := range pools {
		var err error
		sofar, start := page, from
		page, err = pool.Do(ctx, p.Pool, func(site *pool.Site) (Page, error) { return place{p, site}.extend(sofar, start, limit, keep) })
		if err != nil || page.Next != "" {
			return page, err
		}
		from = ""
	}
	return page, nil
}

func (at place) extend(page Page, from string, limit int, keep func(Record) bool) (Page, error) {
	keys, err := at.site.Keys()
	if err != nil {
		return page, err
	}
	start, _ := slices.BinarySearch(keys, from)
	for _, key := range keys[start:] {
		v, err := at.byKey(key)
		if errors.Is(err, errNoRecord) {
			continue
		} else if err != nil {
			return page, err
		}
		v.close()
		if v.State != Ready || !keep(v.Record) {
			continue
		}
		if limit > 0 && len(page.Records) == limit {
			page.Next = at.site.Name + "/" + key
			break
		}
		page.Records = append(page.Records, v.Record)
	}
	return page, nil
}

// Inventory is all that a pool holds, including what does not add up.
type Inventory struct {
	Volumes    []Status
	Unreadable []error  // one for each record that cannot be read
	Strays     []string // names on disk that no readable record has
}

// Status is a record and what surrounds it.
type Status struct {
	Record
	Holders     []pool.Holder
	DataMissing bool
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
