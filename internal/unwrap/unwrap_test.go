package unwrap_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/unwrap"
)

// wrapper is not comparable.
type wrapper[T any] struct {
	inner T
	_     []int
}

func (w wrapper[T]) Unwrap() T { return w.inner }

func wrap[T any](inner T) wrapper[T] { return wrapper[T]{inner: inner} }

type overrider struct{ wrapper[any] }

func (overrider) String() string { return "outer" }

type pointerWrapper struct{ inner any }

func (w *pointerWrapper) Unwrap() any { return w.inner }

type twoResults struct{}

func (twoResults) Unwrap() (any, error) { return time.Second, nil }

func TestAsReturnsTheOutermostImplementation(t *testing.T) {
	for name, c := range map[string]struct {
		value    any
		expected string
	}{
		"no wrapper":       {time.Second, "1s"},
		"concrete result":  {wrap(time.Second), "1s"},
		"interface result": {wrap[fmt.Stringer](time.Second), "1s"},
		"several layers":   {wrap(&pointerWrapper{wrap[any](time.Second)}), "1s"},
		"override":         {wrap(overrider{wrap[any](time.Second)}), "outer"},
	} {
		require.NoError(t, unwrap.Validate("Broker", c.value), name)
		match, found := unwrap.As[fmt.Stringer](c.value)
		require.True(t, found, name)
		require.Equal(t, c.expected, match.String(), name)
	}
}

func TestChainEndsAtNilAndAtAValueWithoutUnwrap(t *testing.T) {
	for name, value := range map[string]any{
		"nil":               nil,
		"nil result":        wrap[fmt.Stringer](nil),
		"nil pointer":       wrap((*time.Time)(nil)),
		"nil wrapper":       wrap((*pointerWrapper)(nil)),
		"no Unwrap":         struct{ inner any }{time.Second},
		"no implementation": wrap(1),
	} {
		require.NoError(t, unwrap.Validate("Broker", value), name)
		_, found := unwrap.As[fmt.Stringer](value)
		require.False(t, found, name)
	}
}

func TestInvalidChainIsRefused(t *testing.T) {
	cycle := &pointerWrapper{}
	cycle.inner = wrap(cycle)
	for message, value := range map[string]any{
		"Broker: the Unwrap chain of *unwrap_test.pointerWrapper has a cycle": cycle,
		"must have no parameters and one result":                              wrap(twoResults{}),
		"has a pointer receiver":                                              pointerWrapper{time.Second},
	} {
		err := unwrap.Validate("Broker", value)
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, message)
		_, found := unwrap.As[fmt.Stringer](value)
		require.False(t, found, message)
	}
}
