package driver

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cleanslate-csi/cleanslate/internal/problem"
)

// toStatus is the one place where errors become status codes.
func toStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	// A tenant's file name need not be UTF-8, and a status message must be.
	return status.Error(codeOf(err), strings.ToValidUTF8(err.Error(), "\uFFFD"))
}

func codeOf(err error) codes.Code {
	var kind problem.Kind
	errors.As(err, &kind)
	switch kind {
	case problem.Invalid:
		return codes.InvalidArgument
	case problem.NotFound:
		return codes.NotFound
	case problem.Conflict:
		return codes.AlreadyExists
	case problem.Refused:
		return codes.FailedPrecondition
	case problem.InProgress:
		return codes.Aborted
	case problem.Unavailable:
		return codes.Unavailable
	case problem.NoSpace:
		return codes.ResourceExhausted
	case problem.OutOfRange:
		return codes.OutOfRange
	}
	if errors.Is(err, unix.ESTALE) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return codes.Unavailable
	}
	return codes.Internal
}
