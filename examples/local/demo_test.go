//go:build linux || darwin

package main

import (
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

var (
	invitation = regexp.MustCompile(`open http://(\S+)/ `)
	dataLine   = regexp.MustCompile(`with its data in (.*)\n`)
)

func demoAnswers(t *testing.T, demo *hosttest.Process) {
	t.Helper()
	assert.Equal(t, allHello, answers(t, demo.WaitOutput(invitation)[1]))
}

func TestDemoRunsBesideACopyAndAgainFromAnotherPath(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	// The default data directory is under the host's own home.
	copies := []*hosttest.Process{h.Launch(), h.Launch()}
	var dirs []string
	for _, demo := range copies {
		demoAnswers(t, demo)
		dirs = append(dirs, demo.WaitOutput(dataLine)[1])
	}
	usual := filepath.Join(h.Dir, ".local/state/chandler/local/demo")
	assert.ElementsMatch(t, []string{usual, usual + "-2"}, dirs)
	for _, demo := range copies {
		demo.Signal(syscall.SIGINT)
	}
	for _, demo := range copies {
		assert.Zero(t, demo.Wait().Code)
	}

	h.MoveProgram()
	again := h.Launch()
	demoAnswers(t, again)
	assert.Equal(t, usual, again.WaitOutput(dataLine)[1])
	assert.Equal(t, []string{"web/0", "web/1", "web/2"}, h.Units())
}

func TestDemoAndModelsKeepOutOfEachOthersData(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel("model: demo\napplications:\n" + server("mine", 0, "hello", "false"))
	running := h.Start()
	running.WaitConverged()
	running.Stop(syscall.SIGTERM)
	refused(t, h.Run("-data", h.DataDir, "-listen", "127.0.0.1:0"), 1, `holds model "demo", which the demo would replace`)

	other := filepath.Join(h.Dir, "other")
	h.StartWith("-data", other, "-listen", "127.0.0.1:0").Stop(syscall.SIGTERM)
	refused(t, h.Run(append(h.Flags(), "-data", other)...), 1, "holds the demo")

	h.WriteModel(misspelt)
	assert.Contains(t, h.Start().Status().Applications, "mine")
}

func TestEachModelFileHasItsOwnDefaultData(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	dataOf := func(path string) string {
		running := h.StartWith("-model", path, "-listen", "127.0.0.1:0")
		defer running.Stop(syscall.SIGTERM)
		return running.WaitOutput(dataLine)[1]
	}
	h.WriteModel(nothing)
	first := dataOf(h.ModelPath)
	require.Equal(t, filepath.Join(h.Dir, ".local/state/chandler/local"), filepath.Dir(first))

	h.WriteModel(misspelt)
	assert.Equal(t, first, dataOf("model.yaml"), "the last good model is found while the file is bad")

	h.ModelPath = filepath.Join(t.TempDir(), "model.yaml")
	h.WriteModel(nothing)
	assert.NotEqual(t, first, dataOf(h.ModelPath))
}
