package programs

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

// loadStack reads the model file of docs/applications.md.
func loadStack() map[string]*store.Application {
	model := must(modelfile.Parse(must(modelfile.ReadFile("testdata/stack.yaml")), modelfile.Config{DefaultProvider: "disk", DefaultSize: state.GiB}))
	byName := map[string]*store.Application{}
	for _, app := range model.Applications {
		byName[app.Name] = &app
	}
	return byName
}

func (h *fakeHost) applyStack(stack map[string]*store.Application) {
	h.t.Helper()
	var apps []store.Application
	for _, app := range stack {
		apps = append(apps, *app)
	}
	require.NoError(h.t, h.records.SetApplications(h.t.Context(), apps))
}

func (h *fakeHost) findApplication(name string) state.Ref {
	return found(h.records.FindApplication(h.t.Context(), name))
}

func TestApplicationStartsAfterItsNeedsAndJobs(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		startDatabase, finishJob := h.cloud.Impose("db", brokertest.SlowStart), h.cloud.Impose("migrate", brokertest.SlowJob)
		h.applyStack(loadStack())
		web := h.findApplication("web")
		require.Equal(t, state.StatusWaiting, h.status(web).Summary.Value)
		require.Empty(t, h.cloud.Inspect("migrate").Status.Units)

		startDatabase()
		require.Contains(t, h.status(web).Summary.Message, "migrate")
		require.Empty(t, h.cloud.Inspect("web").Status.Units)

		finishJob()
		h.live(web)
		require.Len(t, h.cloud.Inspect("web").Status.Units, 3)
		require.Error(t, h.records.RemoveApplication(t.Context(), h.findApplication("db")), "web needs db")
	})
}

func TestJobRunsAgainOnlyAfterAnEditOrARestart(t *testing.T) {
	withHost(t, func(t *testing.T, h *fakeHost) {
		stack := loadStack()
		h.applyStack(stack)
		web, job := h.findApplication("web"), h.findApplication("migrate")
		h.live(web)
		require.NoError(t, worker.Stop(h.supervisor))
		h.start()
		h.live(web)
		require.Equal(t, 1, h.cloud.Inspect("migrate").Successes)

		repairJob := h.cloud.Impose("migrate", brokertest.FailingJob)
		stack["migrate"].Spec.Files["schema.sql"], stack["web"].Spec.Image = "drop table items", "registry.example/shop:2"
		h.applyStack(stack)
		require.Equal(t, state.StatusError, h.status(job).Summary.Value)
		require.Equal(t, "registry.example/shop:1", h.cloud.Inspect("web").Workload.Spec.Image)

		repairJob()
		h.live(web)
		require.Equal(t, "registry.example/shop:2", h.cloud.Inspect("web").Workload.Spec.Image)
		require.NoError(t, h.records.Restart(t.Context(), job))
		h.live(job)
		require.Equal(t, 3, h.cloud.Inspect("migrate").Successes)
	})
}

func readLogs(ctx context.Context, cloud broker.LogReader, app state.Ref, options broker.LogOptions) (string, error) {
	var text strings.Builder
	err := cloud.Logs(ctx, app, options, func(line broker.LogLine) error {
		text.WriteString(line.Unit + " | " + line.Text + "\n")
		return nil
	})
	return text.String(), err
}

func TestLocalStackGetsItsVariablesFilesAndStopSignal(t *testing.T) {
	t.Parallel()
	ctx, records, dir, output := within(t, waitTimeout), must(store.New(store.Config{})), t.TempDir(), t.TempDir()
	machine, handle := worker.Provide("broker", func(context.Context) (*local.Broker, error) {
		return local.New(local.Config{Model: records.Model(), Dir: dir, DataDir: dir, WorkDir: output, MinUptime: 50 * time.Millisecond})
	}, nil)
	brokers := make(chan *local.Broker, 1)
	children := []worker.Child{machine, {Name: "units", Needs: []string{"broker"}, Run: func(ctx context.Context) error {
		cloud, err := handle.Get(ctx)
		if err != nil {
			return err
		}
		brokers <- cloud
		return units.Run(ctx, units.Config{State: records.Units(), Broker: cloud})
	}}}
	supervisor := keep(t, must(worker.NewSupervisor(worker.SupervisorConfig{})))
	for _, c := range children {
		require.NoError(t, supervisor.Add(c))
	}

	require.NoError(t, records.SetApplications(ctx, []store.Application{
		{Name: "db", Scale: 1, Spec: new(unitSpec())},
		{Name: "migrate", Scale: 1, Spec: &state.Spec{
			Job: true, Needs: []string{"db"}, Init: [][]string{{"sh", "-c", "echo init >result"}},
			Command: []string{"sh", "-c", `cat "$FILES/conf/address" "$FILES/password" >>result`},
			Files:   map[string]string{"conf/address": "$(DB_HOST):$(DB_PORT) $$(DB_PORT)\n"}, SecretFiles: map[string]state.Secret{"password": state.NewSecret("hunter2")},
		}},
		{Name: "web", Scale: 1, Spec: &state.Spec{
			Needs: []string{"migrate"}, Update: state.StopFirst, MinReady: 100 * time.Millisecond, Stop: state.Stop{Signal: "USR1", Grace: waitTimeout},
			Command:   []string{"sh", "-c", `trap 'touch stopped; exit' USR1; touch started; while :; do sleep 0.1; done`},
			Readiness: &state.Probe{Command: []string{"test", "-e", "started"}, Timeout: waitTimeout},
		}},
		{Name: "mailer", Scale: 1, Spec: &state.Spec{Command: []string{"sh", "-c", "echo crashed; exit 3"}}},
	}))
	require.NoError(t, records.WaitLive(ctx, found(records.FindApplication(ctx, "web"))))
	require.Regexp(t, `^init\n127\.0\.0\.1:\d+ \$\(DB_PORT\)\nhunter2$`, string(must(os.ReadFile(filepath.Join(output, "result")))))
	require.FileExists(t, filepath.Join(dir, "needs.json"))

	cloud, mailer := <-brokers, found(records.FindApplication(ctx, "mailer"))
	waitUntil(t, "mailer to restart", func() bool {
		reported := found(records.Application(ctx, mailer)).Workload.Report.Units
		return len(reported) == 1 && reported[0].Restarts > 0 && reported[0].LastExit.Status == 3
	})
	require.Contains(t, must(readLogs(ctx, cloud, mailer, broker.LogOptions{Previous: true})), "mailer-0 | crashed\n")

	require.NoError(t, worker.Stop(supervisor))
	require.FileExists(t, filepath.Join(output, "stopped"))
}
