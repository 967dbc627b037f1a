package admin

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/admin/api"
	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/kube/client"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// The states of what has no record. All else has its record's.
const (
	Released  = "released"  // it has its certificate, and its PV has yet to go
	Abandoned = "abandoned" // it has such a certificate, and its data is still there
	Missing   = "missing"   // its pool has neither a record nor a certificate
	Stray     = "stray"     // data that no record names
	Unknown   = "unknown"   // its pool or its record cannot be read
)

// Volume is a volume or a snapshot, or what should be one.
type Volume struct {
	Name      string `json:"name"`
	ID        string `json:"id,omitempty"`
	Kind      string `json:"kind,omitempty"`
	State     string `json:"state"`
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`

	Pool         string    `json:"pool,omitempty"`
	Node         string    `json:"node,omitempty"` // that its pool is local to
	Path         string    `json:"path,omitempty"` // from the pool's root
	Installation string    `json:"installation,omitempty"`
	Backing      string    `json:"backing,omitempty"`
	Mode         string    `json:"mode,omitempty"`
	FSType       string    `json:"fsType,omitempty"`
	Encrypted    bool      `json:"encrypted,omitempty"`
	SizeBytes    int64     `json:"sizeBytes,omitempty"`
	Created      time.Time `json:"created,omitzero"`
	Ancestors    []string  `json:"ancestors,omitempty"` // the ids of those whose data it holds

	Holders   []string       `json:"holders,omitempty"` // the nodes that use it
	Hold      record.Hold    `json:"hold,omitzero"`
	MoreHolds []record.Hold  `json:"moreHolds,omitempty"` // that came after Hold
	GraceEnds time.Time      `json:"graceEnds,omitzero"`
	Scrub     *Scrub         `json:"scrub,omitempty"`
	Object    *client.Object `json:"object,omitempty"`
	Findings  []api.Finding  `json:"findings"`

	record        record.Record // zero if it has none
	pod           client.Pod
	remote        bool
	hasNFSClients bool
	ours          bool
	twins         []string       // further objects that name it
	claims        []record.Claim // all that it is known to have served
	claimsUnknown string         // why claims may lack some
	damaged       record.Damaged // if its record cannot be read
	poolUnreached bool           // it has an object, and no driver answered for its pool
	beingFilled   bool           // it is the new volume of a move that is under way
	litter        bool           // it is a file among the records that is none
}

// Scrub is how far a scrub has durably come.
type Scrub struct {
	Node        string    `json:"node"`
	Started     time.Time `json:"started"`
	Updated     time.Time `json:"updated"`
	Files       int64     `json:"files"`
	Bytes       int64     `json:"bytes"`
	TotalBytes  int64     `json:"totalBytes,omitempty"`
	SecondsLeft int64     `json:"secondsLeft,omitempty"` // at its pace so far
	Failure     string    `json:"failure,omitempty"`
}

func (v Volume) String() string {
	if v.Claim == "" {
		return v.Name
	}
	return v.Name + " (" + v.Namespace + "/" + v.Claim + ")"
}

func (v Volume) hasRecord() bool { return !v.record.ID.IsZero() }

func (v Volume) bound() bool { return v.Object != nil && v.Object.Phase == client.Bound }

// checkRecorded refuses what has no record to act on, and says why.
func (v Volume) checkRecorded() error {
	if v.hasRecord() {
		return nil
	}
	kind := problem.Refused
	if v.State == Unknown {
		kind = problem.Unavailable
	}
	return v.because(kind, v.Findings[0])
}

func (v Volume) because(kind problem.Kind, f api.Finding) error {
	if f.Fix == "" {
		return kind.Errorf("%s: %s", v, f.Text)
	}
	return kind.Errorf("%s: %s: %s", v, f.Text, f.Fix)
}

// refusal is an error in the words of the volume's finding with this code. The
// caller decides to refuse: a code is only for display.
func (v Volume) refusal(code string) error {
	f, _ := v.finding(code)
	return v.because(problem.Refused, f)
}

func (v Volume) finding(code string) (api.Finding, bool) {
	i := slices.IndexFunc(v.Findings, func(f api.Finding) bool { return f.Code == code })
	if i < 0 {
		return api.Finding{}, false
	}
	return v.Findings[i], true
}

func fromRecord(p Pool, s record.Status) Volume {
	v := Volume{
		Name: s.Name, ID: s.ID.String(), Kind: string(s.Kind), State: string(s.State), Namespace: s.Claim.Namespace, Claim: s.Claim.Name,
		Pool: p.Name, Node: p.Node, Path: path.Join(record.DataDir, s.NameOnDisk), Installation: s.Installation,
		Backing: s.Spec.Backing, Mode: string(s.Spec.Mode), FSType: s.Spec.FSType, Encrypted: s.Spec.Encrypted, SizeBytes: s.Size, Created: s.Created,
		Hold: s.Hold, MoreHolds: s.MoreHolds, GraceEnds: s.GraceEnds, record: s.Record, pod: p.pod, remote: p.remote, hasNFSClients: p.hasNFSClients,
		claims: append([]record.Claim{s.Claim}, s.EarlierClaims...), claimsUnknown: s.ClaimsUnknown,
	}
	switch {
	case s.Kind == record.KindRecycled || s.Device.VolumeGroup != "":
		v.Path = ""
	case s.Spec.Mode == record.Block || s.Spec.FSType != "":
		v.Path += record.ImageSuffix
	}
	for _, id := range s.Ancestors {
		v.Ancestors = append(v.Ancestors, id.String())
	}
	for _, h := range s.Holders {
		v.Holders = append(v.Holders, h.Node)
	}
	if scrub, c := s.Scrub, s.Scrub.Checkpoint; !scrub.Started.IsZero() {
		v.Scrub = &Scrub{Node: scrub.Node, Started: scrub.Started, Updated: scrub.Updated, Files: c.Files, Bytes: c.Bytes, TotalBytes: c.Total, Failure: scrub.Failure}
		if c.Bytes > 0 && c.Total > c.Bytes {
			v.Scrub.SecondsLeft = 1 + int64(scrub.Updated.Sub(scrub.Started).Seconds()*float64(c.Total-c.Bytes)/float64(c.Bytes))
		}
	}
	return v
}

// attach lets the cluster's names stand, since those are what an operator sees.
func (v *Volume) attach(o client.Object) {
	v.Object, v.Name = &o, o.Name
	if o.Claim.Name != "" {
		v.Namespace, v.Claim = o.Claim.Namespace, o.Claim.Name
	}
	// The record has an earlier claim's grace period until the driver next looks at the PV.
	if next := v.record; o.Claimed() && next.State == record.Ready {
		next.TakeClaim(o.Claim)
		v.GraceEnds, v.record.GraceEnds = next.GraceEnds, next.GraceEnds
	}
}

// join matches records with the objects that name them.
type join struct {
	*Admin
	unmatched map[string][]client.Object // by volume id, or by UID if foreign
	abandoned map[string]certificate.Certificate
	certified map[string]bool
	damaged   map[string]bool // the identities of pools with an unreadable record that may be any volume's
	lost      map[string]bool // the ids of records that have no data
	movingTo  map[string]bool // the names of the new volumes of moves
	volumes   []Volume
}

// unfinishedCopyOf finds the copy whose cut has this store, unless that copy became ready.
func unfinishedCopyOf(store Volume, volumes []Volume) (_ record.Record, found bool) {
	token := store.record.StoreOf()
	if token == "" {
		return record.Record{}, false
	}
	for _, v := range volumes {
		if v.hasRecord() && v.record.ID.Token() == token && v.record.Phase().NeverReady() {
			return v.record, true
		}
	}
	return record.Record{}, false
}

func newJoin(adm *Admin, objects []client.Object, kept []audit.File) *join {
	j := &join{
		Admin: adm, unmatched: map[string][]client.Object{}, abandoned: map[string]certificate.Certificate{},
		certified: map[string]bool{}, damaged: map[string]bool{}, lost: map[string]bool{}, movingTo: map[string]bool{},
	}
	for _, o := range objects {
		if state, moving := o.Move(); moving {
			j.movingTo[state.Target] = true
		}
		key := cmp.Or(o.Handle, o.UID)
		j.unmatched[key] = append(j.unmatched[key], o)
	}
	all, _ := audit.Read(kept)
	for _, c := range all {
		j.abandoned[c.ID] = c
	}
	return j
}

func (j *join) add(p Pool, seen api.Pool) {
	for _, s := range seen.Volumes {
		v := fromRecord(p, s)
		v.beingFilled = s.Move.From != "" && j.movingTo[s.Name] && !s.Phase().Deleting()
		// With no state directory, nothing says which installation is ours.
		v.ours = s.Installation == p.installation || s.Installation == j.Installation || !j.HasState()
		key := cmp.Or(s.Foreign.PVUID, v.ID)
		objects := j.unmatched[key]
		if s.Kind == record.KindRecycled && len(objects) > 0 && objects[0].Claim.UID != s.Claim.UID {
			objects, key = nil, "" // the PV has passed to another tenancy
		}
		for i, o := range objects {
			if i == 0 || o.Phase == client.Bound {
				v.attach(o)
			}
			v.twins, v.claims = append(v.twins, o.Name), append(v.claims, o.Claim)
		}
		v.twins = slices.DeleteFunc(v.twins, func(name string) bool { return name == v.Name })
		delete(j.unmatched, key)
		j.lost[v.ID] = s.DataMissing
		j.volumes = append(j.volumes, v)
	}
	for _, id := range seen.Certified {
		j.certified[id.String()] = true
	}
	for i, why := range seen.Unreadable {
		d := record.Damaged{Why: why}
		if i < len(seen.Damaged) {
			d = seen.Damaged[i]
		} else {
			j.damaged[p.Identity] = true
		}
		j.volumes = append(j.volumes, j.damagedVolume(p, d))
	}
	for _, name := range seen.Litter {
		at := path.Join(record.StateDir, "records", name)
		j.volumes = append(j.volumes, Volume{Name: name, State: Stray, Pool: p.Name, Node: p.Node, Path: at, litter: true, Findings: []api.Finding{
			api.Warning.Found("not-a-record", "%s in %s is not a record, and is ignored", at, p).Then("remove it"),
		}})
	}
	for _, stray := range seen.Strays {
		j.volumes = append(j.volumes, strayVolume(p, stray))
	}
}

// damagedVolume is the volume of a record that cannot be read.
func (j *join) damagedVolume(p Pool, d record.Damaged) Volume {
	v := Volume{
		Name: cmp.Or(d.NameOnDisk, d.ID.String(), "?"), ID: d.ID.String(), State: Unknown, Namespace: d.Claim.Namespace, Claim: d.Claim.Name,
		Pool: p.Name, Node: p.Node, pod: p.pod, damaged: d,
	}
	for handle, objects := range j.unmatched {
		if objects[0].Handle != "" && d.Has(handle) {
			v.attach(objects[0])
			v.ID = handle
			delete(j.unmatched, handle)
			break
		}
	}
	fix := "restore that directory from a backup, or upgrade cleanslate if its format is newer"
	if v.ID != "" {
		fix += "; if it is damaged for good, `" + j.Command("abandon", v.Name, "--reason", "TEXT") + "`"
	}
	v.Findings = []api.Finding{api.Failure.Found("unreadable-record", "%s", d.Why).Then("%s", fix)}
	return v
}

func strayVolume(p Pool, stray api.Stray) Volume {
	v := Volume{Name: stray.Name, State: Stray, Pool: p.Name, Node: p.Node, Path: path.Join(record.DataDir, stray.Name)}
	const scrubIt = "to erase it, move it out of the pool and run `cleanslate scrub` on it"
	c, err := certificate.Parse(stray.Signed)
	if err != nil {
		v.Findings = append(v.Findings, api.Warning.Found("stray", "no record names %s in %s", v.Path, p).Then("restore its record from a backup; or, %s", scrubIt))
		return v
	}
	v.Name, v.ID, v.Kind, v.Namespace, v.Claim, v.Backing, v.SizeBytes = cmp.Or(c.Volume, v.Name), c.ID, c.Kind, c.Namespace, c.Claim, c.Backing, c.SizeBytes
	f := api.Warning.Found("stray", "it was certified as %s, and yet %s is in %s, as after a restore from a backup", c.Outcome, v.Path, p)
	if c.Outcome == certificate.Abandoned {
		v.State, f = Abandoned, api.Warning.Found("abandoned", "it was abandoned (%s), and its data is still at %s in %s", c.Reason, v.Path, p)
	}
	v.Findings = append(v.Findings, f.Then("%s", scrubIt))
	return v
}

// finish diagnoses the records, and adds the objects that met none.
func (j *join) finish(pools []Pool, before []client.Object, now time.Time) []Volume {
	for i, v := range j.volumes {
		if v.hasRecord() {
			j.volumes[i].Findings = j.diagnose(v, now)
		}
	}
	old := map[string]bool{}
	for _, o := range before {
		old[o.UID] = true
	}
	for _, objects := range j.unmatched {
		for _, o := range objects {
			if o.Handle != "" && old[o.UID] {
				j.volumes = append(j.volumes, j.unrecorded(o, pools))
			}
		}
	}
	return j.volumes
}
