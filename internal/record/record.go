// Package record defines what is stored about a volume: its id, its record, and
// the checkpoint and result of its scrub. It does no I/O and builds on every
// platform, so the kubectl plugin shares it with the driver.
package record

import (
	"time"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
)

// Kind tells apart the things that share the lifecycle.
type Kind string

const (
	KindVolume   Kind = "volume"
	KindSnapshot Kind = "snapshot"
	KindRecycled Kind = "recycled" // one tenancy of a PV that we did not make
)

// State only ever moves forward. A released volume has no record: its
// certificate stands in its place.
type State string

const (
	Creating  State = "creating"
	Ready     State = "ready"
	Scrubbing State = "scrubbing"
	Verified  State = "verified"
)

// Mode is a claim's volumeMode.
type Mode string

const (
	Filesystem Mode = "Filesystem"
	Block      Mode = "Block"
)

// Erase is what a delete does to the data.
type Erase string

const (
	EraseOverwrite Erase = "overwrite"
	EraseRemove    Erase = "remove"
	EraseKey       Erase = "key"
)

// Spec is what was asked for. It is fixed when the volume is made.
type Spec struct {
	Backing      string                `json:"backing"`
	Mode         Mode                  `json:"mode"`
	FSType       string                `json:"fsType,omitempty"` // set exactly when a device carries a filesystem
	Erase        Erase                 `json:"erase"`
	MinAssurance certificate.Assurance `json:"minAssurance,omitempty"`
	Permissions  uint32                `json:"permissions"`            // of the volume's root, as chmod(2) takes them
	GraceSeconds int64                 `json:"graceSeconds,omitempty"` // 0 for the driver's period, or NoGrace
	Encrypted    bool                  `json:"encrypted,omitempty"`
}

// Claim names a volume's tenant.
type Claim struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	UID       string `json:"uid,omitempty"`
}

// Record is all that is known about a volume. It is a stored format.
type Record struct {
	Format       int       `json:"format"`
	ID           ID        `json:"id"`
	Kind         Kind      `json:"kind"`
	Name         string    `json:"name"`
	NameOnDisk   string    `json:"nameOnDisk"` // ends in "_" and the id's token
	Installation string    `json:"installation"`
	State        State     `json:"state"`
	Created      time.Time `json:"created"`
	Claim        Claim     `json:"claim,omitzero"`
	Spec         Spec      `json:"spec"`
	Size         int64     `json:"sizeBytes"` // what the tenant gets, without any header
	Device       Device    `json:"device,omitzero"`

	// These are what a PV that is made again has to know.
	Node        string   `json:"node,omitempty"` // that its pool was local to
	AccessModes []string `json:"accessModes,omitempty"`

	Imported string `json:"imported,omitempty"` // the path that it had in the pool

	Source    ID   `json:"source,omitzero"`     // what it was copied from
	Ancestors []ID `json:"ancestors,omitempty"` // whose data it holds, Source last
	Copies    []ID `json:"copies,omitempty"`    // what may hold its data
	Cut       Cut  `json:"cut,omitzero"`
	Move      Move `json:"move,omitzero"`

	Foreign   Foreign   `json:"foreign,omitzero"`
	Hold      Hold      `json:"hold,omitzero"` // the oldest, and the only one that the baseline release knows
	MoreHolds []Hold    `json:"moreHolds,omitempty"`
	GraceEnds time.Time `json:"graceEnds,omitzero"`
	Scrub     Scrub     `json:"scrub,omitzero"`
}

// Device is what a backing with a block device has to remember for good. A
// copy takes its source's SectorSize, Formatted and Formatting.
type Device struct {
	SectorSize  int    `json:"sectorSize,omitempty"`
	Formatted   bool   `json:"formatted,omitempty"`    // the filesystem, or for Block the encryption header, is made
	VolumeGroup string `json:"volumeGroup,omitempty"`  // its UUID, so that another group never passes for it
	Cleared     int64  `json:"clearedBytes,omitempty"` // how much of a logical volume no longer shows what was there before
	KeyStore    string `json:"keyStore,omitempty"`     // which made its key, so that the key's absence from another proves nothing
	Discarded   bool   `json:"discarded,omitempty"`    // discard was on, or a tenant could have switched it on

	// An older release drops these two, and must: it formats and grows without them.
	Formatting FormatIntent `json:"formatting,omitzero"`
	Reached    int64        `json:"reachedBytes,omitempty"` // the size that the storage is known to have had; below Size during a growth

	GrowthFailure string `json:"growthFailure,omitempty"` // why the filesystem did not grow at its last mount
}

// FormatIntent says that a device was found blank, and that its format has begun.
type FormatIntent struct {
	ID      string `json:"id"`      // a random UUID
	StampAt int64  `json:"stampAt"` // where the device repeats it until the format is done
}

// Foreign locates data that the driver did not make.
type Foreign struct {
	Server       string   `json:"server,omitempty"`
	Path         string   `json:"path,omitempty"`
	MountOptions []string `json:"mountOptions,omitempty"`
	PVUID        string   `json:"pvUID,omitempty"`
	RemoveRoot   bool     `json:"removeRoot,omitempty"` // the PV goes, and its directory with it
}

// Scrub is how far a delete has come.
type Scrub struct {
	Started    time.Time  `json:"started"`
	Updated    time.Time  `json:"updated"`
	Node       string     `json:"node"`
	Attempt    int        `json:"attempt"`            // so that one that was partitioned cannot write over a later one
	HalfMade   bool       `json:"halfMade,omitempty"` // it never became ready
	Found      bool       `json:"found,omitempty"`    // the backing has seen the data, so its absence later is our own doing
	RootMode   uint16     `json:"rootMode,omitempty"` // of a recycled PV, as stat(2) gave it before the scrub could loosen it
	Checkpoint Checkpoint `json:"checkpoint,omitzero"`
	Failure    string     `json:"failure,omitempty"` // why the last attempt stopped
	Result     Result     `json:"result,omitzero"`   // from Verified on, except while data that appeared later is being scrubbed
}

// Ended reports whether the scrub has a result that still holds.
func (s Scrub) Ended() bool { return s.Result.Outcome != "" }

// Result is what a backing did to the data.
type Result struct {
	Outcome      certificate.Outcome   `json:"outcome"`
	Assurance    certificate.Assurance `json:"assurance"`
	Method       certificate.Method    `json:"method"`
	KeyDestroyed bool                  `json:"keyDestroyed,omitempty"`
	MayRemain    []certificate.Caveat  `json:"mayRemain,omitempty"` // beyond the checkpoint's caveats
	Reason       string                `json:"reason,omitempty"`
}
