package agent

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/durable"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devstack"
	"github.com/cleanslate-csi/cleanslate/internal/nfsclient"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/volume"
)

// survey looks at the pools side by side, so that one that hangs delays no other.
func (a *Agent) survey(ctx context.Context, r api.Request, ahead *partWriter) []api.Pool {
	seen := make([]api.Pool, len(a.life.Pools()))
	var wg sync.WaitGroup
	for i, p := range a.life.Pools() {
		s := &seen[i]
		*s = api.Pool{Name: p.Config.Name, Path: p.Config.Directory, BackupRetention: p.Config.BackupRetention, Declared: p.Config.Declared}
		if export := p.Config.NFS; export != nil {
			s.Server, s.Path, s.Remote = export.Server, export.Share, true
		}
		wg.Go(func() {
			s.Fault = api.FaultOf(surveyPool(ctx, s, p, r, func(files []audit.File) error { return ahead.add(api.Part{Pool: i, Certificates: files}) }))
			if s.Identity = p.Identity(); s.Identity == "" {
				s.Identity, _ = p.Repin(ctx)
			}
		})
	}
	wg.Wait()
	return seen
}

func surveyPool(ctx context.Context, s *api.Pool, p *volume.Pool, r api.Request, send func([]audit.File) error) error {
	brief, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	handle, err := p.Open(brief)
	if err != nil {
		return err
	}
	s.Remote = handle.Remote
	if r.Volumes && r.OnlyIDs {
		if s.Volumes, err = p.Statuses(ctx, r.IDs); err != nil {
			return err
		}
	} else if r.Volumes {
		s.Space, _ = p.Space(brief) // a pool that cannot be measured can still be listed
		if err := addVolumes(ctx, s, p); err != nil {
			return err
		}
	}
	before := *s
	after, err := pool.Do(ctx, p.Pool, func(handle *pool.Handle) (api.Pool, error) { return withCertificates(before, handle, r, send) })
	if err == nil {
		*s = after
	}
	return err
}

func addVolumes(ctx context.Context, s *api.Pool, p *volume.Pool) error {
	inventory, err := p.Inventory(ctx)
	if err != nil {
		return err
	}
	s.Volumes = inventory.Volumes
	scan := sync.OnceValues(devstack.Scan)
	for i, v := range s.Volumes {
		if len(v.Holders) == 0 || s.Remote {
			continue
		}
		// A note outlives a reboot. On a local pool the kernel knows better.
		if host, err := scan(); err == nil {
			if at, err := host.Find(v.ID.Token()); err == nil && at.Lock == "" && len(at.Targets) == 0 {
				s.Volumes[i].Holders = nil
			}
		}
	}
	s.Damaged, s.Litter = inventory.Damaged, inventory.Litter
	for _, d := range inventory.Damaged {
		s.Unreadable = append(s.Unreadable, d.Why)
	}
	for _, name := range inventory.Strays {
		s.Strays = append(s.Strays, api.Stray{Name: name})
	}
	return nil
}

func withCertificates(s api.Pool, handle *pool.Handle, r api.Request, send func([]audit.File) error) (_ api.Pool, err error) {
	if s.Retired, err = handle.Retired(); s.Retired && r.Volumes {
		s.Others, err = handle.Others()
	}
	if err != nil {
		return s, err
	}
	s.HasNFSClients = nfsclient.AnyIn(filepath.Join(handle.Root, record.StateDir))
	recorded := map[record.ID]bool{}
	for _, v := range s.Volumes {
		recorded[v.ID] = true
	}
	for _, id := range r.IDs {
		if id.PoolIdentity() != handle.Identity || recorded[id] {
			continue
		}
		if _, err := handle.Certificate(id.String()); err == nil {
			s.Certified = append(s.Certified, id)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	if s.Strays, err = withTheirCertificates(s.Strays, handle); err != nil || r.Certificates == nil {
		return s, err
	}
	if s.Keys, s.DamagedKeys, err = handle.PublicKeys(); err != nil {
		return s, err
	}
	if s.Sweeps, err = search(handle, r, s.Keys, send); err != nil {
		return s, err
	}
	// Again, as a key is stored before what it signs, and that may have been meanwhile.
	s.Keys, s.DamagedKeys, err = handle.PublicKeys()
	return s, err
}

// withTheirCertificates returns a copy, as the caller may have left us behind.
func withTheirCertificates(strays []api.Stray, handle *pool.Handle) ([]api.Stray, error) {
	if len(strays) == 0 {
		return nil, nil
	}
	strays, places := slices.Clone(strays), map[string][]int{}
	for i, stray := range strays {
		places[record.TokenIn(stray.Name)] = append(places[record.TokenIn(stray.Name)], i)
	}
	of := func(id string) []int { return places[id[strings.LastIndexByte(id, '-')+1:]] }
	for c, err := range handle.Certificates(func(id string) bool { return of(id) != nil }) {
		if err != nil {
			return nil, err
		}
		for _, i := range of(c.ID) {
			strays[i].Signed, _ = handle.Certificate(c.ID)
		}
	}
	return strays, nil
}

// search sends the certificates that a request picks, a few at a time, and returns the sweeps.
func search(handle *pool.Handle, r api.Request, keys []ed25519.PublicKey, send func([]audit.File) error) (sweeps []audit.File, err error) {
	const perPart = 256
	var wanted func(string) bool
	if r.ByFileName {
		wanted = record.IDsOf(r.Certificates.Names)
	}
	var picked []audit.File
	for c, err := range handle.Certificates(wanted) {
		if err != nil {
			return nil, err
		}
		if len(r.Certificates.Names) == 0 && strings.HasPrefix(c.ID, certificate.KindSweep+"-") {
			f, _ := pick(c, audit.Filter{}, keys)
			sweeps = append(sweeps, f)
		}
		if f, ok := pick(c, *r.Certificates, keys); ok {
			picked = append(picked, f)
		}
		if len(picked) == perPart {
			if err := send(picked); err != nil {
				return nil, err
			}
			picked = nil
		}
	}
	if len(picked) > 0 {
		err = send(picked)
	}
	return sweeps, err
}

// pick reads a certificate. One that was altered may have lost the very field by
// which it is sought, so it is named in any search but one for a name.
func pick(c pool.Filed, filter audit.Filter, keys []ed25519.PublicKey) (audit.File, bool) {
	f := audit.File{Source: c.Path, ID: c.ID}
	var err error
	if f.Signed, err = durable.Read(c.Path); err == nil {
		if picked := filter.Picks(f); picked || len(filter.Names) > 0 {
			return f, picked
		}
		if err = f.Damage(keys); err == nil {
			return f, false
		}
	}
	return audit.File{Source: f.Source, ID: f.ID, Fault: err.Error()}, true
}
