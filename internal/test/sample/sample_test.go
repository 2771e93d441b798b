package sample_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/internal/test/sample"
)

// unset lists the fields of T that are zero in all the values.
func unset[T any](values ...T) (paths []string) {
	set := map[string]bool{}
	for _, value := range values {
		sample.Walk(&value, func(path string, leaf reflect.Value) { set[path] = set[path] || !leaf.IsZero() })
	}
	all := sample.Filled[T]()
	sample.Walk(&all, func(path string, _ reflect.Value) {
		if !set[path] {
			paths = append(paths, path)
		}
	})
	return paths
}

func TestSamplesSetEveryField(t *testing.T) {
	assert.Equal(t, []string{".User.PrimaryGroup", ".Job", ".Readiness.Command[]", ".Liveness.Path", ".Liveness.Port"}, unset(sample.Spec(), sample.StackSpec()))
	assert.Empty(t, unset(sample.Exposures()...))
	assert.Equal(t, []string{
		".Units[].Restarts", ".Units[].LastExit.Status", ".Units[].LastExit.Cause", ".Units[].LastExit.Time", ".Refused", ".Succeeded",
		".Halt.Revision", ".Halt.Ordinal", ".Halt.Cause", ".Halt.MinUptime", ".Stale",
	}, unset(sample.WorkloadReport(1)))
	assert.Equal(t, []string{".Footprint", ".Stale"}, unset(sample.FirewallReport(1)))
	assert.Empty(t, unset(sample.OperatorInfo()))
	assert.Equal(t, []string{".Stale"}, unset(sample.OperatorReport(1)))
	assert.Empty(t, unset(sample.StorageRequest()))
	assert.Empty(t, unset(sample.StorageInfo()))
	assert.Empty(t, unset(sample.AttachmentInfo()))
}

func TestSamplesAreValid(t *testing.T) {
	assert.NoError(t, sample.Spec().Validate())
	assert.NoError(t, sample.StackSpec().Validate())
	assert.NoError(t, sample.StorageRequest().Validate())
	assert.NoError(t, sample.OperatorInfo().Validate())
	for _, exposure := range sample.Exposures() {
		assert.NoError(t, exposure.Validate())
	}
}

func TestScribbleShowsUpAShallowCopy(t *testing.T) {
	spec := sample.Spec()
	shallow := spec
	sample.Scribble(&shallow)
	want := sample.Spec()
	assert.Equal(t, want.Image, spec.Image)
	assert.NotEqual(t, want.Command, spec.Command)
	assert.NotEqual(t, want.SecretEnv, spec.SecretEnv)
	assert.NotEqual(t, want.Readiness, spec.Readiness)
	assert.NotEqual(t, want.Storage["data"].Attributes, spec.Storage["data"].Attributes)
}
