package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/worker"
)

const unitCount = 100

var localWork = []work{
	{"processes", []side{{"chandler", startUnits}, {"exec", startPlainly}}},
}

// serveArgument makes this program a unit.
const serveArgument = "serve"

func serve() { check(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), nil)) }

// startUnits times the local broker until each unit answers.
func startUnits() []figure {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	model := state.Model{Name: "bench", UUID: state.NewUID(), ControllerUUID: state.NewUID()}
	cloud := must(local.New(local.Config{Model: model, Dir: dir, Logger: quiet}))
	defer func() { check(worker.Stop(cloud)) }()

	want := broker.Workload{
		Application: state.Ref{UID: state.NewUID(), Name: "web"}, Generation: 1, Scale: unitCount,
		Spec: state.Spec{Command: []string{must(os.Executable()), serveArgument}, Ports: []state.Port{{Number: 80}}},
	}
	took := timed(func() {
		check(cloud.EnsureWorkload(ctx, want))
		until(func() bool {
			have, _, err := cloud.Workload(ctx, want.Application)
			check(err)
			return !slices.ContainsFunc(have.Units, func(u state.Unit) bool { return u.Status.Value != state.StatusRunning })
		})
	})
	return []figure{{"ms", milliseconds(took)}, {"kB for each owner", ownersMemory() / unitCount}}
}

// ownersMemory is the private memory of this process's owners, in kB.
func ownersMemory() (total float64) {
	for _, dir := range must(filepath.Glob("/proc/[0-9]*")) {
		status, _ := os.ReadFile(dir + "/status")
		if !strings.HasPrefix(string(status), "Name:\tchandler-owner\n") || !strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())) {
			continue
		}
		for line := range strings.Lines(string(must(os.ReadFile(dir + "/smaps_rollup")))) {
			var name string
			var size float64
			if _, err := fmt.Sscan(line, &name, &size); err == nil && strings.HasPrefix(name, "Private_") {
				total += size
			}
		}
	}
	return total
}

// startPlainly starts the same servers with os/exec, as a floor.
func startPlainly() []figure {
	addresses := make([]string, unitCount)
	listeners := make([]net.Listener, unitCount)
	for i := range listeners {
		listeners[i] = must(net.Listen("tcp", "127.0.0.1:0"))
		addresses[i] = listeners[i].Addr().String()
	}
	for _, l := range listeners {
		check(l.Close())
	}

	var servers []*exec.Cmd
	took := timed(func() {
		for _, address := range addresses {
			cmd := exec.Command(must(os.Executable()), serveArgument)
			cmd.Env = []string{"PORT=" + strings.TrimPrefix(address, "127.0.0.1:")}
			check(cmd.Start())
			servers = append(servers, cmd)
		}
		for _, address := range addresses {
			until(func() bool {
				conn, err := net.DialTimeout("tcp", address, time.Second)
				return err == nil && conn.Close() == nil
			})
		}
	})
	for _, cmd := range servers {
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	return []figure{{"ms", milliseconds(took)}, {"kB for each owner", 0}}
}
