//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

const (
	unnamed   = "applications:\n"
	destroyed = "{size: 1MiB, on-remove: destroy}"
)

// stallSave writes the start of a model in place, and returns what writes the rest.
func stallSave(t *testing.T, h *hosttest.Host, start string) (finish func(rest string)) {
	t.Helper()
	file, err := os.Create(h.ModelPath)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString(start)
	require.NoError(t, err)
	return func(rest string) {
		_, err := file.WriteString(rest)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
}

func waitForWriter(t *testing.T, running *hosttest.Running) {
	t.Helper()
	status := running.WaitStatus("the host has seen the half-written file", func(s host.Status) bool { return s.ModelError != "" || s.Converged })
	require.Regexp(t, "model.yaml: waiting for .* to close it", status.ModelError)
	assert.False(t, status.Converged)
}

func TestStalledSaveRemovesNothing(t *testing.T) {
	t.Parallel()
	for name, anotherUser := range map[string]bool{"the host's user": false, "another user": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := example.New(t)
			if anotherUser {
				if runtime.GOOS != "linux" || os.Geteuid() != 0 {
					t.Skip("needs Linux and root")
				}
				h.DropRoot()
			}
			start, rest := header+server("web", 0, "hello", "false"), counting("db", 1, destroyed)
			h.WriteModel(start + rest)
			running := h.Start()
			require.Equal(t, 1, visit(t, running.WaitConverged(), "db", 0))

			finish := stallSave(t, h, start)
			waitForWriter(t, running)
			finish(rest)
			assert.Equal(t, 2, visit(t, running.WaitConverged(), "db", 0))
		})
	}
}

func TestHostThatStartsDuringASaveWaitsForItsEnd(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	start, rest := header+server("web", 0, "hello", "false"), counting("db", 1, destroyed)
	finish := stallSave(t, h, start)
	first := h.Launch(h.Flags()...)
	first.WaitOutput(regexp.MustCompile(`waiting for process \d+`))
	assert.NoDirExists(t, h.DataDir)
	finish(rest)
	first.WaitOutput(regexp.MustCompile(`db-0: running`))
	first.Signal(syscall.SIGTERM)
	first.Wait()

	finish = stallSave(t, h, start)
	running := h.Start()
	waitForWriter(t, running)
	running.WaitOutput(regexp.MustCompile(`db-0: running`)) // The last good model runs meanwhile.
	finish(rest)
	assert.Len(t, running.WaitConverged().Applications, 2)
}

func TestAnotherUnnamedModelIsRefusedOnThisDataDirectory(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(unnamed + counting("db", 1, destroyed))
	running := h.Start()
	require.Equal(t, 1, visit(t, running.WaitConverged(), "db", 0))
	running.Stop(syscall.SIGTERM)

	own, other := h.ModelPath, unnamed+server("blog", 0, "hello", "false")
	h.ModelPath = filepath.Join(h.Dir, "other.yaml")
	h.WriteModel(other)
	for visits := 2; visits <= 3; visits++ { // A refusal does not make the file the directory's own.
		running = h.Start()
		status := running.WaitStatus("the file is judged", func(s host.Status) bool { return s.Converged })
		assert.Regexp(t, `another model.*\(db, from `+regexp.QuoteMeta(own)+`\).*another -data`, status.ModelError)
		assert.Equal(t, visits, visit(t, status, "db", 0))
		if visits == 2 {
			running.Stop(syscall.SIGTERM)
		}
	}

	assert.Empty(t, running.Apply("applications: {}").Applications)
	assert.Contains(t, running.Apply(other).Applications, "blog")
}

func TestOwnUnnamedModelMayBeMovedAndRewritten(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	only := func(name string) string { return unnamed + server(name, 0, "hello", "false") }
	runs := func(name string) *hosttest.Running {
		h.WriteModel(only(name))
		running := h.Start()
		require.Contains(t, running.WaitConverged().Applications, name)
		return running
	}
	runs("first").Stop(syscall.SIGTERM)
	runs("second").Stop(syscall.SIGTERM)

	h.ModelPath = filepath.Join(h.Dir, "moved.yaml")
	runs("second").Stop(syscall.SIGTERM)
	runs("third").Stop(syscall.SIGTERM)

	// A directory need not have a record of its file.
	require.NoError(t, os.Remove(filepath.Join(h.DataDir, "chandler-origin.json")))
	assert.Contains(t, runs("third").Apply(only("fourth")).Applications, "fourth")
}

func TestSecretThatYAMLReadsAsACommentIsRefused(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(header + "  web:\n    command: [x]\n    secret-env:\n      KEY: #abc\n")
	result := h.Run(h.Flags()...)
	refused(t, result, 1, `line 6: .*KEY: .*comment`)
	assert.NotContains(t, result.Stderr, "abc")
}

func TestOperatorGetsItsSecretsAndNothingShowsThem(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	model := func(token string) string {
		return header + server("web", 0, "hello", "false") + `    operator:
      command: [sh, -c, 'printf %s "$TOKEN" >seen; exec sleep 1000']
      secret-env: {TOKEN: "` + token + "\"}\n"
	}
	seen := filepath.Join(h.Dir, "seen")
	sees := func(token string) {
		h.Eventually("the operator has "+token, func() bool {
			text, _ := os.ReadFile(seen) // It may not have started yet.
			return string(text) == token
		})
	}
	h.WriteModel(model("#s3cret"))
	shown := []string{h.Run("-check", "-model", h.ModelPath).Stdout}
	assert.Contains(t, shown[0], `"TOKEN": "[redacted]"`)

	running := h.Start("-verbose")
	sees("#s3cret")
	running.Apply(model("new s3cret"))
	sees("new s3cret")
	_, status := running.Get("status.json")
	shown = append(shown, status, running.Page())
	running.Signal(syscall.SIGTERM)
	result := running.Wait()
	assert.NotContains(t, strings.Join(append(shown, result.Stdout, result.Stderr), "\n"), "s3cret")

	require.NoError(t, os.Remove(seen))
	h.WriteModel(misspelt) // Only the state file has the secret now.
	h.Start()
	sees("new s3cret")
}
