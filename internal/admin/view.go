package admin

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// View is an installation at one moment. Its JSON is a permanent format.
type View struct {
	Pools   []Pool   `json:"pools"`
	Volumes []Volume `json:"volumes"`
	// Lost are the pools that were not reached, and that an operator has declared lost.
	Lost []Pool `json:"lostPools,omitempty"`
	// Closed are those that were not reached, and that were retired when they were empty.
	Closed []Pool `json:"closedPools,omitempty"`

	// Certificates are those of the pools and of the cluster, each once, in audit.Order.
	Certificates []audit.File `json:"-"`
	// AboutPools are the sweeps, retirements and losses, whatever the filter.
	AboutPools []audit.File `json:"-"`
	// Replaced are damaged files of the pools, for which the cluster's copies stand.
	Replaced []audit.File `json:"-"`
	// Mismatches name the certificates that only a pool has, or only the cluster.
	Mismatches []string `json:"-"`
	// Remarks tell of what went wrong without making the view partial.
	Remarks []string `json:"-"`
	// Keys are all that the installation itself vouches for.
	Keys []ed25519.PublicKey `json:"-"`

	objects   []client.Object
	undated   []audit.File // the certificates before a statement's dates narrowed them
	copiesErr error        // why the cluster's copies were not searched
}

// Pool is one pool, or with no name, those of a pod that did not answer.
type Pool struct {
	Name            string       `json:"name,omitempty"`
	Node            string       `json:"node,omitempty"` // that it is local to
	Identity        string       `json:"identity,omitempty"`
	Server          string       `json:"server,omitempty"`
	Path            string       `json:"path,omitempty"`
	Space           record.Space `json:"space,omitzero"`
	BackupRetention string       `json:"declaredBackupRetention,omitempty"`
	Retired         bool         `json:"retired,omitempty"` // it takes nothing new
	Error           string       `json:"error,omitempty"`   // why it was not reached

	pod           client.Pod
	installation  string
	declared      certificate.Declared
	others        []string // in its root
	keys          []ed25519.PublicKey
	certificates  []audit.File // that it has, of those asked for
	remote        bool
	hasNFSClients bool
	err           error
	absent        bool       // no driver answered for it: only the cluster remembers it
	loss          audit.File // the certificate that declares it lost
	retirement    audit.File // or that closes it
}

func (p Pool) String() string {
	name := "pool " + p.Name
	if p.Name == "" {
		name = "the NFS pools"
		if p.Node != "" || p.pod.Name == "" {
			name = "the pools"
		}
	}
	if p.Node != "" {
		name += " on node " + p.Node
	}
	return name
}

// Location is the export or the directory.
func (p Pool) Location() string {
	if p.Server != "" {
		return p.Server + ":" + p.Path
	}
	return p.Path
}

// unreached lists the pools of which the view knows nothing.
func (v View) unreached() []Pool {
	return slices.DeleteFunc(slices.Clone(v.Pools), func(p Pool) bool { return p.err == nil })
}

// Partial is an error if any pool was not reached.
func (v View) Partial() error {
	var all []error
	for _, p := range v.unreached() {
		all = append(all, problem.Unavailable.Errorf("%s could not be reached: %w", p, p.err))
	}
	return errors.Join(all...)
}

// NoneReached is an error if no pool was reached.
func (v View) NoneReached() error {
	switch unreached := v.unreached(); {
	case len(unreached) < len(v.Pools):
		return nil
	case len(unreached) == 1:
		return unreached[0].err
	}
	return v.Partial()
}

// Volumes looks at every volume.
func (adm *Admin) Volumes(ctx context.Context) (View, error) { return adm.survey(ctx, true, nil) }

// Certificates looks for certificates, and at no volume.
func (adm *Admin) Certificates(ctx context.Context, f audit.Filter) (View, error) {
	if adm.noPools != nil {
		return adm.copiesAlone(ctx, f)
	}
	mayBeShared := func(name string) bool { return !record.IsUniqueName(name) }
	if len(f.Names) > 0 && !slices.ContainsFunc(f.Names, mayBeShared) {
		// Most ids show their volume's name, which spares the agents reading the rest.
		view, err := adm.ask(ctx, api.Request{Op: api.Survey, Certificates: &f, ByFileName: true})
		if err != nil || !slices.ContainsFunc(f.Names, view.needsFullSearch) {
			return view, err
		}
	}
	return adm.survey(ctx, false, &f)
}

// needsFullSearch reports whether a search by file name may have missed a name's certificates.
func (v View) needsFullSearch(name string) bool {
	if _, err := record.ParseID(name); err == nil {
		return false
	}
	showsName := record.IDsOf([]string{name})
	return !slices.ContainsFunc(v.Certificates, func(f audit.File) bool { return showsName(f.ID) && f.Answers(name) })
}

func (adm *Admin) survey(ctx context.Context, volumes bool, f *audit.Filter) (View, error) {
	return adm.ask(ctx, api.Request{Op: api.Survey, Volumes: volumes, Certificates: f})
}

func (adm *Admin) ask(ctx context.Context, r api.Request) (view View, err error) {
	view = View{Pools: []Pool{}, Volumes: []Volume{}}
	volumes, f := r.Volumes, r.Certificates
	// A volume is older than its PV. So a PV from before the survey must have a
	// record or a certificate, and a record should have a PV after it.
	var before []client.Object
	if volumes {
		if before, err = adm.state.Objects(ctx); err != nil {
			return view, err
		}
		for _, o := range before {
			if id, err := record.ParseID(o.Handle); err == nil {
				r.IDs = append(r.IDs, id)
			}
		}
	}
	copies := adm.listCopies(ctx, f)
	answers, err := adm.callAll(ctx, adm.poolPods(), func(client.Pod) api.Request { return r })
	if err != nil {
		return view, err
	}
	var kept []audit.File
	if kept, view.Keys, err = adm.state.Certificates(ctx); err == nil && volumes {
		view.objects, err = adm.state.Objects(ctx)
	}
	if err != nil {
		return view, err
	}
	for _, file := range kept {
		if f != nil && f.Picks(file) {
			view.Certificates = append(view.Certificates, file)
		}
	}
	j := newJoin(adm, view.objects, kept)
	for _, a := range answers {
		view.take(a, j)
	}
	if err := adm.checkDriverRuns(); err != nil {
		view.take(answer{err: err}, j)
	}
	if err := adm.addUnanswered(ctx, &view, kept, copies); err != nil {
		return view, err
	}
	if adm.cluster != nil && f != nil {
		adm.compareCopies(ctx, &view, copies, *f)
	}
	audit.Order(view.Certificates)
	view.Volumes = append(view.Volumes, j.finish(slices.Concat(view.Pools, view.Lost, view.Closed), before, time.Now())...)
	slices.SortFunc(view.Volumes, func(a, b Volume) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Name, b.Name))
	})
	return view, nil
}

func (v *View) take(a answer, j *join) {
	if a.Key != nil {
		v.addKeys(a.Key)
	}
	for i, p := range a.pools() {
		v.Pools = append(v.Pools, p)
		if p.err == nil {
			v.Certificates, v.AboutPools = append(v.Certificates, p.certificates...), append(v.AboutPools, a.Pools[i].Sweeps...)
			v.addKeys(a.Pools[i].Keys...)
			for _, why := range a.Pools[i].DamagedKeys {
				v.Remarks = append(v.Remarks, fmt.Sprintf("A public key in %s is damaged, and is ignored: %s", p, why))
			}
			j.add(p, a.Pools[i])
		}
	}
}

func (v *View) addKeys(keys ...ed25519.PublicKey) {
	for _, key := range keys {
		if !slices.ContainsFunc(v.Keys, func(known ed25519.PublicKey) bool { return known.Equal(key) }) {
			v.Keys = append(v.Keys, key)
		}
	}
}

// declared is what the operator has said of the whole installation, if any driver answered.
func (v View) declared() (d certificate.Declared) {
	for _, p := range v.Pools {
		d.Cluster, d.Organization = cmp.Or(d.Cluster, p.declared.Cluster), cmp.Or(d.Organization, p.declared.Organization)
	}
	return d
}

// pools are in the order of the reply's, if there is a reply.
func (a answer) pools() (pools []Pool) {
	if a.err != nil {
		p := Pool{Error: a.err.Error(), err: a.err, pod: a.pod}
		if a.pod.Component == kube.Local {
			p.Node = a.pod.Node
		}
		return []Pool{p}
	}
	for _, s := range a.Pools {
		p := Pool{
			Name: s.Name, Identity: s.Identity, Server: s.Server, Path: s.Path, Space: s.Space, BackupRetention: s.BackupRetention, Retired: s.Retired,
			pod: a.pod, installation: a.Installation, remote: s.Remote, hasNFSClients: s.HasNFSClients, err: s.Fault.Err(),
			declared: s.Declared, certificates: s.Certificates, others: s.Others,
		}
		if !s.Remote {
			p.Node = a.Node
		}
		if p.err != nil {
			p.Error = p.err.Error()
		}
		pools = append(pools, p)
	}
	return pools
}
