package provisioner

import (
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// WrapCleanUpError prefixes err with operation, and makes it retryable: a record that is
// being removed has no input left to change. It returns nil for nil.
func WrapCleanUpError(operation string, err error) error {
	if err == nil {
		return nil
	}
	return MakeRetryable(fmt.Errorf("%s: %w", operation, err))
}

// MakeRetryable removes the mark of backoff.Permanent from err.
func MakeRetryable(err error) error {
	switch {
	case !backoff.IsPermanent(err):
		return err
	case backoff.IsUrgent(err):
		return backoff.Urgent(errors.New(err.Error()))
	}
	return errors.New(err.Error())
}

// WrapStateError prefixes the error of a write to State with operation. It returns nil for
// nil, and for a record that is dying or removed, because the watch reports that change.
func WrapStateError(operation string, err error) error {
	if err == nil || errors.Is(err, errors.NotFound) || errors.Is(err, state.ErrNotAlive) {
		return nil
	}
	return fmt.Errorf("%s: %w", operation, err)
}
