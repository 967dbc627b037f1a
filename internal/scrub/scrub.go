// Package scrub overwrites files, directory trees and block devices, flushes
// them and reads them back past the cache, in bounded steps that survive a
// crash. It knows neither pools nor volumes: callers hand it open descriptors
// and store its checkpoints.
package scrub

import (
	"context"
	"errors"

	"github.com/cleanslate-csi/cleanslate/internal/linux/fsuid"
	"github.com/cleanslate-csi/cleanslate/internal/record"
)

var (
	// ErrReadBack means that storage returned something other than what was
	// written. The error says where.
	ErrReadBack = errors.New("the read-back differs from what was written")
	// ErrBlocked means that all else has been scrubbed and the rest needs an
	// operator. The error names the cause, the path and the fix.
	ErrBlocked = errors.New("the scrub cannot finish")
)

// Options tie a scrub to its caller. The zero value works.
type Options struct {
	// From is the last saved checkpoint of this scrub.
	From record.Checkpoint
	// Save makes a checkpoint durable. It is called serially, from the calling
	// goroutine.
	Save func(record.Checkpoint) error
	// Progress may be called from any goroutine.
	Progress func(record.Progress)
	// Throttle is called before each write with its size, and with 0 before
	// other steps, from any goroutine and with no buffer held. It may block.
	Throttle func(ctx context.Context, bytes int) error
	// ThrottleRead is called in its place before each read, if it is set.
	ThrottleRead func(ctx context.Context, bytes int) error
	// As is the identity of every goroutine that touches files.
	As fsuid.Identity
	// MakeRoom releases some reserved space when the filesystem is full, and returns false
	// when none is left.
	MakeRoom func() bool
	// NeverSmall says that the file was large before it held any data, so that
	// none of it was ever stored in its inode.
	NeverSmall bool

	disk disk // tests inject faults here
}
