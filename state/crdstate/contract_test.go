package crdstate_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/juju/errors"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/internal/test/kubetest"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/statetest"
)

func TestStateKeepsTheContract(t *testing.T) {
	t.Parallel()
	statetest.TestRecords(t, func(t *testing.T) statetest.RecordsHarness[widgetSpec, widgetStatus] {
		t.Parallel()
		f := newFixture(t)
		s := f.newState(f.getConfig())
		formatSpec := func(spec widgetSpec) string {
			return fmt.Sprintf(`{"size": %d, "token": %q}`, spec.Size, spec.Token.Reveal())
		}
		return statetest.RecordsHarness[widgetSpec, widgetStatus]{
			State: s, Patience: kubetest.Patience,
			Spec: func(n int) widgetSpec { return widgetSpec{n, state.NewSecret(fmt.Sprint("token", n))} },
			Observed: func(n int) widgetStatus {
				text := fmt.Sprint("value", n)
				return widgetStatus{text, map[string]string{text: text}, state.NewSecret(text), []state.Secret{state.NewSecret("key-" + text)}}
			},
			Add: func(ctx context.Context, name string, spec widgetSpec) (state.Ref, error) {
				object, err := f.objects.Create(ctx, f.makeObject(name, formatSpec(spec)), metav1.CreateOptions{})
				if apierrors.IsAlreadyExists(err) {
					return state.Ref{}, errors.WithType(err, errors.AlreadyExists)
				} else if err != nil {
					return state.Ref{}, err
				}
				return s.GetRef(object), nil
			},
			SetSpec: func(ctx context.Context, ref state.Ref, spec widgetSpec) error {
				_, err := f.objects.Patch(ctx, ref.Name, types.MergePatchType, []byte(`{"spec": `+formatSpec(spec)+`}`), metav1.PatchOptions{})
				return err
			},
			Remove: f.deleteWithPrecondition,
			Reopen: func(context.Context) (provision.State[widgetSpec, widgetStatus], error) {
				return f.newState(f.getConfig()), nil
			},
		}
	})
}

// deleteWithPrecondition makes the one case pass that the API server itself cannot keep:
// HoldThatRacesRemovalIsKeptOrRefused. An unconditional delete, as kubectl sends, checks the
// finalizers and then deletes whichever version exists by then, so it can delete an object whose
// finalizer the server has just acknowledged. TestUnconditionalDeleteThatRacesTheHoldLeaksNothing
// covers that.
func (f *fixture) deleteWithPrecondition(ctx context.Context, ref state.Ref) error {
	for {
		object, err := f.objects.Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := f.objects.Delete(ctx, ref.Name, *metav1.NewRVDeletionPrecondition(object.GetResourceVersion())); !apierrors.IsConflict(err) {
			return err
		}
	}
}
