//go:build linux || darwin

package main

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
)

const (
	misspelt = header + "  web:\n    command: [x]\n    scael: 2\n"
	nothing  = "model: shop\napplications: {}\n"
)

func refused(t *testing.T, result hosttest.Result, code int, cause string) {
	t.Helper()
	assert.Equal(t, code, result.Code, cause)
	assert.Regexp(t, `^(chandler|moved host): .*`+cause+`.*\n$`, result.Stderr)
}

func TestBadFileKeepsTheLastGoodModel(t *testing.T) {
	t.Parallel()
	h, running, port := startShop(t)
	units := running.Status().Applications["web"].Units
	keeps := func(cause string) host.Status {
		status := running.WaitStatus("the host says "+cause, func(s host.Status) bool { return s.Converged })
		assert.Contains(t, status.ModelError, cause)
		running.WaitOutput(regexp.MustCompile(`keeping the last good model: .*` + regexp.QuoteMeta(cause)))
		assert.Equal(t, allHello, answers(t, port.String()))
		return status
	}

	for cause, model := range map[string]string{"line 5": misspelt, "line 1": "", `holds model "shop"`: "model: other\napplications: {}\n"} {
		h.WriteModel(model)
		assert.Equal(t, units, keeps(cause).Applications["web"].Units)
	}
	require.NoError(t, os.Remove(h.ModelPath))
	assert.Equal(t, units, keeps("does not exist").Applications["web"].Units)

	running.Stop(syscall.SIGTERM)
	h.WriteModel(misspelt)
	running = h.Start()
	keeps("line 5")

	running.Apply(header + server("web", 1, "hello", on(port)))
	assert.Equal(t, allHello[:1], answers(t, port.String()))
}

func TestBadFileWithNoEarlierStateExits(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	refused(t, h.Run(h.Flags()...), 1, "model.yaml: file does not exist")
	h.WriteModel(misspelt)
	refused(t, h.Run(h.Flags()...), 1, `model.yaml: line 5: .*"scael"`)
	assert.NoDirExists(t, h.DataDir)
}

func TestCheckPrintsTheModelAndRunsNothing(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(header + "  web: {command: [sh, -c, 'a && b'], ports: 8080}\n")
	result := h.Run(append(h.Flags(), "-check")...)
	assert.Zero(t, result.Code)
	assert.Contains(t, result.Stdout, `"8080/tcp"`)

	h.WriteModel(result.Stdout)
	assert.Equal(t, result, h.Run("-check", "-model", h.ModelPath), "the output is itself a model")

	h.WriteModel(misspelt)
	result = h.Run("-check", "-model", h.ModelPath)
	refused(t, result, 1, `line 5: .*"scael"`)
	assert.Empty(t, result.Stdout)

	assert.Contains(t, h.Run("-check").Stdout, `"scale": 3`, "with no file it prints the demo")
	assert.NoDirExists(t, h.DataDir)
	assert.NoDirExists(t, filepath.Join(h.Dir, ".local"))
}

func TestSampleModelRuns(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("model.yaml")
	require.NoError(t, err)
	h, port := example.New(t), hosttest.FreePort(t)
	h.WriteModel(strings.ReplaceAll(string(sample), "{port: 18080", strings.TrimSuffix(on(port), "}")))
	require.Equal(t, []string{port.String()}, h.Start().WaitConverged().Applications["web"].Endpoints)
	assert.Equal(t, allHello[:2], answers(t, port.String()))
}

func TestBadArgumentsAreRefused(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	for cause, args := range map[string][]string{
		`unexpected argument "model.yaml"`: {"model.yaml"},
		`unexpected argument "now"`:        {"serve", "now"},
		"not defined: -nonesuch":           {"-nonesuch", "model.yaml"},
		"-model: must not be empty":        {"-model", ""},
		"-data: must not be empty":         {"-data", ""},
		"-bind: must be an IP address":     {"-bind", "127.0.0.1:80"},
	} {
		refused(t, h.Run(args...), 2, cause)
	}
	help := h.Run("-h")
	assert.Zero(t, help.Code)
	assert.Contains(t, help.Stdout, "-bind address")
}

func TestTakenListenAddressIsRefused(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	h := example.New(t)
	refused(t, h.Run("-data", h.DataDir, "-listen", taken.Addr().String()), 1, "-listen: .*address already in use")
	assert.NoDirExists(t, h.DataDir)
}

func TestLockedOrDamagedStateFileIsRefused(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(nothing)
	running := h.Start()
	refused(t, h.Run(h.Flags()...), 1, `state.db": is locked`)
	running.WaitConverged()
	running.Stop(syscall.SIGTERM)

	path := filepath.Join(h.DataDir, "state.db")
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, damaged := range [][]byte{whole[:5000], []byte("not a state file")} {
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		refused(t, h.Run(h.Flags()...), 1, `state.db": `)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, damaged, after)
	}
}

func TestBrokerThatCannotStartEndsTheHost(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(nothing)
	require.NoError(t, os.Mkdir(h.DataDir, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(h.DataDir, "local-broker"), nil, 0o600))
	refused(t, h.Run(h.Flags()...), 1, "local-broker: not a directory")
}
