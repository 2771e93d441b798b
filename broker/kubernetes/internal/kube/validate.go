package kube

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/juju/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/state"
)

// maxApplicationNameLength is the longest name that fits in a StatefulSet's revision label.
// The server accepts a StatefulSet with a longer name, but never creates its pods.
const maxApplicationNameLength = 52

// NotSupportedf returns a NotSupported error with exactly the formatted message.
func NotSupportedf(format string, args ...any) error {
	return errors.WithType(fmt.Errorf(format, args...), errors.NotSupported)
}

// ValidateApplication fails unless app is valid and its name is short enough for Kubernetes.
func ValidateApplication(app state.Ref) error {
	if err := app.ValidateApplication(); err != nil || len(app.Name) <= maxApplicationNameLength {
		return err
	}
	return invalid.Errorf("application %q: name must be at most %d characters on Kubernetes", app.Name, maxApplicationNameLength)
}

// ValidateOptionalName fails if name is not empty and validate returns a violation.
func ValidateOptionalName(fieldName, name string, validate func(string) []string) error {
	if violations := validate(name); name != "" && len(violations) > 0 {
		return invalid.Errorf("%s %q: %s", fieldName, name, violations[0])
	}
	return nil
}

// ValidateMetadata checks the labels and annotations of metadata. The error starts with subject.
func ValidateMetadata(subject string, metadata metav1.ObjectMeta) error {
	violations := metavalidation.ValidateLabels(metadata.Labels, field.NewPath("labels"))
	violations = append(violations, apivalidation.ValidateAnnotations(metadata.Annotations, field.NewPath("annotations"))...)
	if len(violations) == 0 {
		return nil
	}
	// The violations are in map order, and the status must be the same on each pass.
	first := slices.MinFunc(violations, func(a, b *field.Error) int { return cmp.Compare(a.Error(), b.Error()) })
	return invalid.Errorf("%s: %v", subject, first)
}
