package volume

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/cleanslate-csi/cleanslate/internal/certificate"
	"github.com/cleanslate-csi/cleanslate/internal/linux/devmapper"
	"github.com/cleanslate-csi/cleanslate/internal/linux/loop"
	"github.com/cleanslate-csi/cleanslate/internal/linux/sysblock"
	"github.com/cleanslate-csi/cleanslate/internal/pool"
	"github.com/cleanslate-csi/cleanslate/internal/record"
	"github.com/cleanslate-csi/cleanslate/internal/scrub"
)

// Eraser ends the life of one kind of data.
//
// The lifecycle calls an Eraser or a Backing only on a recognised pool, on a
// goroutine that may hang and that acts as the pool's user. Every method can
// be interrupted anywhere and called again.
type Eraser interface {
	// Name is the backing parameter of a class, and is stored in records.
	Name() string
	// Erase does what v.Spec.Erase asks, and frees only what that has covered.
	// locked is the descriptor that holds the volume's exclusive lock; it is nil
	// if the data is its own lock and is not there. The lifecycle records the
	// result and the checkpoint, and releases the lock.
	Erase(ctx context.Context, v *Volume, locked *os.File, o scrub.Options) (record.Result, record.Checkpoint, error)
	// Free gives back what Erase left. The lock is closed by then.
	Free(ctx context.Context, v *Volume) error
}

// Recycler erases PVs that the driver did not make.
type Recycler interface {
	Eraser
	// Refilled reports whether a PV whose tenancy has its certificate holds data
	// of that tenancy again. It changes nothing.
	Refilled(ctx context.Context, v *Volume) (bool, error)
}

// Backing is one way to hold a volume's data.
type Backing interface {
	Eraser
	// Assess refuses a spec or mount flags that this pool cannot serve, and
	// otherwise says what an overwrite there would be worth. It changes nothing.
	Assess(ctx context.Context, handle *pool.Handle, spec record.Spec, flags []string) (certificate.Assurance, error)
	// Create makes empty storage of v.Size, durably.
	Create(ctx context.Context, v *Volume) error
	// Copy fills what Create has just made, of the same backing, with from's data,
	// durably and sharing neither blocks nor a key. One that was interrupted is
	// scrubbed and freed before the next. locked holds from's lock; it is nil
	// only for a directory that may be copied in use.
	Copy(ctx context.Context, to, from *Volume, locked *os.File) error
	// Mount makes the volume appear at a target that is not yet mounted. lockDev is
	// the loop device that carries the lock, open for the length of the call.
	// After a failure the lifecycle removes the target and the devices.
	Mount(ctx context.Context, v *Volume, lockDev *loop.Device, t Target) error
	// Grow brings a volume that is published at path up to v.Size.
	Grow(ctx context.Context, v *Volume, lockDev *loop.Device, path string) error
	// Usage measures a volume that is published at path, promptly.
	Usage(ctx context.Context, v *Volume, path string) (Usage, error)
	// Blank reports whether a volume that is not in use is known to hold nothing. It
	// works without the volume's lock.
	Blank(ctx context.Context, v *Volume) (bool, error)
}

// The interfaces from here to Group are abilities that a Backing may have.

// BlockDevice is a backing that gives one node a block device of a fixed size, raw
// or with a filesystem. Any other backing gives a directory, perhaps to many nodes.
type BlockDevice interface {
	// SizeLimits returns the unit that sizes are rounded up to, and the least size
	// that a filesystem type needs.
	SizeLimits(fsType string) (unit, least int64)
}

// SelfLocking is a backing whose data is its own lock file, so that an NFS server
// rejects the writes of a node that lost the lock. The loop device that carries
// the lock also carries the data. Any other backing gets a separate lock file,
// which only detects use.
type SelfLocking interface {
	// Lock opens and locks the data. The error is pool.ErrLocked if someone else has
	// the lock, and matches ErrMissing if the data is certainly not there.
	Lock(v *Volume, shared bool) (*os.File, error)
	// Unlink removes data that Erase has truncated instead of overwriting it. The
	// lifecycle unlocks first, because NFS would only rename a file that is open.
	Unlink(ctx context.Context, v *Volume) error
}

// ErrMissing says that a SelfLocking backing has no data to lock.
var ErrMissing = errors.New("missing")

// Sparse is a backing that takes a pool's space only as its tenant writes, so the
// lifecycle reserves the rest.
type Sparse interface {
	// File is the path of the file whose allocated blocks count as used.
	File(v *Volume) string
}

// Encrypter is a backing that can encrypt volumes.
type Encrypter interface {
	// HasKeyStore reports whether it can make an encrypted volume. A node can publish
	// one without a store, as the key comes with the request.
	HasKeyStore() bool
}

// Cutter is a backing whose volumes can be copied while they are published.
type Cutter interface {
	// Allocate makes the storage of a copy or of a cut's store, durably and quickly. It
	// may hold a stranger's data.
	Allocate(ctx context.Context, v *Volume) error
	// OpenStore returns the device of a store, which stays until it is closed. locked
	// holds the store's lock.
	OpenStore(ctx context.Context, store *Volume, locked *os.File) (sysblock.Name, io.Closer, error)
	// CopyCut is Copy from a cut of from, into what Allocate has made. locked holds to's lock.
	CopyCut(ctx context.Context, to, from *Volume, locked *os.File, cut *devmapper.Device) error
}

// ability returns v's backing as a T, if it is one. A recycled PV has no backing.
func ability[T any](v *Volume) (T, bool) {
	b, _ := v.backing()
	t, ok := b.(T)
	return t, ok
}

func can[T any](v *Volume) bool {
	_, ok := ability[T](v)
	return ok
}

// Group is storage that lies outside the pool's own filesystem.
type Group interface {
	// Free is how many bytes a new volume can have.
	Free(ctx context.Context) (int64, error)
	// Names lists the names on disk of the data tagged as this pool's.
	Names(ctx context.Context, poolIdentity string) ([]string, error)
}

// Sweeper is a Group that can overwrite its free space, and name the disks of that.
type Sweeper interface {
	Sweep(ctx context.Context, poolIdentity string, o scrub.Options) (certificate.Sweep, []certificate.Medium, error)
}

// Access is how widely a volume may be shared.
type Access int

const (
	OneNode Access = iota
	OnePod
	ManyNodes
)

// Target is a place where a pod wants a volume.
type Target struct {
	Path     string
	Mode     record.Mode
	FSType   string
	Access   Access
	ReadOnly bool
	Flags    []string
	Key      []byte // of an encrypted volume, if kubelet delivered it
	// FirstFlags are the Flags of the publish that mounted the volume on this node, if
	// they are known. The lifecycle sets them.
	FirstFlags []string

	move string // the name of the move that it is for, if any
}

// Usage is a volume's fill. A raw device has only a total, and a filesystem that
// counts no inodes has none.
type Usage struct {
	Total, Used, Available                   int64
	TotalInodes, UsedInodes, AvailableInodes int64
}

// AssessOverwrite says what a scrub of files would be worth in a pool.
func AssessOverwrite(handle *pool.Handle) (certificate.Assurance, error) {
	caveats, err := scrub.Assess(handle.DataDir())
	if err != nil {
		return "", err
	}
	return record.Overwritten(record.Checkpoint{Caveats: caveats}).Assurance, nil
}
