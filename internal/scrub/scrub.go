// Package scrub overwrites files, directory trees and block devices, flushes
// them and reads them back past the cache, in bounded steps that survive a
// crash. It knows neither pools nor volumes: callers hand it open descriptors
// and store its checkpoints.
package scrub

import (
	"context"
	"errors"

	"github.com/cleanslate-csi/cleanslate/internal/actas"
)

var (
	// ErrReadBack means that storage returned something other than what was
	// written. The error says where.
	ErrReadBack = errors.New("the read-back differs from what was written")
	// ErrBlocked means that all else has been scrubbed and the rest needs an
	// operator. The error names the cause, the path and the fix.
	ErrBlocked = errors.New("the scrub cannot finish")
)

// Checkpoint is how far a scrub has durably come. Callers store it verbatim,
// so its JSON is a permanent format. It holds no file names.
type Checkpoint struct {
	// Files and Bytes have been overwritten and read back, each counted once.
	Files int64 `json:"files,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// Total is an estimate of all bytes, or 0 if unknown.
	Total   int64    `json:"total,omitempty"`
	Caveats []Caveat `json:"caveats,omitempty"`
}

// Progress is a scrub's state for display. It may be ahead of the checkpoint.
type Progress struct {
	Files, Bytes, Total int64
	Paused              string // why it waits, or ""
}

// Options tie a scrub to its caller. The zero value works.
type Options struct {
	// From is the last saved checkpoint of this scrub.
	From Checkpoint
	// Save makes a checkpoint durable. It is called serially, from the calling
	// goroutine.
	Save func(Checkpoint) error
	// Progress may be called from any goroutine.
	Progress func(Progress)
	// Throttle is called before each write with its size, and with 0 before
	// other steps, from any goroutine and with no buffer held. It may block.
	Throttle func(ctx context.Context, bytes int) error
	// As is the identity of every goroutine that touches files.
	As actas.Identity
	// MakeRoom gives up some reserve when the filesystem is full, and returns
	// false when none is left.
	MakeRoom func() bool
}
