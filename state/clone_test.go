package state_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sample"
	"github.com/chandler-go/chandler/state"
)

// These tests follow the types by reflection, so they fail when a record gains a
// field that is not copied or compared.

func TestCopiesAreEqualAndShareNothing(t *testing.T) {
	checkClone(t, (*state.Spec).Clone)
	checkClone(t, (*state.Exposure).Clone)
	checkClone(t, state.Status.Clone)
	checkClone(t, state.CloneUnits)
	checkClone(t, state.WorkloadReport.Clone)
	checkClone(t, state.FirewallReport.Clone)
	checkClone(t, state.Storage.Clone)
	checkClone(t, (*state.OperatorInfo).Clone)
}

func checkClone[T any](t *testing.T, clone func(T) T) {
	t.Run(reflect.TypeFor[T]().String(), func(t *testing.T) {
		original := sample.Filled[T]()
		copied := clone(original)
		require.Equal(t, original, copied)
		sample.Scribble(&copied)
		assert.Equal(t, sample.Filled[T](), original)

		var zero T
		assert.Zero(t, clone(zero))
	})
}

func TestEveryFieldButTheTimesIsCompared(t *testing.T) {
	checkSame(t, (*state.Spec).Equal)
	checkSame(t, (*state.Exposure).Equal)
	checkSame(t, state.Status.Equal)
	checkSame(t, state.WorkloadReport.Equal)
	checkSame(t, state.FirewallReport.Equal)
	checkSame(t, state.OperatorReport.Equal)
}

func checkSame[T any](t *testing.T, same func(a, b T) bool) {
	t.Run(reflect.TypeFor[T]().String(), func(t *testing.T) {
		var zero T
		original := sample.Filled[T]()
		assert.True(t, same(original, sample.Filled[T]()))
		assert.True(t, same(zero, zero))
		assert.False(t, same(original, zero))

		sample.Walk(&original, func(field string, value reflect.Value) {
			changed := sample.Filled[T]()
			sample.Walk(&changed, func(path string, leaf reflect.Value) {
				if path == field {
					sample.Change(leaf)
				}
			})
			assert.Equal(t, value.Type() == reflect.TypeFor[time.Time](), same(sample.Filled[T](), changed), field)
		})
	})
}

func TestEmptyMapsAndSlicesAreTheSameAsNone(t *testing.T) {
	empty := &state.Spec{
		Command: []string{}, Env: map[string]string{}, Readiness: &state.Probe{Command: []string{}},
		Storage: map[string]state.StorageSpec{"data": {Attributes: map[string]string{}}},
	}
	none := &state.Spec{Readiness: &state.Probe{}, Storage: map[string]state.StorageSpec{"data": {}}}
	assert.Equal(t, none, empty.Clone())
	assert.True(t, empty.Equal(none))
	assert.True(t, (&state.Exposure{Ports: []state.ExposedPort{}}).Equal(&state.Exposure{}))
	assert.True(t, state.WorkloadReport{Units: []state.Unit{}}.Equal(state.WorkloadReport{}))

	assert.False(t, (&state.Exposure{}).Equal(nil), "an empty exposure opens every port")
}
