package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/state/store"
)

// stackHost returns a host that has the stack's programs, and the model as the manual
// says that this user runs it.
func stackHost(t *testing.T) (*hosttest.Host, string) {
	path := pathWith(t, "postgres", "psql", "redis-server", "nginx")
	h := example.New(t)
	h.AdmitUsers()
	web := hosttest.Program{Package: "../stack"}
	t.Cleanup(web.Remove)
	require.NoError(t, os.Chmod(filepath.Dir(web.Path(t)), 0o711))
	require.NoError(t, os.Symlink(web.Path(t), filepath.Join(h.Dir, "stack-web")))
	h.Env = append(h.Env, "PATH="+h.Dir+":"+path)

	model, err := os.ReadFile("../stack/model.yaml")
	require.NoError(t, err)
	if os.Geteuid() != 0 {
		model = regexp.MustCompile(`(?m)^ +user:.*\n`).ReplaceAll(model, nil)
	}
	return h, string(model)
}

func TestStackDropsNoRequestInAnUpdateAndOutlastsItsHost(t *testing.T) {
	t.Parallel()
	h, model := stackHost(t)
	front := hosttest.FreePort(t)
	model = strings.Replace(model, "{port: 18080}", on(front), 1)
	visit := func() (string, error) { return ask(hosttest.Client{}, front.String()) }
	read := func(path string) string {
		data, err := os.ReadFile(filepath.Join(h.DataDir, "local-broker", path))
		require.NoError(t, err)
		return string(data)
	}

	h.WriteModel(model)
	running := h.Start()
	job := running.WaitConverged().Applications["migrate"]
	assert.Equal(t, host.Application{
		Condition: host.Condition{Status: "active", Message: "succeeded"}, Job: true, Needs: []string{"db"},
		Scale: 1, Endpoints: []string{}, Units: []host.Unit{},
	}, job)
	assert.Contains(t, running.Page(), "migrate|active|0 (a job)|0||succeeded|")

	var visits, updated atomic.Int64
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for range 4 {
		clients.Go(func() {
			for pace := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-pace {
				answer, err := visit()
				if !assert.NoError(t, err) {
					return
				}
				if visits.Add(1); strings.HasPrefix(answer, "hi:") {
					updated.Add(1)
				}
			}
		})
	}
	running.Apply(strings.Replace(model, "GREETING: hello", "GREETING: hi", 1))
	stop()
	clients.Wait()
	t.Logf("%d requests, %d of them to the new version", visits.Load(), updated.Load())
	assert.Greater(t, visits.Load(), updated.Load())

	addresses, migration := read("needs.json"), read("logs/migrate/migrate-0.log")
	assert.NotContains(t, running.Stop(syscall.SIGINT).Stdout, "was killed")
	assert.Empty(t, processesOn(h, ""))
	running = h.Start()
	running.WaitConverged()
	answer, err := visit()
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("hi: visit %d in PostgreSQL, greeting %d in Redis\n", visits.Load()+1, updated.Load()+1), answer)
	assert.Equal(t, addresses, read("needs.json"))
	assert.Equal(t, migration, read("logs/migrate/migrate-0.log"), "the job must not run again")

	running.Kill()
	h.Eventually("no process is left", func() bool { return len(processesOn(h, "")) == 0 })

	// The killed host has left its units' files, secret ones among them.
	files := filepath.Join(h.DataDir, "local-broker", "files")
	require.NotEmpty(t, filesIn(t, files))
	running = h.Start()
	running.WaitConverged()
	running.Stop(syscall.SIGINT)
	assert.Empty(t, filesIn(t, files))
}

func TestDocumentedInitSurvivesAKillOfTheHost(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"../stack/model.yaml", "../../docs/applications.md"} {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			if block := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(text); block != nil {
				text = block[1]
			}
			model, err := modelfile.Parse(text, modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
			require.NoError(t, err)
			index := slices.IndexFunc(model.Applications, func(app store.Application) bool { return app.Name == "db" })
			initCommands, err := json.Marshal(model.Applications[index].Spec.Init)
			require.NoError(t, err)

			// The job succeeds only on a complete cluster, since initdb makes this database last.
			h := withPrograms(t, "postgres", "initdb")
			h.WriteModel(header + fmt.Sprintf(`  db: {job: true, init: %s, secret-files: {password: x}, storage: {data: {}},
    command: [postgres, --single, -D, $(STORAGE_DATA)/pg, postgres]}`, initCommands))

			// These appear at initdb's start, in its bootstrap, and near its end.
			for _, pattern := range []string{"*/PG_VERSION", "*/global/pg_control", "*/base/[^1]*"} {
				running := h.Start()
				h.Eventually("initdb has made "+pattern, func() bool {
					matches, _ := filepath.Glob(filepath.Join(h.DataDir, "storage", "db-*", pattern))
					return len(matches) > 0
				})
				running.Kill()
				h.Eventually("no process is left", func() bool { return len(processesOn(h, "")) == 0 })
			}
			assert.Equal(t, "succeeded", h.Start().WaitConverged().Applications["db"].Message)
		})
	}
}

func filesIn(t *testing.T, dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	return entries
}

func TestEditThatWaitsForAJobIsNotConverged(t *testing.T) {
	t.Parallel()
	model := func(version int) string {
		return header + fmt.Sprintf(`  migrate: {job: true, command: [test, -e, go%d]}
  web: {needs: [migrate], command: [sleep, "100%[1]d"], readiness: {command: ["true"]}}`, version)
	}
	h := example.New(t)
	require.NoError(t, os.WriteFile(filepath.Join(h.Dir, "go1"), nil, 0o600))
	h.WriteModel(model(1))
	running := h.Start()
	before := running.WaitConverged().Applications["web"].Units

	h.WriteModel(model(2))
	status := running.WaitStatus("the job fails", func(s host.Status) bool { return s.Applications["migrate"].Status == "error" })
	web := status.Applications["web"]
	assert.False(t, status.Converged)
	assert.True(t, web.Pending)
	assert.Equal(t, before, web.Units)
	running.WaitOutput(regexp.MustCompile(`web: .*waiting for job migrate`))

	require.NoError(t, os.WriteFile(filepath.Join(h.Dir, "go2"), nil, 0o600))
	assert.NotEqual(t, before, running.WaitConverged().Applications["web"].Units)
}
