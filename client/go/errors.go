package opd

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Error is the type of every error that this package returns. [errors.Is] matches it with any other
// Error of the same code, such as [ErrNotFound], and with the context package's two errors.
// [status.Code] gives its code too.
type Error struct {
	Code    codes.Code
	Message string
}

// An error for each code that the daemon or this package gives, for use with [errors.Is]. To fail
// with a code, a kernel wraps one of them or returns its own [Error].
var (
	ErrCanceled           error = &Error{Code: codes.Canceled}
	ErrUnknown            error = &Error{Code: codes.Unknown}
	ErrInvalidArgument    error = &Error{Code: codes.InvalidArgument}
	ErrDeadlineExceeded   error = &Error{Code: codes.DeadlineExceeded}
	ErrNotFound           error = &Error{Code: codes.NotFound}
	ErrAlreadyExists      error = &Error{Code: codes.AlreadyExists}
	ErrPermissionDenied   error = &Error{Code: codes.PermissionDenied}
	ErrResourceExhausted  error = &Error{Code: codes.ResourceExhausted}
	ErrFailedPrecondition error = &Error{Code: codes.FailedPrecondition}
	ErrUnimplemented      error = &Error{Code: codes.Unimplemented}
	ErrInternal           error = &Error{Code: codes.Internal}
	ErrUnavailable        error = &Error{Code: codes.Unavailable}
	ErrUnauthenticated    error = &Error{Code: codes.Unauthenticated}
)

func (e *Error) Error() string {
	if e.Message == "" {
		return "opd: " + e.Code.String()
	}
	return "opd: " + e.Code.String() + ": " + e.Message
}

// Is reports whether target stands for the same code.
func (e *Error) Is(target error) bool {
	switch target {
	case context.Canceled:
		return e.Code == codes.Canceled
	case context.DeadlineExceeded:
		return e.Code == codes.DeadlineExceeded
	}
	other, ok := target.(*Error)
	return ok && other.Code == e.Code
}

// GRPCStatus makes the error known to the status package.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func fail(code codes.Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return fail(codes.InvalidArgument, format, args...) }

// asError keeps the code of whatever in err's chain has one.
func asError(err error) *Error {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	return &Error{s.Code(), s.Message()}
}

// within says where err arose, and keeps its code.
func within(err error, format string, args ...any) error {
	cause := asError(err)
	return &Error{cause.Code, fmt.Sprintf(format, args...) + ": " + cause.Message}
}
