package scrub

import (
	"context"
	"errors"
	"os"
)

var errPending = errors.New("scrub: not written yet")

func File(ctx context.Context, f *os.File, o Options) (Checkpoint, error) { return o.From, errPending }
func Head(ctx context.Context, f *os.File, length int64, o Options) (Checkpoint, error) {
	return o.From, errPending
}
func Device(ctx context.Context, f *os.File, o Options) (Checkpoint, error) {
	return o.From, errPending
}
func Zero(ctx context.Context, f *os.File, offset, length int64, o Options) error { return errPending }
func Tree(ctx context.Context, dir *os.File, o Options) (Checkpoint, error) {
	return o.From, errPending
}
func Remove(ctx context.Context, dir *os.File, o Options) (Checkpoint, error) {
	return o.From, errPending
}
func MoveAside(dir *os.File, name, private string) error                         { return errPending }
func Gather(ctx context.Context, root *os.File, private string, o Options) error { return errPending }
func Survey(ctx context.Context, dir *os.File, o Options) (Progress, error) {
	return Progress{}, errPending
}
func Assess(path string) ([]Caveat, error) { return nil, errPending }
