package kubernetes_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/kubernetes"
	"github.com/chandler-go/chandler/state"
)

func (r *rig) logs(app state.Ref, options broker.LogOptions) (lines []string, _ error) {
	err := r.broker.Logs(r.patient(), app, options, func(line broker.LogLine) error {
		lines = append(lines, line.Text)
		return nil
	})
	return lines, err
}

func (r *rig) awaitUnits(app state.Ref, count int) (units []state.Unit) {
	r.t.Helper()
	r.Eventually(func(c *assert.CollectT) {
		status, _, err := r.broker.Workload(r.t.Context(), app)
		require.NoError(c, err)
		require.Len(c, status.Units, count)
		units = status.Units
	})
	return units
}

func TestOnlyLogsNeedTheirPermission(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("web")
	roles := r.Admin.RbacV1().Roles(r.Namespace)
	role, err := roles.Get(t.Context(), "chandler", metav1.GetOptions{})
	require.NoError(t, err)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "pods/log") })
	_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	require.NoError(t, err)

	r.workloadEnsure(w)
	unit := r.awaitUnits(w.Application, 1)[0]
	r.setStatus(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: unit.ID, UID: types.UID(unit.UID)}}, readyStatus(time.Now(), 0))
	for _, follow := range []bool{false, true} {
		r.Eventually(func(c *assert.CollectT) {
			_, err := r.logs(w.Application, broker.LogOptions{Follow: follow})
			assert.ErrorIs(c, err, errors.Forbidden)
			assert.ErrorContains(c, err, "needs the right to get pods/log")
		})
	}
}

func TestLogsRefuseAnotherApplicationsUnitAndTooManyStreams(t *testing.T) {
	t.Parallel()
	r, many, other := newRig(t), workloadNamed("many"), workloadNamed("other")
	r.workloadEnsure(many)
	r.workloadEnsure(other)
	_, err := r.logs(many.Application, broker.LogOptions{Unit: r.awaitUnits(other.Application, 1)[0].ID})
	assert.ErrorIs(t, err, errors.NotFound)
	_, err = r.logs(many.Application, broker.LogOptions{Previous: true})
	assert.ErrorIs(t, err, errors.NotFound)

	ended := make(chan error, 1)
	go func() {
		_, err := r.logs(many.Application, broker.LogOptions{Follow: true})
		ended <- err
	}()
	many.Generation, many.Scale = 2, kubernetes.MaxFollowedPods+1
	r.workloadEnsure(many)
	err = <-ended
	assert.ErrorIs(t, err, errors.NotSupported)
	assert.ErrorContains(t, err, "at most 50 can be followed at once; pick a unit")
	_, err = r.logs(many.Application, broker.LogOptions{})
	assert.NoError(t, err, "a tail has no limit")
}

func TestLogsOfPodsAreFollowedFromInitThroughACrash(t *testing.T) {
	t.Parallel()
	r, w := newRig(t), workloadNamed("db")
	r.NodeIP()
	w.Spec = state.Spec{
		Image: r.Image(), Storage: workloadStorage(kubernetes.EmptyDirProvider),
		Init:     [][]string{{"echo", "init 1"}, {"echo", "init 2"}},
		Command:  []string{"sh", "-c", `cd "$STORAGE_DATA"; if mkdir ran 2>/dev/null; then printf '%070000d\n' 0; echo first; exit 3; fi; echo second; exec sleep 3600`},
		Operator: &state.OperatorSpec{Command: []string{"sh", "-c", "echo operator; exec sleep 3600"}},
	}
	w.Mounts = []state.Mount{{Storage: "data"}}
	r.workloadEnsure(w)

	var (
		mu        sync.Mutex
		heard     = map[string][]string{}
		following sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer following.Wait()
	defer cancel()
	following.Go(func() {
		assert.NoError(t, r.broker.Logs(ctx, w.Application, broker.LogOptions{Follow: true}, func(line broker.LogLine) error {
			mu.Lock()
			defer mu.Unlock()
			unit, _, _ := strings.Cut(line.Unit, "operator-")
			heard[unit] = append(heard[unit], line.Text)
			return nil
		}))
	})
	first := []string{strings.Repeat("0", broker.MaxLogLine), strings.Repeat("0", 70000-broker.MaxLogLine), "first"}
	all := slices.Concat([]string{"init 1", "init 2"}, first, []string{"second"})
	hears := func(want []string) {
		t.Helper()
		r.Eventually(func(c *assert.CollectT) {
			mu.Lock()
			defer mu.Unlock()
			assert.Equal(c, map[string][]string{"db-0": want, "db--": {"operator"}}, heard)
		})
	}
	hears(all)
	r.Eventually(func(c *assert.CollectT) {
		for options, want := range map[broker.LogOptions][]string{
			{}:                             {"operator", "init 1", "init 2", "second"},
			{Unit: "db-0", Tail: 2}:        {"init 2", "second"},
			{Unit: "db-0", Previous: true}: first,
		} {
			lines, err := r.logs(w.Application, options)
			require.NoError(c, err)
			assert.Equal(c, want, lines)
		}
	})
	assert.Equal(t, io.EOF, r.broker.Logs(ctx, w.Application, broker.LogOptions{}, func(broker.LogLine) error { return io.EOF }))

	require.NoError(t, r.Admin.CoreV1().Pods(r.Namespace).Delete(ctx, "db-0", metav1.DeleteOptions{}))
	hears(slices.Concat(all, all))
}
