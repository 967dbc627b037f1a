package audit

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// statementFormat is the version of the statements that this release writes.
const statementFormat = 1

// Statement is the signed list of what a tenant had, and of all that its bundle
// holds. It is signed as a certificate is, and its JSON is a permanent format.
type Statement struct {
	Format       int              `json:"format"`
	Kind         string           `json:"kind"`
	Written      time.Time        `json:"written"`
	Tool         certificate.Tool `json:"tool"`
	Cluster      string           `json:"cluster,omitempty"`
	Organization string           `json:"organization,omitempty"`
	Filter       Filter           `json:"filter"`

	Volumes     []Listed     `json:"volumes"`
	Searched    []Pool       `json:"poolsSearched"`
	NotSearched []Unsearched `json:"poolsNotSearched"`
	Closed      []Pool       `json:"poolsClosed,omitempty"` // retired when empty, and searched in the copies
	Gaps        []string     `json:"gaps"`
	Mismatches  []string     `json:"mismatches,omitempty"`

	// Contents are all the other files of the bundle, in their order.
	Contents []Digest `json:"contents"`
	KeyID    string   `json:"keyID"`
}

// Listed is a volume or a snapshot.
type Listed struct {
	ID        string `json:"id,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
	// Result is the verdict of its last certificate, or remains.
	Result string `json:"result"`
	// Certificates has the SHA-256 of each, in the order of their issue.
	Certificates []string `json:"certificates,omitempty"`
	// Status and Why say why it remains, and so has no certificate, or none that ends it.
	Status string `json:"status,omitempty"`
	Why    string `json:"why,omitempty"`
}

const remains = "remains"

// Unsearched is a pool that did not answer, or that was declared lost.
type Unsearched struct {
	Pool
	DeclaredLost bool `json:"declaredLost,omitempty"`
}

// Digest names a file of a bundle.
type Digest struct {
	Name   string `json:"name"`
	SHA256 string `json:"sha256"`
}

// WriteStatement packs a bundle that also has the report and a statement, and
// returns that statement. The files must be intact and in Order.
func WriteStatement(w io.Writer, r Report, files []File, keys []ed25519.PublicKey, key ed25519.PrivateKey) (Statement, error) {
	s, public := newStatement(r, files), certificate.Public(key)
	s.KeyID = certificate.KeyID(public)
	var page bytes.Buffer
	if err := r.writeHTML(&page, true); err != nil {
		return s, err
	}
	all := append([]member{{reportName, page.Bytes()}}, members(files, append(slices.Clone(keys), public), s.KeyID)...)
	size := 0
	for _, m := range all {
		s.Contents, size = append(s.Contents, Digest{m.name, hash(m.data)}), size+len(m.data)+2*block
	}
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return s, err
	}
	signed := certificate.Seal(text, key)
	if len(signed) > maxStatementBytes || size+len(signed)+4*block >= maxBundleBytes {
		return s, problem.Invalid.Errorf("%d certificates are more than a bundle can hold: export them in parts, with --since and --before", len(files))
	}
	return s, pack(w, append([]member{{statementName, signed}}, all...), s.Written)
}

func newStatement(r Report, files []File) Statement {
	s := Statement{
		Format: statementFormat, Kind: certificate.KindStatement, Written: r.Written.Truncate(time.Second), Tool: r.Tool, Cluster: r.Cluster, Organization: r.Organization,
		Filter: r.Filter, Volumes: listVolumes(r, files), Searched: r.Pools, NotSearched: []Unsearched{}, Closed: r.ClosedPools, Gaps: r.Gaps, Mismatches: r.Mismatches,
	}
	s.Filter.Namespace = r.Namespace
	for _, p := range r.UnreachedPools {
		s.NotSearched = append(s.NotSearched, Unsearched{Pool: p})
	}
	for _, c := range r.LostPools {
		s.NotSearched = append(s.NotSearched, Unsearched{Pool{Name: c.Pool, Node: c.Node, Location: c.Location}, true})
	}
	return s
}

// listVolumes has each volume once. That its data is still there outweighs any certificate.
func listVolumes(r Report, files []File) []Listed {
	all, at := []Listed{}, map[string]int{}
	for _, f := range files {
		c, _ := f.parse()
		if c.AboutPool() {
			continue
		}
		if _, ok := at[c.ID]; !ok {
			at[c.ID], all = len(all), append(all, Listed{ID: c.ID})
		}
		v := &all[at[c.ID]]
		v.Kind, v.Name, v.Result, v.Certificates = c.Kind, c.Volume, c.Verdict(), append(v.Certificates, f.Hash())
		if !c.EarlierClaim || v.Claim == "" {
			v.Namespace, v.Claim = c.Namespace, c.Claim
		}
	}
	for _, left := range r.Remaining {
		i, ok := at[left.ID]
		if !ok {
			i, all = len(all), append(all, Listed{ID: left.ID, Kind: left.Kind, Name: left.Name, Namespace: left.Namespace, Claim: left.Claim})
		}
		all[i].Result, all[i].Status, all[i].Why = remains, left.Status, left.Detail
	}
	slices.SortStableFunc(all, func(a, b Listed) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim))
	})
	return all
}
