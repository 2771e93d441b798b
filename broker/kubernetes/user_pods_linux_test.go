package kubernetes_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// newRestrictedFixture has volumeCount volumes that obey fsGroup, in a namespace that enforces the restricted standard.
func newRestrictedFixture(t *testing.T, volumeCount int) claimRig {
	r := newClaimRig(t, 0)
	r.NodeIP()
	r.class = r.LocalVolumes(volumeCount)
	r.enforceRestricted()
	r.run(0)
	return r
}

// getVolumePath returns the directory on the node that holds the storage of a unit.
func (r claimRig) getVolumePath(app state.Ref, ordinal int) string {
	return r.bound(r.record(app, ordinal, state.StatusAttached, "").Info.ProviderID).Spec.Local.Path
}

func TestPodsOfAUserStartAProgramThatHasTheCapabilityToBindPorts(t *testing.T) {
	t.Parallel()
	r := newRestrictedFixture(t, 1)
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{
		Image: r.Image(), User: &state.User{UID: 1000, GID: 1000}, Storage: map[string]state.StorageSpec{"data": r.data(state.Destroy)},
		Init:    [][]string{{"sh", "-c", `cd "$STORAGE_DATA"; touch mounted; until [ -e httpd ]; do sleep 0.2; done`}},
		Command: []string{"$(STORAGE_DATA)/httpd", "-f", "-p", "$(PORT)"}, Ports: []state.Port{{Number: 80}},
	}})
	// The kubelet's change of group would clear the capability, so the program is installed after it.
	directory := r.getVolumePath(app, 0)
	r.Eventually(func(c *assert.CollectT) { assert.FileExists(c, filepath.Join(directory, "mounted")) })
	program, err := os.ReadFile("/bin/busybox")
	require.NoError(t, err)
	temporaryPath := filepath.Join(directory, "new")
	require.NoError(t, os.WriteFile(temporaryPath, program, 0o755))
	// This is cap_net_bind_service=+ep: revision 2 with the effective flag, and bit 10 of the permitted set.
	require.NoError(t, syscall.Setxattr(temporaryPath, "security.capability", append([]byte{1, 0, 0, 2, 0, 4, 0, 0}, make([]byte, 12)...), 0))
	require.NoError(t, os.Rename(temporaryPath, filepath.Join(directory, "httpd")))
	assert.Zero(t, r.workloadUnits(app, 1)[0].Restarts)
}

// checkPrivateData fails, as PostgreSQL does, unless its directory is the user's and private.
const checkPrivateData = `cd "$STORAGE_DATA"; umask 077
[ -e pg ] || { mkdir pg; echo rows >pg/table; }
[ -O pg ] && [ -O pg/table ] && [ "$(stat -c %a pg/table)" = 600 ] && ls -ld pg | grep -q '^drwx--.---' && [ "$(cat pg/table)" = rows ] && exec httpd -f -p "$PORT"`

func TestPodsOfANewUserOwnTheirDataAndItStaysPrivate(t *testing.T) {
	t.Parallel()
	r := newRestrictedFixture(t, 1)
	spec := state.Spec{
		Image: r.Image(), User: &state.User{UID: 1000, GID: 50}, Storage: map[string]state.StorageSpec{"data": r.data(state.Destroy)},
		Command: []string{"sh", "-c", checkPrivateData}, Ports: []state.Port{{Number: 8080}},
	}
	app := r.add(store.Application{Name: "db", Scale: 1, Spec: spec.Clone()})
	r.live(app)
	assert.Empty(t, r.listPods(t)[0].Spec.InitContainers, "new data needs no transfer")
	spec.User.UID = 1001
	require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	assert.Zero(t, r.live(app).Workload.Report.Units[0].Restarts)
	entries, err := os.ReadDir(r.getVolumePath(app, 0))
	require.NoError(t, err)
	assert.Len(t, entries, 1, "the transfer must leave no file of its own")
}

func TestPodsOfANewUserStartInAnImageWithoutAShell(t *testing.T) {
	t.Parallel()
	r := newRestrictedFixture(t, 1)
	spec := state.Spec{Image: r.Image() + imageWithoutShell, User: &state.User{UID: 1000, GID: 1000}, Storage: map[string]state.StorageSpec{"data": r.data(state.Destroy)}}
	spec.Command, spec.Ports = []string{"httpd", "-f", "-p", "$(PORT)"}, []state.Port{{Number: 8080}}
	app := r.add(store.Application{Name: "db", Scale: 1, Spec: spec.Clone()})
	r.live(app)
	spec.User.UID = 1001
	require.NoError(t, r.store.SetSpec(t.Context(), app, spec))
	r.live(app)
	assert.EqualValues(t, 1001, *r.listPods(t)[0].Spec.SecurityContext.RunAsUser)
}
