//go:build linux || darwin

package local_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
)

// startLoad sends requests without pause, on kept and on new connections, until stop is
// called. No request may fail. Each client has had a response when startLoad returns, and
// sends one more request after stop is called, so the load spans all that happens between.
// It posts, since a client would silently repeat a GET.
func startLoad(t *testing.T, endpoint state.Endpoint) (stop func() (responseCounts map[string]int)) {
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var mutex sync.Mutex
	responseCounts := map[string]int{}
	post := func(client *http.Client) (ok bool) {
		response, err := client.Post("http://"+endpoint.String(), "text/plain", strings.NewReader("hello"))
		if !assert.NoError(t, err) {
			return false
		}
		body, err := io.ReadAll(response.Body)
		mutex.Lock()
		defer mutex.Unlock()
		responseCounts[string(body)]++
		return assert.NoError(t, errors.Join(err, response.Body.Close())) && assert.Equal(t, http.StatusOK, response.StatusCode)
	}
	stop = func() map[string]int {
		cancel()
		clients.Wait()
		return responseCounts
	}
	t.Cleanup(func() { stop() })
	for _, client := range []*http.Client{oneShot, {Transport: &http.Transport{}}} {
		require.True(t, post(client))
		clients.Go(func() {
			defer client.CloseIdleConnections()
			for ticks := time.Tick(2 * time.Millisecond); ; <-ticks {
				if isLast := ctx.Err() != nil; !post(client) || isLast {
					return
				}
			}
		})
	}
	return stop
}

// requireBothVersions checks that the load had responses from both specs, and no others.
func requireBothVersions(t *testing.T, responseCounts map[string]int) {
	t.Helper()
	require.Equal(t, []string{"after", "before"}, slices.Sorted(maps.Keys(responseCounts)))
}

func (r *rig) answers(endpoint state.Endpoint, want string) {
	r.t.Helper()
	got, err := get(r.t.Context(), oneShot, endpoint)
	require.NoError(r.t, err)
	assert.Equal(r.t, want, got)
}

func TestSpecChangeDropsNoRequest(t *testing.T) {
	t.Parallel()
	for _, scale := range []int{1, 3} {
		for _, stateful := range []bool{false, true} {
			t.Run(fmt.Sprintf("scale=%d,storage=%t", scale, stateful), func(t *testing.T) {
				t.Parallel()
				before, after := server(t, "before"), server(t, "after")
				var mounts []state.Mount
				for ordinal := 0; stateful && ordinal < scale; ordinal++ {
					before.Storage = map[string]state.StorageSpec{"data": someStorage}
					after.Storage, mounts = before.Storage, append(mounts, mount(t, ordinal, "data"))
				}
				r := newRig(t)
				r.ensure(before, scale, mounts...)
				r.running()
				endpoint := r.expose()
				stop := startLoad(t, endpoint)

				r.ensure(after, scale, mounts...)
				r.running()
				requireBothVersions(t, stop())
				r.answers(endpoint, "after")
			})
		}
	}
}

func TestBadSpecLeavesOldUnitsServingUntilItIsCorrected(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.ensure(server(t, "before"), 2)
	r.running()
	endpoint := r.expose()
	stop := startLoad(t, endpoint)

	bad := shell("exit 3")
	bad.Ports = r.want.Spec.Ports
	r.ensure(bad, 2)
	r.shows(state.StatusError, "exit status 3")
	r.answers(endpoint, "before")

	r.ensure(server(t, "after"), 2)
	r.running()
	requireBothVersions(t, stop())
	r.answers(endpoint, "after")
}

func TestTwoProcessesNeverShareAFilesystem(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	data := mount(t, 0, "data")
	for _, name := range []string{"old", "new"} {
		spec := shell(`cd "$STORAGE_DATA"; trap 'sleep 0.3; echo "$N stops" >>log; exit' TERM
			echo "$N starts" >>log; echo >"$OLDPWD/$N"; sleep 1000 & wait`)
		spec.Env, spec.Storage = map[string]string{"N": name}, map[string]state.StorageSpec{"data": someStorage}
		r.ensure(spec, 1, data)
		r.file(name)
	}
	log, err := os.ReadFile(filepath.Join(data.Attachment.Path, "log"))
	require.NoError(t, err)
	assert.Equal(t, "old starts\nold stops\nnew starts\n", string(log))
}
