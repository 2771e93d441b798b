//go:build linux || darwin

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/state"
)

// forker has two processes, and the second outlives the first.
const forker = "  forker:\n    command: [sh, -c, 'sleep 600 & wait']\n"

func TestThreeUnitsAnswerThroughOnePortUntilCtrlC(t *testing.T) {
	t.Parallel()
	h, running, port := startShop(t)
	assert.Equal(t, allHello, answers(t, port.String()))

	web := running.Status().Applications["web"]
	assert.Equal(t, state.StatusActive, web.Status)
	assert.Equal(t, []string{port.String()}, web.Endpoints)
	require.Len(t, web.Units, 3)
	for _, unit := range web.Units {
		assert.Equal(t, state.StatusRunning, unit.Status)
		assert.Equal(t, []string{"hello from " + unit.ID}, answers(t, unit.Address))
	}
	for route, want := range map[string]string{
		"": "All is well", "healthz": "ok", "readyz": "ok", "workers.json": `"name": "web-2"`,
		"metrics": `chandler_keys_known\{worker="/units"\} 1`,
	} {
		code, body := running.Get(route)
		assert.Equal(t, http.StatusOK, code, route)
		assert.Regexp(t, want, body)
	}
	assert.Regexp(t, `(?s)Model shop.*model\|converged.*web\|active\|3 of 3\|0\|`+regexp.QuoteMeta(port.String())+`.*web-2\|running`, running.Page())
	_, samples := running.Get("metrics")
	assert.NotContains(t, samples, "web", "a label names an application")
	running.WaitOutput(regexp.MustCompile(`(?ms)^[\d:]+ web: active$.*^[\d:]+ converged$`))

	assert.Contains(t, running.Stop(syscall.SIGINT).Stdout, "web: exposed at "+port.String())
	assert.True(t, hosttest.IsFree(port))
	assert.Empty(t, h.Units())
}

func TestKilledUnitComesBack(t *testing.T) {
	t.Parallel()
	h, running, port := startShop(t)
	before := h.UnitProcesses()
	require.Len(t, before, 3)
	require.NoError(t, syscall.Kill(before[1].PID, syscall.SIGKILL))

	running.WaitStatus("web-1 has a new process", func(s host.Status) bool {
		return s.Converged && s.Applications["web"].Units[1].Data["pid"] != fmt.Sprint(before[1].PID)
	})
	assert.Equal(t, allHello, answers(t, port.String()))
	after := h.UnitProcesses()
	require.Len(t, after, 3)
	assert.Equal(t, []hosttest.UnitProcess{before[0], before[2]}, []hosttest.UnitProcess{after[0], after[2]})
}

func TestCrashLoopIsAnErrorWhileOthersRun(t *testing.T) {
	t.Parallel()
	h, port := example.New(t), hosttest.FreePort(t)
	web := header + server("web", 3, "hello", on(port))
	h.WriteModel(web + "  broken:\n    command: [sh, -c, 'exit 3']\n")
	running := h.Start()

	status := running.WaitStatus("broken is an error and web is active", func(s host.Status) bool {
		return s.Applications["broken"].Status == state.StatusError && s.Applications["web"].Status == state.StatusActive
	})
	assert.Contains(t, status.Applications["broken"].Message, "exit status 3")
	assert.False(t, status.Converged)
	assert.Equal(t, allHello, answers(t, port.String()))
	running.WaitOutput(regexp.MustCompile(`broken: error: .*exit status 3`))
	code, _ := running.Get("readyz")
	assert.Equal(t, http.StatusOK, code, "an application's error is not the host's")

	running.Apply(web + server("broken", 1, "repaired", "false"))
}

func TestSpecChangeDropsNoRequest(t *testing.T) {
	t.Parallel()
	_, running, port := startShop(t)

	var (
		clients sync.WaitGroup
		heard   sync.Map
	)
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for range 3 {
		clients.Go(func() {
			for ctx.Err() == nil {
				answer, err := ask(hosttest.Client{}, port.String())
				if !assert.NoError(t, err) {
					return
				}
				heard.Store(answer, true)
			}
		})
	}
	running.Apply(header + server("web", 3, "howdy", on(port)))
	stop()
	clients.Wait()

	for _, answer := range []string{"hello from web-0", "howdy from web-0"} {
		_, ok := heard.Load(answer)
		assert.True(t, ok, "the requests must span the change, and none heard %q", answer)
	}
	assert.Equal(t, []string{"howdy from web-0", "howdy from web-1", "howdy from web-2"}, answers(t, port.String()))
}

func secondLoopback(t *testing.T) netip.Addr {
	t.Helper()
	address := netip.MustParseAddr("127.0.0.2")
	if !hosttest.IsFree(netip.AddrPortFrom(address, 0)) {
		t.Skip("this machine does not have the loopback address", address)
	}
	return address
}

func TestSourceRangesAreEnforced(t *testing.T) {
	t.Parallel()
	first, second := netip.MustParseAddr("127.0.0.1"), secondLoopback(t)
	_, running, port := startShop(t)
	reaches := func(from netip.Addr) bool {
		_, err := ask(hosttest.Client{From: from}, port.String())
		return err == nil
	}
	assert.True(t, reaches(first) && reaches(second))

	for _, allowed := range []netip.Addr{second, first} {
		running.Apply(header + server("web", 3, "hello", fmt.Sprintf("{port: %d, from: [%s/32]}", port.Port(), allowed)))
		assert.Equal(t, allowed == first, reaches(first))
		assert.Equal(t, allowed == second, reaches(second))
	}
}

func TestBindChoosesTheAddressOfExposedPorts(t *testing.T) {
	t.Parallel()
	h, port := example.New(t), hosttest.FreePort(t)
	bound := netip.AddrPortFrom(secondLoopback(t), port.Port())
	h.WriteModel(header + server("web", 3, "hello", on(port)))

	status := h.Start("-bind", bound.Addr().String()).WaitConverged()
	require.Equal(t, []string{bound.String()}, status.Applications["web"].Endpoints)
	assert.Equal(t, allHello, answers(t, bound.String()))
	assert.True(t, hosttest.IsFree(port))
}

func TestAfterKill9EachUnitRunsOnceAndEditsApply(t *testing.T) {
	t.Parallel()
	h, port := example.New(t), hosttest.FreePort(t)
	const dropped = "  dropped:\n    command: [sh, -c, 'echo started >>starts; sleep 600 & wait']\n"
	h.WriteModel(header + server("web", 3, "hello", on(port)) + forker + dropped)
	running := h.Start()
	running.WaitConverged()
	before := h.UnitProcesses()

	// With no edit, the state file says that everything is live. It is not.
	running.Kill()
	running = h.Start()
	running.WaitConverged()
	assert.Equal(t, allHello, answers(t, port.String()))
	assert.Equal(t, []string{"dropped/0", "dropped/0", "forker/0", "forker/0", "web/0", "web/1", "web/2"}, h.Units())
	assert.False(t, slices.ContainsFunc(h.UnitProcesses(), func(p hosttest.UnitProcess) bool { return slices.Contains(before, p) }))

	running.Kill()
	h.WriteModel(header + server("web", 2, "howdy", on(port)) + forker + server("added", 1, "hi", "false"))
	status := h.Start().WaitConverged()
	assert.NotContains(t, status.Applications, "dropped")
	assert.Equal(t, []string{"howdy from web-0", "howdy from web-1"}, answers(t, port.String()))
	assert.Equal(t, []string{"added/0", "forker/0", "forker/0", "web/0", "web/1"}, h.Units())
	starts, err := os.ReadFile(filepath.Join(h.Dir, "starts"))
	require.NoError(t, err)
	assert.Equal(t, "started\nstarted\n", string(starts), "what was removed meanwhile must not start a third time")
}

func TestUnexposeClosesThePort(t *testing.T) {
	t.Parallel()
	_, running, port := startShop(t)
	before := running.Status().Applications["web"]
	require.False(t, hosttest.IsFree(port))

	after := running.Apply(header + server("web", 3, "hello", "false")).Applications["web"]
	assert.True(t, hosttest.IsFree(port))
	assert.Empty(t, after.Endpoints)
	assert.Equal(t, before.Units, after.Units)
	running.WaitOutput(regexp.MustCompile(`web: closed\n`))
}

func TestRemovalLeavesNoProcess(t *testing.T) {
	t.Parallel()
	h, port := example.New(t), hosttest.FreePort(t)
	h.WriteModel(header + server("web", 2, "hello", on(port)) + forker)
	running := h.Start()
	running.WaitConverged()
	require.Equal(t, []string{"forker/0", "forker/0", "web/0", "web/1"}, h.Units())

	running.Apply("model: shop\napplications: {}\n")
	assert.Empty(t, h.Units())
	assert.True(t, hosttest.IsFree(port))
	_, body := running.Get("status.json")
	assert.Regexp(t, `"modelError": "",\s+"applications": {},\s+"filesystems": \[\],`, body)
	running.WaitOutput(regexp.MustCompile(`web: removed\n`))
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.WriteModel(header + "  deaf:\n    command: [sh, -c, 'trap \"\" TERM; exec sleep 30']\n")
	running := h.Start()
	running.WaitConverged()

	running.Signal(syscall.SIGTERM)
	running.WaitOutput(regexp.MustCompile(`stopping`))
	running.Signal(syscall.SIGINT)
	result := running.Wait()
	assert.Equal(t, 130, result.Code)
	assert.NotContains(t, result.Stdout, "stopped")
	h.Eventually("the unit has died with its host", func() bool { return len(h.Units()) == 0 })
}
