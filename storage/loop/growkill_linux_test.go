package loop_test

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/storage/internal/metadir"
	"github.com/chandler-go/chandler/storage/internal/metadirtest"
	"github.com/chandler-go/chandler/storage/loop"
)

var (
	killRounds = flag.Int("kill.rounds", 3, "how many growths are killed at random moments")
	killSeed   = flag.Uint64("kill.seed", 1, "the seed of those moments")
)

// growing is a mounted filesystem with data, whose host is not running.
type growing struct {
	*rig
	job      growJob
	pause    metadirtest.Pause
	sum      string
	capacity state.Size
}

func newGrowing(t *testing.T) *growing {
	r := newRig(t)
	g := &growing{rig: r, pause: metadirtest.NewPause(t), job: growJob{
		Config: loop.Config{Model: r.model, Dir: r.dir}, StateFile: filepath.Join(t.TempDir(), "state.db"), Scale: 1, Size: size,
	}}
	t.Cleanup(r.reboot)
	path := g.finish().Path
	g.sum, g.capacity = metadirtest.Fill(t, path, 4*state.MiB), metadirtest.Capacity(t, path)
	return g
}

// process is a host that leads a process group.
type process struct {
	t       *testing.T
	reports chan growReport
	// kill sends SIGKILL to the host or its group, the first time, and waits for the host.
	kill func(group bool)
}

func (g *growing) start(killAt int32) process {
	job := g.job
	job.KillAt = killAt
	text, err := json.Marshal(job)
	require.NoError(g.t, err)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), growVariable+"="+string(text)), os.Stderr, &unix.SysProcAttr{Setpgid: true}
	out, err := cmd.StdoutPipe()
	require.NoError(g.t, err)
	started, reports := make(chan error), make(chan growReport, 1000)
	go func() {
		defer close(reports)
		// A host without this right cannot grow what is mounted. The thread ends with the
		// goroutine, or with the test binary, and takes the host with it.
		runtime.LockOSThread()
		cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
		err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_RESOURCE, 0, 0, 0)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		for lines := json.NewDecoder(out); err == nil; {
			var report growReport
			if err = lines.Decode(&report); err == nil {
				reports <- report
			}
		}
	}()
	require.NoError(g.t, <-started)
	var once sync.Once
	p := process{g.t, reports, func(group bool) {
		once.Do(func() {
			target := cmd.Process.Pid
			if group {
				target = -target
			}
			_ = unix.Kill(target, unix.SIGKILL)
			require.EqualError(g.t, cmd.Wait(), "signal: killed")
		})
	}}
	g.t.Cleanup(func() { p.kill(true) })
	return p
}

// await returns the first report that matches, or false if the host ends first.
func (p process) await(matches func(growReport) bool) (last growReport, _ bool) {
	p.t.Helper()
	for deadline := time.After(time.Minute); ; {
		select {
		case report, running := <-p.reports:
			if last = report; !running || matches(report) {
				return report, running
			}
		case <-deadline:
			require.FailNow(p.t, "the host is stuck", last.Message)
		}
	}
}

func done(report growReport) bool { return report.Done }

// finish runs a host until its job is done.
func (g *growing) finish() growReport {
	g.t.Helper()
	host := g.start(0)
	defer host.kill(false)
	report, running := host.await(done)
	require.True(g.t, running)
	return report
}

const increase = 40 * state.MiB

// round asks for a growth, has it interrupted, and checks what the next host makes of it.
func (g *growing) round(interrupt func()) {
	g.t.Helper()
	g.job.Size += increase
	interrupt()
	path := g.finish().Path
	require.Equal(g.t, g.sum, metadirtest.Checksum(g.t, path))
	capacity := metadirtest.Capacity(g.t, path)
	require.Greater(g.t, capacity, g.capacity+increase*3/4)
	g.capacity = capacity

	g.job.Scale = 0
	id := g.finish().ID
	require.Empty(g.t, g.mounts())
	require.Empty(g.t, g.devices())
	out, err := metadir.Program{Name: "e2fsck"}.Run(g.t.Context(), nil, "-fn", g.file(id))
	require.NoError(g.t, err)
	require.NotContains(g.t, out, "? no")
	g.job.Scale = 1
	g.finish()
}

func TestGrowthSurvivesAKillAtEachStep(t *testing.T) {
	g, step := newGrowing(t), int32(0)
	for survived := false; !survived; {
		step++
		g.round(func() {
			host := g.start(step)
			_, survived = host.await(done)
			host.kill(step%2 == 0)
		})
	}
	t.Log("steps:", step-1)
	require.Greater(t, step, int32(16), "too few for a growth around a restart")
}

func TestGrowthSurvivesAKillInsideResize2fs(t *testing.T) {
	g := newGrowing(t)
	for i, victim := range []string{"host", "group", "everything"} {
		g.round(func() {
			g.pause.Before(4 + 6*i)
			host := g.start(0)
			require.True(t, g.pause.Wait(), "the kill must land inside resize2fs")
			host.kill(victim != "host")
			if victim == "everything" {
				g.pause.Kill()
				return
			}
			next := g.start(0)
			_, waits := next.await(func(r growReport) bool { return strings.Contains(r.Message, "resize2fs, to end") })
			require.True(t, waits)
			require.Empty(t, g.mounts())
			g.pause.Resume()
			next.await(done)
			next.kill(false)
		})
	}
}

func TestGrowthSurvivesKillsAtRandomMoments(t *testing.T) {
	g, random := newGrowing(t), rand.New(rand.NewPCG(*killSeed, 0))
	var whole time.Duration
	g.round(func() {
		began := time.Now()
		g.finish()
		whole = time.Since(began)
	})
	for round := range *killRounds {
		g.round(func() {
			for range 1 + random.IntN(3) {
				host, after := g.start(0), time.Duration(random.Float64()*float64(whole))
				t.Logf("round %d: kill after %s", round, after)
				time.Sleep(after)
				host.kill(random.IntN(2) == 0)
			}
		})
	}
}
