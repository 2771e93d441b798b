//go:build linux

package failover_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience is how long the test waits for anything. Only a failure takes that long.
const patience = time.Minute

// process is the test's end of one replica.
type process struct {
	t    *testing.T
	name string
	cmd  *exec.Cmd
	// commands has room for all that a frozen replica is sent.
	commands chan command
	// answers has the events that are waited for, and is closed after the last event.
	answers chan event
	// refusals counts the revoked passwords that it has refused.
	refusals atomic.Int64
}

// startProcess calls heard with each event, in order. The replica begins in a pause.
func startProcess(t *testing.T, name, url string, heard func(*process, event)) *process {
	p := &process{t: t, name: name, cmd: exec.Command(must(os.Executable()), fmt.Sprint("-seed=", *seed)), commands: make(chan command, 1<<14), answers: make(chan event, 1)}
	p.cmd.Env = append(os.Environ(), urlVariable+"="+url, nameVariable+"="+name)
	p.cmd.Stderr = t.Output()
	input, output := json.NewEncoder(must(p.cmd.StdinPipe())), json.NewDecoder(must(p.cmd.StdoutPipe()))
	require.NoError(t, p.cmd.Start())
	t.Cleanup(p.kill)

	ended := make(chan struct{})
	go func() {
		for {
			select {
			case c := <-p.commands:
				_ = input.Encode(c) // If it has died, its answer is missed.
			case <-ended:
				return
			}
		}
	}()
	go func() {
		defer close(p.answers)
		defer close(ended)
		for e := (event{}); output.Decode(&e) == nil; e = (event{}) {
			switch heard(p, e); e.Is {
			case opened, paused, settled:
				p.answers <- e
			case oldRefused:
				p.refusals.Add(1)
			default:
			}
		}
	}()
	p.await(opened)
	return p
}

func (p *process) await(want news) (e event) {
	p.t.Helper()
	select {
	case e = <-p.answers:
	case <-time.After(patience):
		p.signal(syscall.SIGQUIT) // It prints its goroutines.
		e = <-p.answers
	}
	require.Equal(p.t, want, e.Is, "%s has hung or died", p.name)
	return e
}

func (p *process) signal(signal syscall.Signal) { require.NoError(p.t, p.cmd.Process.Signal(signal)) }

// kill returns once all that the process said has been heard. It is safe to repeat.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	for range p.answers {
	}
	_ = p.cmd.Wait()
}
