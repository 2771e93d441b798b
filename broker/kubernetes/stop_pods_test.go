package kubernetes_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// The cluster has variants of its image, with these after the tag.
const (
	imageWithoutShell = "-no-shell"
	imageStopsOnQuit  = "-stopsignal-quit"
)

// slowStopper logs each signal, and works on for $1 seconds after the first. The
// file "seconds" has a line for each second that it has worked.
const slowStopper = `cd /out
for name in TERM INT QUIT HUP USR1 USR2 WINCH; do trap "echo $name >>log" $name; done
: >log
until [ -s log ]; do sleep 0.2; done
: >seconds
for _ in $(seq "$1"); do sleep 1; echo >>seconds; done
echo finished >>log`

// stopSlowStopper starts one as a user other than root, stops it, and returns its
// log and the seconds that it worked.
func stopSlowStopper(t *testing.T, variant string, stop state.Stop, needs int) (log []string, worked int) {
	dir := t.TempDir()
	require.NoError(t, os.Chmod(dir, 0o777))
	r := newWorkloadRig(t, workloadHook(func(_ state.Ref, pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "out", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: dir}}}}
		main := &pod.Spec.Containers[0]
		main.VolumeMounts = []corev1.VolumeMount{{Name: "out", MountPath: "/out"}}
		main.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(101)), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	}))
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{
		Image: r.Image() + variant, Command: []string{"sh", "-c", slowStopper, "sh", strconv.Itoa(needs)}, Stop: stop,
	}})
	r.workloadUnits(app, 1)
	// This is not a readiness probe, because containerd can lose an exit that races with the start of an exec.
	r.Eventually(func(c *assert.CollectT) { assert.FileExists(c, filepath.Join(dir, "log")) })
	r.remove(app)
	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return string(content)
	}
	return strings.Fields(read("log")), len(read("seconds"))
}

func TestPodsStopOnTheirSignalAloneWithinTheirGrace(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		variant string
		stop    state.Stop
		needs   int
		want    string
	}{
		"grace alone":      {"", state.Stop{Grace: 20 * time.Second}, 13, "TERM"},
		"signal and grace": {"", state.Stop{Signal: state.SignalInt, Grace: 20 * time.Second}, 13, "INT"},
		"WINCH":            {"", state.Stop{Signal: state.SignalWinch, Grace: 20 * time.Second}, 1, "WINCH"},
		// These would exceed the test's timeout if they waited for the end of their grace.
		"the image's signal":    {imageStopsOnQuit, state.Stop{Grace: time.Hour}, 1, "QUIT"},
		"TERM over the image's": {imageStopsOnQuit, state.Stop{Signal: state.SignalTerm, Grace: time.Hour}, 3, "TERM"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			log, _ := stopSlowStopper(t, c.variant, c.stop, c.needs)
			assert.Equal(t, []string{c.want, "finished"}, log)
		})
	}
}

func TestPodsStopByForceAfterOneGrace(t *testing.T) {
	t.Parallel()
	log, worked := stopSlowStopper(t, "", state.Stop{Signal: state.SignalInt, Grace: 12 * time.Second}, 3600)
	t.Logf("logged %v, and worked for %d s", log, worked)
	assert.Equal(t, "INT", log[0])
	assert.NotContains(t, log, "finished")
	assert.Less(t, worked, 20, "the hook and the kubelet must share one grace")
}

func TestPodsStopSignalThatCannotBeSentShowsWhileOldUnitsServe(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	spec := &state.Spec{Image: r.Image() + imageWithoutShell, Command: []string{"httpd", "-f", "-p", "$(PORT)", "-h", "/bin"}, Ports: []state.Port{{Number: 8080}}}
	app := r.add(store.Application{Name: "web", Spec: spec, Scale: 1})
	first := r.workloadUnits(app, 1)[0]
	// The broker keeps a field that someone else adds, and cannot refuse it.
	r.workloadPatch(workloadDeployments, "web", `{"spec": {"template": {"spec": {"shareProcessNamespace": true}}}}`)
	// That patch replaces the unit, which must happen before the updates below.
	var old state.Unit
	r.Eventually(func(c *assert.CollectT) {
		status := r.status(app)
		require.Equal(c, state.StatusActive, status.Summary.Value, status.Summary.Message)
		require.Len(c, status.Workload.Report.Units, 1)
		require.NotEqual(c, first.UID, status.Workload.Report.Units[0].UID)
		old = status.Workload.Report.Units[0]
	})
	old.Current = false // after each update below
	shows := func(message string) {
		t.Helper()
		r.workloadUnitShows(app, state.StatusError, message)
		r.shows(app, state.StatusError, message)
		assert.Contains(t, r.status(app).Workload.Report.Units, old)
		assert.NotEmpty(t, r.workloadPage(r.status(app).Workload.Report.Addresses[0], "/httpd"))
	}

	spec.Stop.Signal = state.SignalInt
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	shows("stop.signal needs /bin/sh in the image")

	spec.Image = r.Image()
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	shows("stop.signal needs the program to be process 1")

	spec.Stop = state.Stop{}
	require.NoError(t, r.store.SetSpec(t.Context(), app, *spec))
	assert.NotEqual(t, old.UID, r.workloadUnits(app, 1)[0].UID)
}

func TestPodsStopGraceIsNamedAfterALivenessKill(t *testing.T) {
	t.Parallel()
	r := newWorkloadRig(t)
	// As process 1, sleep ignores the signal.
	app := r.add(store.Application{Name: "web", Scale: 1, Spec: &state.Spec{
		Image: r.Image(), Command: []string{"sleep", "3600"}, Stop: state.Stop{Signal: state.SignalInt, Grace: time.Second},
		Liveness: &state.Probe{Command: []string{"false"}, Failures: 1},
	}})
	r.Eventually(func(c *assert.CollectT) {
		units := r.status(app).Workload.Report.Units
		require.Len(c, units, 1)
		assert.Contains(c, units[0].Status.Message, "raise stop.grace")
	})
}
