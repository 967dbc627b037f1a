// Package certificate owns the signed statement that a scrub leaves behind:
// its format, its signature and its keys. It knows no pools and no volumes.
package certificate

import (
	"slices"
	"time"
)

// Format is the version of the certificates that this release writes.
const Format = 1

// Outcome is what became of the data.
type Outcome string

const (
	Scrubbed     Outcome = "scrubbed"      // overwritten, flushed and read back
	Removed      Outcome = "removed"       // unlinked and checked gone
	KeyDestroyed Outcome = "key-destroyed" // key and header destroyed, the rest unlinked
	Missing      Outcome = "missing"       // the pool was there and the data was not
	Abandoned    Outcome = "abandoned"     // an operator gave up
)

// Assurance is how far down an overwrite is known to have reached.
type Assurance string

const (
	None    Assurance = "none"
	Logical Assurance = "logical"
	InPlace Assurance = "in-place"
	Device  Assurance = "device"
)

// Assurances lists them weakest to strongest.
func Assurances() []Assurance { return []Assurance{None, Logical, InPlace, Device} }

// Meets reports whether a is at least as strong as least.
func (a Assurance) Meets(least Assurance) bool {
	return slices.Index(Assurances(), a) >= slices.Index(Assurances(), least)
}

// Method is how the data was treated.
type Method string

const (
	Pattern Method = "overwrite-pattern" // one pass of a keyed stream, flushed and read back
	Zeros   Method = "overwrite-zeros"   // one pass of zeros, flushed and read back
	Unlink  Method = "unlink"
	Key     Method = "destroy-key"
	Nothing Method = "none"
)

// Certificate says what was done to one volume. It holds no tenant's file names.
type Certificate struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Kind   string `json:"kind"`   // volume, snapshot, recycled, path, pool, sweep or retirement
	Volume string `json:"volume"` // its name, which in a cluster is the PV's
	// Installation made the volume. Two clusters may share a pool, and the name of a namespace.
	Installation string `json:"installation,omitempty"`
	// Sequence counts the times that the id has ended in its pool, from 1.
	Sequence int `json:"sequence,omitempty"`
	// After is, for a certificate issued while its pool was away, the last Sequence known then.
	After int `json:"after,omitempty"`

	Tool Tool `json:"tool,omitzero"`
	Declared

	Namespace string `json:"namespace,omitempty"`
	Claim     string `json:"claim,omitempty"`
	ClaimUID  string `json:"claimUID,omitempty"`
	// Rebound says that the volume served several claims. Each has a certificate
	// of its own for the same scrub, and all but the last one's say EarlierClaim.
	Rebound      bool `json:"rebound,omitempty"`
	EarlierClaim bool `json:"earlierClaim,omitempty"`

	Pool      string `json:"pool,omitempty"`
	Node      string `json:"node"`
	Backing   string `json:"backing,omitempty"`
	Location  string `json:"location,omitempty"` // of data that lay outside the pool
	SizeBytes int64  `json:"sizeBytes,omitempty"`
	// ImportedFrom is the path in the pool of the directory that became the volume.
	ImportedFrom string   `json:"importedFrom,omitempty"`
	Media        []Medium `json:"media,omitempty"`

	Created time.Time `json:"created,omitzero"`
	History
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished"`

	Outcome          Outcome   `json:"outcome"`
	Assurance        Assurance `json:"assurance"`
	Method           Method    `json:"method"`
	FilesOverwritten int64     `json:"filesOverwritten"`
	FilesVerified    int64     `json:"filesVerified"`
	BytesOverwritten int64     `json:"bytesOverwritten"`
	BytesVerified    int64     `json:"bytesVerified"`
	KeyDestroyed     bool      `json:"keyDestroyed,omitempty"`
	Reason           string    `json:"reason,omitempty"` // the operator's, for abandoning

	// These two follow from the outcome, and Sign fills them in.
	Category     Category     `json:"nearestCategory,omitempty"`
	Verification Verification `json:"verification,omitempty"`
	Encryption   Encryption   `json:"encryption,omitzero"`

	MayRemain []Caveat `json:"mayRemain"`
	Copies    []Copy   `json:"copies,omitempty"`
	// Successor is the volume that the data was moved to.
	Successor Copy `json:"successor,omitzero"`
	// UnusedCopyOf names the PV of which this was a copy, for a move that was given up. That PV may live on.
	UnusedCopyOf string `json:"unusedCopyOf,omitempty"`
	// Sweep is how far a sweep of a pool's free space reached.
	Sweep Sweep `json:"sweep,omitzero"`
	// BackupRetention repeats the operator's statement; nothing checks it.
	BackupRetention string `json:"declaredBackupRetention,omitempty"`
	// BackupsExpire is the UTC date that follows from it, if it is a duration.
	BackupsExpire string `json:"declaredBackupsExpire,omitempty"`

	KeyID string `json:"keyID"`
}

// Caveat is a place where data may have outlived the scrub.
type Caveat struct {
	Code string `json:"code"` // stable, for programs
	Text string `json:"text"`
}

// BeyondReach holds for every scrub.
func BeyondReach() Caveat {
	return Caveat{"beyond-reach", "No overwrite from a host reaches a disk's spare area, snapshots of the storage beneath, backups, or blocks that a filesystem forgot because the power failed while they were being written."}
}

// Copy is a snapshot or clone that still held the volume's data at its release.
type Copy struct {
	ID   string `json:"id"`
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// PoolUnreached is the caveat of a volume that was abandoned while its pool was away.
func PoolUnreached() Caveat {
	return Caveat{"pool-unreached", "The pool could not be reached, so nothing is known of what is left in it."}
}

// KindStatement is the kind of a bundle's list. The same key signs it, so neither may pass for the other.
const KindStatement = "statement"
