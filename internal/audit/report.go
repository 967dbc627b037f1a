package audit

import (
	"crypto/ed25519"
	"slices"
	"strings"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Report says what has become of a tenant's data. Its JSON is a permanent format.
type Report struct {
	Namespace    string           `json:"namespace,omitempty"`
	Written      time.Time        `json:"written"`
	Tool         certificate.Tool `json:"tool,omitzero"`
	Cluster      string           `json:"cluster,omitempty"`
	Organization string           `json:"organization,omitempty"`
	// Filter is what narrows the report, besides its namespace.
	Filter Filter `json:"filter,omitzero"`
	// Node, if set, narrows it to the pools that are local to that node.
	Node string `json:"node,omitempty"`
	// Installations are those that it was written for, if known: in a cluster,
	// one for the NFS pools and one for each node's own.
	Installations []string `json:"installations,omitempty"`
	// Erased were overwritten, or had their key destroyed.
	Erased []certificate.Certificate `json:"erased"`
	// ErasedExceptFreed has the ids of those among Erased whose scrub could not
	// reach what the tenant had freed earlier.
	ErasedExceptFreed []string `json:"erasedExceptFreed"`
	// ErasedExceptLeft has those of the rest whose data is known, or likely, to
	// have lain in other blocks too.
	ErasedExceptLeft []string `json:"erasedExceptLeft"`
	// NotErased were released as removed, missing or abandoned.
	NotErased []certificate.Certificate `json:"notErased"`
	Remaining []Remainder               `json:"remaining"`
	// Gaps are the reasons why the report may not be whole.
	Gaps []string `json:"gaps"`
	// Mismatches are the certificates that only a pool has, or only the cluster.
	Mismatches []string `json:"mismatches,omitempty"`
	Pools      []Pool   `json:"pools"`
	// UnreachedPools did not answer. Each is among the gaps too.
	UnreachedPools []Pool `json:"unreachedPools,omitempty"`
	// LostPools were not searched, as an operator has declared them lost.
	LostPools []certificate.Certificate `json:"lostPools"`
	// ClosedPools are gone after their retirement, and known by the copies of their certificates.
	ClosedPools []Pool `json:"closedPools,omitempty"`
	// Sweeps and Retirements are of whole pools. Neither changes what a volume's certificate says.
	Sweeps      []certificate.Certificate `json:"sweeps,omitempty"`
	Retirements []certificate.Certificate `json:"retirements,omitempty"`
}

// Remainder is something that still holds the tenant's data, or may.
type Remainder struct {
	Name      string   `json:"name"`
	ID        string   `json:"id,omitempty"`
	Kind      string   `json:"kind"`
	Namespace string   `json:"namespace,omitempty"`
	Claim     string   `json:"claim,omitempty"`
	Pool      string   `json:"pool,omitempty"`
	Node      string   `json:"node,omitempty"`
	SizeBytes int64    `json:"sizeBytes,omitempty"`
	Status    string   `json:"status"`
	Detail    string   `json:"detail"`
	CopyOf    []string `json:"copyOf,omitempty"`
}

// Pool is one that was searched, or should have been.
type Pool struct {
	Name            string `json:"name"`
	Node            string `json:"node,omitempty"`
	Location        string `json:"location"`
	BackupRetention string `json:"declaredBackupRetention,omitempty"`
}

// NewReport sorts certificates by their outcome. One that fails its check is a
// gap, and nothing that it says is repeated. The files must be in Order.
func NewReport(namespace string, now time.Time, files []File, trusted []ed25519.PublicKey) Report {
	r := Report{
		Namespace: namespace, Written: now, Erased: []certificate.Certificate{}, ErasedExceptFreed: []string{}, ErasedExceptLeft: []string{}, NotErased: []certificate.Certificate{},
		Remaining: []Remainder{}, Gaps: []string{}, Pools: []Pool{}, LostPools: []certificate.Certificate{},
	}
	var valid []certificate.Certificate
	for _, f := range files {
		if v := Verify(f, trusted); !v.Valid {
			r.Gaps = append(r.Gaps, "the certificate "+v.Source+" is not valid: "+v.Error)
		} else if !v.Certificate.AboutPool() {
			valid = append(valid, *v.Certificate)
		}
	}
	valid = onePerScrub(valid)
	// A volume that was abandoned can be scrubbed after all, once its node is back.
	lastErased := map[string]int{}
	for i, c := range valid {
		if c.Erased() {
			lastErased[c.ID] = i
		}
	}
	for i, c := range valid {
		if c.Erased() {
			r.Erased = append(r.Erased, c)
		} else if i >= lastErased[c.ID] {
			r.NotErased = append(r.NotErased, c)
		}
	}
	sortByTime(r.Erased)
	sortByTime(r.NotErased)
	for _, c := range r.Erased {
		switch c.Verdict() {
		case certificate.ExceptFreed:
			r.ErasedExceptFreed = append(r.ErasedExceptFreed, c.ID)
		case certificate.ExceptLeft:
			r.ErasedExceptLeft = append(r.ErasedExceptLeft, c.ID)
		}
	}
	return r
}

// onePerScrub counts a volume once, however many of its claims the report covers. It keeps the order.
func onePerScrub(all []certificate.Certificate) (kept []certificate.Certificate) {
	type scrub struct {
		id       string
		finished int64
	}
	seen := map[scrub]bool{}
	for _, c := range all {
		if !c.EarlierClaim {
			seen[scrub{c.ID, c.Finished.UnixNano()}] = true
		}
	}
	for _, c := range all {
		if s := (scrub{c.ID, c.Finished.UnixNano()}); !c.EarlierClaim || !seen[s] {
			kept, seen[s] = append(kept, c), true
		}
	}
	return kept
}

// AddLoss takes the certificate of a lost pool, which the caller has verified.
func (r *Report) AddLoss(f File) {
	if c, err := certificate.Parse(f.Signed); err == nil {
		r.LostPools = append(r.LostPools, c)
	}
}

// AddPoolEvents takes the certificates of sweeps and retirements, which the caller has verified.
func (r *Report) AddPoolEvents(files []File) {
	all, _ := Read(files)
	for _, c := range all {
		if c.Kind == certificate.KindSweep {
			r.Sweeps = append(r.Sweeps, c)
		} else {
			r.Retirements = append(r.Retirements, c)
		}
	}
}

// sweepsAfter lists the sweeps of a volume's pool that began after its end, unless it left nothing for them.
func (r Report) sweepsAfter(c certificate.Certificate) []certificate.Certificate {
	return slices.DeleteFunc(slices.Clone(r.Sweeps), func(s certificate.Certificate) bool {
		return c.Verdict() == certificate.Erased || c.Outcome == certificate.Abandoned || c.Location != "" ||
			certificate.PoolIdentity(s.ID) != certificate.PoolIdentity(c.ID) || s.Started.Before(c.Finished)
	})
}

// limits puts what narrows the report into words.
func (r Report) limits() string {
	limits := r.Filter.limits()
	if r.Node == "" {
		return limits
	}
	return strings.TrimSuffix("the pools on node "+r.Node+", and "+limits, ", and ")
}

// withVerdict picks from Erased.
func (r Report) withVerdict(verdict string) []certificate.Certificate {
	return slices.DeleteFunc(slices.Clone(r.Erased), func(c certificate.Certificate) bool { return c.Verdict() != verdict })
}

// Summary counts the volumes in one sentence.
func (r Report) Summary() string {
	count := map[string]int{certificate.NotErased: len(r.NotErased)}
	for _, c := range r.Erased {
		count[c.Verdict()]++
	}
	return tally(count, len(r.Remaining)) + "."
}
