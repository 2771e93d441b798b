package crdstate_test

import (
	"fmt"
	"net/http"
	"path"
	"sync/atomic"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

// makeSecretReport returns a report whose every secret contains "hidden".
func makeSecretReport(n int) widgetReport {
	makeSecret := func(name string) state.Secret { return state.NewSecret(fmt.Sprint("hidden-", name, n)) }
	observed := widgetStatus{Address: fmt.Sprint("address", n), Password: makeSecret("password")}
	for range n {
		observed.Keys = append(observed.Keys, makeSecret("key"))
	}
	return widgetReport{Generation: 1, Status: active, Observed: observed, SecretEnv: map[string]state.Secret{"URL": makeSecret("url")}}
}

func TestSecretsGoToAnOwnedSecretAndNotToStatus(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	s, web := f.newState(f.getConfig()), f.createObject("web", "{}")
	require.NoError(t, s.Report(t.Context(), web, makeSecretReport(1)))
	assert.Equal(t, makeSecretReport(1), f.getRecord(s, web).Report)
	assert.NotContains(t, f.getStatusJSON("web"), "hidden")
	assert.Contains(t, f.getStatusJSON("web"), `"secretName":"web-widget"`)

	secret := f.getSecret("web-widget")
	assert.True(t, metav1.IsControlledBy(secret, f.getObject("web")))
	for key, expected := range map[string]string{"URL": "hidden-url1", "status.password": "hidden-password1", "status.keys.0": "hidden-key1"} {
		assert.Equal(t, expected, string(secret.Data[key]), key)
	}

	require.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: active, KeepObserved: true}))
	assert.Equal(t, widgetReport{Generation: 1, Status: active, Observed: makeSecretReport(1).Observed}, f.getRecord(s, web).Report)

	require.NoError(t, s.Report(t.Context(), web, widgetReport{Generation: 1, Status: active}))
	assert.NotContains(t, fmt.Sprintf("%s", f.getSecret("web-widget").Data), "hidden")

	for _, name := range []string{"A B", ".observed", "status.password"} {
		assert.ErrorIs(t, s.Report(t.Context(), web, widgetReport{SecretEnv: map[string]state.Secret{name: {}}}), errors.NotValid)
	}
}

func TestCrashBetweenAnyTwoWritesLosesNoSecret(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, previous := range []widgetReport{{}, makeSecretReport(1)} {
		for crashIndex, completed := 0, false; !completed; crashIndex++ {
			ref, next := f.createObject(fmt.Sprintf("web-%d-%d", previous.Generation, crashIndex), "{}"), makeSecretReport(2)
			require.NoError(t, f.newState(f.getConfig()).Report(t.Context(), ref, previous))

			requestCount, expected := 0, previous
			crashing := f.newInterceptedState(func(request *http.Request) error {
				if requestCount++; requestCount > crashIndex {
					return errors.New("the process has crashed")
				}
				if request.Method == http.MethodPut || path.Base(request.URL.Path) == "secrets" {
					expected = next
				}
				return nil
			})
			completed = crashing.Report(t.Context(), ref, next) == nil

			restarted := f.newState(f.getConfig())
			actual := f.getRecord(restarted, ref).Report
			require.Equal(t, expected.Observed, actual.Observed, "after a crash before request %d", crashIndex)
			require.Equal(t, expected.SecretEnv, actual.SecretEnv)
			require.Equal(t, expected.Generation != 0, actual.Stale, "the provisioner must report again")
			require.NoError(t, restarted.Report(t.Context(), ref, next))
			require.Contains(t, f.getStatusJSON(ref.Name), "address2")
		}
	}
}

func TestForeignSecretIsUntouchedAndPredecessorsSecretIsReplaced(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	cloud.password = state.NewSecret("hidden")
	f.putSecret("web-widget", "foreign", "value")
	s, web := f.newState(f.getConfig()), f.createObject("web", "{}")
	provisioner := f.startProvisioner(widgetConfig{State: s, Driver: cloud})
	f.waitForReady("web", "Error", `the Secret "web-widget" exists and Widget "web" does not own it; delete that Secret`)
	assert.Equal(t, map[string][]byte{"foreign": []byte("value")}, f.getSecret("web-widget").Data)

	secrets := f.Admin.CoreV1().Secrets(f.Namespace)
	require.NoError(t, secrets.Delete(t.Context(), "web-widget", metav1.DeleteOptions{}))
	f.waitForReady("web", "Active")

	f.deleteObject("web")
	f.waitUntilRemoved("web")
	require.NoError(t, worker.Stop(provisioner))
	successor := f.createObject("web", "{}")
	assert.Zero(t, f.getRecord(s, successor).Report)
	require.NoError(t, s.Report(t.Context(), successor, makeSecretReport(1)))
	assert.ErrorIs(t, s.Report(t.Context(), web, makeSecretReport(2)), errors.NotFound)
	assert.Equal(t, makeSecretReport(1), f.getRecord(s, successor).Report)
}

func TestDeletedOwnedSecretIsWrittenAgain(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	cloud.password = state.NewSecret("hidden")
	f.startProvisioner(widgetConfig{State: f.newState(f.getConfig()), Driver: cloud, Idempotent: true})
	secrets := f.Admin.CoreV1().Secrets(f.Namespace)
	// The watch of Secrets starts with the first object, and is already open for the second.
	for _, name := range []string{"first", "second"} {
		f.createObject(name, "{}")
		f.waitForReady(name, "Active")
		require.NoError(t, secrets.Delete(t.Context(), name+"-widget", metav1.DeleteOptions{}))
		f.Eventually(func(c *assert.CollectT) {
			_, err := secrets.Get(t.Context(), name+"-widget", metav1.GetOptions{})
			assert.NoError(c, err)
		})
	}
}

func TestChangeOfAReferencedSecretWakesTheRecord(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	f.startProvisioner(widgetConfig{State: f.newState(f.getConfig()), Driver: cloud})
	web := f.createObject("web", "{size: 1, token: {secretKeyRef: {name: api, key: token}}}")
	f.waitForReady("web", "Error", `"/token"`, `the Secret "api" does not exist`)
	assert.Empty(t, f.getObject("web").GetFinalizers())
	f.putSecret("api", "other", "value")
	f.waitForReady("web", "Error", `the Secret "api" has no key "token"`)

	for _, token := range []string{"first", "second"} {
		f.putSecret("api", "token", token)
		f.waitForCloud(cloud, map[state.Ref]widgetSpec{web: {1, state.NewSecret(token)}})
	}

	require.NoError(t, f.Admin.CoreV1().Secrets(f.Namespace).Delete(t.Context(), "api", metav1.DeleteOptions{}))
	f.waitForReady("web", "Error", "does not exist")
	f.deleteObject("web")
	f.waitUntilRemoved("web")
	assert.Empty(t, cloud.getSpecs())
}

func TestFailingWatchOfSecretsDelaysNoRecordAndMissesNoChange(t *testing.T) {
	t.Parallel()
	f, cloud := newFixture(t), newFakeCloud()
	var recovered atomic.Bool
	s := f.newInterceptedState(func(request *http.Request) error {
		if path.Base(request.URL.Path) == "secrets" && !recovered.Load() {
			return errors.New("connection refused")
		}
		return nil
	})
	f.startProvisioner(widgetConfig{State: s, Driver: cloud, Idempotent: true})
	refs := map[string]state.Ref{}
	for _, name := range []string{"changed", "deleted"} {
		f.putSecret(name, "token", "first")
		refs[name] = f.createObject(name, fmt.Sprintf("{token: {secretKeyRef: {name: %s, key: token}}}", name))
		f.waitForReady(name, "Active")
	}

	f.putSecret("changed", "token", "second")
	require.NoError(t, f.Admin.CoreV1().Secrets(f.Namespace).Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	recovered.Store(true)
	f.waitForReady("deleted", "Error", "does not exist")
	f.waitForCloud(cloud, map[state.Ref]widgetSpec{refs["changed"]: {Token: state.NewSecret("second")}, refs["deleted"]: {Token: state.NewSecret("first")}})
}
