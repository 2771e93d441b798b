package provision

import (
	"fmt"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Refused reports whether a cloud said that it will never do what was asked.
func Refused(err error) bool {
	return errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported) || backoff.IsPermanent(err)
}

// CloudError says what was being done when a cloud failed, and makes a refusal
// permanent. It returns nil for nil.
func CloudError(doing string, err error) error {
	if err == nil {
		return nil
	}
	return permanentIfRefused(fmt.Errorf("%s: %w", doing, err))
}

func permanentIfRefused(err error) error {
	if Refused(err) {
		return backoff.Permanent(err)
	}
	return err
}

// outcomeKnown reports whether a write that returned err has nothing in flight.
func outcomeKnown(err error) bool {
	return err == nil || Refused(err) || errors.Is(err, errors.NotYetAvailable) || errors.Is(err, errors.AlreadyExists)
}

func failureStatus(err error) state.Status {
	if errors.Is(err, errors.NotYetAvailable) {
		return state.Waiting(err.Error())
	}
	return state.Status{Value: state.StatusError, Message: err.Error()}
}
