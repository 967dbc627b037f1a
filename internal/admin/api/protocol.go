package api

import (
	"crypto/ed25519"
	"errors"

	"github.com/cleanslate-csi/cleanslate/internal/audit"
	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/problem"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

// Format is the version of requests and replies. A plugin and a driver of
// different releases meet here.
const Format = 1

// Op is what a request asks for.
type Op string

const (
	Survey  Op = "survey"
	Examine Op = "examine"
	Import  Op = "import"
	Measure Op = "measure" // what an import would take
	Replace Op = "replace"
	Enter   Op = "enter" // give a tenancy its record

	Retire    Op = "retire"
	Reinstate Op = "reinstate"
	Draft     Op = "draft"  // what Create would make
	Create    Op = "create" // the new volume of a move

	// These take long. Their input stays open, and they end with it.
	Sweep   Op = "sweep"
	Send    Op = "send" // whose output is a stream of package transfer, and no reply
	Receive Op = "receive"

	// These act on each of a request's IDs.
	Hold       Op = "hold"
	NamedHold  Op = "named-hold" // which an older driver refuses, as it would drop the name
	Unhold     Op = "unhold"
	Restore    Op = "restore"
	EndGrace   Op = "end-grace"
	Delete     Op = "delete"
	Abandon    Op = "abandon"
	CheckEmpty Op = "peek" // whether anything was ever written

	BeginMove   Op = "begin-move"
	EndMove     Op = "end-move"
	DiscardMove Op = "discard-move"
)

// Request is one exec's worth of work.
type Request struct {
	Format int `json:"format"`
	Op     Op  `json:"op"`
	// IDs are what to act on. A survey says which of them have a certificate.
	IDs    []record.ID `json:"ids,omitempty"`
	Reason string      `json:"reason,omitempty"`
	// Hold is the name of the one to place or lift, or "" for record.ManualHold.
	Hold string `json:"hold,omitempty"`
	// Reference is a hold's, for the certificate.
	Reference string       `json:"reference,omitempty"`
	Now       bool         `json:"now,omitempty"` // a delete skips the grace period
	Pool      string       `json:"pool,omitempty"`
	Claim     record.Claim `json:"claim,omitzero"` // that a restore gives, if it is another

	Volumes      bool                 `json:"volumes,omitempty"`
	Certificates *audit.Filter        `json:"certificates,omitempty"`
	Import       record.ImportRequest `json:"arrival,omitzero"`
	Tenancy      record.Tenancy       `json:"tenancy,omitzero"`
	Exam         Exam                 `json:"exam,omitzero"`
	Move         Move                 `json:"move,omitzero"`
	Drained      bool                 `json:"drained,omitempty"` // a sweep may fill what the node needs

	// An older driver ignores these, and takes longer to give the same answer.

	// Parts says that the caller reads a reply in parts.
	Parts bool `json:"parts,omitempty"`
	// OnlyIDs limits a survey's volumes to IDs.
	OnlyIDs bool `json:"onlyIDs,omitempty"`
	// ByFileName reads only the certificates whose id shows that they are of a name in the filter.
	ByFileName bool `json:"byFileName,omitempty"`
}

// Move is what the steps of a move need.
type Move struct {
	record.Move

	// These describe the new volume, with the request's claim.
	Parameters  map[string]string `json:"parameters,omitempty"` // of its StorageClass
	Mode        record.Mode       `json:"mode,omitempty"`
	AccessModes []string          `json:"accessModes,omitempty"`
	Size        int64             `json:"sizeBytes,omitempty"`
	Ancestors   []record.ID       `json:"ancestors,omitempty"`
	SectorSize  int               `json:"sectorSize,omitempty"`

	// Source is for Send, and for a Receive that has both volumes within reach.
	Source record.ID `json:"source,omitzero"`
	Target record.ID `json:"target,omitzero"`
	// Compare sends hashes, and receives them to check the new volume.
	Compare bool          `json:"compare,omitempty"`
	Holds   []record.Hold `json:"holds,omitempty"`
}

// Reply answers a Request.
type Reply struct {
	// Part, if set, is all that this line has. The reply itself comes last.
	Part *Part `json:"part,omitempty"`

	Node         string            `json:"node"`
	Installation string            `json:"installation,omitempty"`
	Key          ed25519.PublicKey `json:"key,omitempty"` // that signs now
	Pools        []Pool            `json:"pools,omitempty"`
	Results      []Result          `json:"results,omitempty"`
	Drafted      Drafted           `json:"drafted,omitzero"`
	Measured     Amount            `json:"measured,omitzero"`
	Exam         ExamResult        `json:"exam,omitzero"`
	Fault        *Fault            `json:"fault,omitempty"`
}

// Drafted is what a volume would be like.
type Drafted struct {
	Spec record.Spec `json:"spec"`
	Size int64       `json:"sizeBytes"`
}

// Amount is what a directory holds.
type Amount struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Pool is what a survey saw of one pool.
type Pool struct {
	Name            string               `json:"name"`
	Identity        string               `json:"identity,omitempty"`
	Server          string               `json:"server,omitempty"`
	Path            string               `json:"path"`
	Remote          bool                 `json:"shared,omitempty"`
	HasNFSClients   bool                 `json:"exported,omitempty"` // NFS clients use it, though it may be local here
	BackupRetention string               `json:"backupRetention,omitempty"`
	Declared        certificate.Declared `json:"declared,omitzero"`
	Space           record.Space         `json:"space,omitzero"`
	Retired         bool                 `json:"retired,omitempty"`
	Fault           *Fault               `json:"fault,omitempty"`

	Volumes []record.Status `json:"volumes,omitempty"`
	// Unreadable says why, for each of Damaged. An older driver sends only this.
	Unreadable []string         `json:"unreadable,omitempty"`
	Damaged    []record.Damaged `json:"damaged,omitempty"`
	Litter     []string         `json:"litter,omitempty"`
	// Others are the names in the pool's root that are not the driver's. Only a retired pool lists them.
	Others    []string    `json:"others,omitempty"`
	Strays    []Stray     `json:"strays,omitempty"`
	Certified []record.ID `json:"certified,omitempty"`

	Certificates []audit.File        `json:"certificates,omitempty"`
	Sweeps       []audit.File        `json:"sweeps,omitempty"` // whatever the filter, unless it has names
	Keys         []ed25519.PublicKey `json:"keys,omitempty"`
	DamagedKeys  []string            `json:"damagedKeys,omitempty"`
}

// Stray is data that no record names.
type Stray struct {
	Name   string `json:"name"`
	Signed []byte `json:"signed,omitempty"` // the certificate of the volume that it was
}

// Result is what became of one volume.
type Result struct {
	ID     record.ID      `json:"id,omitzero"`
	Record *record.Record `json:"record,omitempty"`
	Signed []byte         `json:"signed,omitempty"`
	Empty  bool           `json:"empty,omitempty"`
	Fault  *Fault         `json:"fault,omitempty"`
}

// Fault is an error that keeps its kind on the way.
type Fault struct {
	Kind    problem.Kind `json:"kind,omitempty"`
	Message string       `json:"message"`
}

// FaultOf returns nil for nil.
func FaultOf(err error) *Fault {
	if err == nil {
		return nil
	}
	f := &Fault{Message: err.Error()}
	errors.As(err, &f.Kind)
	return f
}

// Err undoes FaultOf.
func (f *Fault) Err() error {
	switch {
	case f == nil:
		return nil
	case f.Kind == "":
		return errors.New(f.Message)
	}
	return f.Kind.Errorf("%s", f.Message)
}
