//go:build linux

package process

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These scripts note in the file "log" how they were stopped.
var stopScripts = map[string]string{
	"server": `trap 'sleep 0.2; echo saved >>log; exit' TERM INT; echo $$; while :; do sleep 1000 & wait; done`,
	// A master lets its worker finish. A signal to the worker would end the job.
	"master": `sh worker & trap 'touch finish; wait; echo master >>log; exit' TERM; wait`,
	"worker": `echo $$; until test -e finish; do sleep 0.01; done; sleep 0.2; echo job >>log`,
}

func TestSignalReachesEachProcessInItsTurn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		signal syscall.Signal
		grace  time.Duration
		want   string
	}{
		"a master":                           {"exec sh master", syscall.SIGTERM, time.Hour, "job\nmaster\n"},
		"a master behind a shell":            {"sh master; true", syscall.SIGTERM, time.Hour, "job\nmaster\n"},
		"a server behind two shells":         {"sh -c 'sh server; true'; true", syscall.SIGTERM, time.Hour, "saved\n"},
		"a wrapper that keeps the signal":    {"trap : TERM; sh server; echo wrapper >>log", syscall.SIGTERM, 6 * time.Second, "saved\nwrapper\n"},
		"a daemon":                           {"setsid -f sh server; exec sleep 1000", syscall.SIGTERM, time.Hour, "saved\n"},
		"a background job that ignores INT":  {"sleep 1000 & exec sh server", syscall.SIGINT, time.Hour, "saved\n"},
		"clean-up that lasts past the half":  {`trap 'sleep 3.5 && echo whole >>log; exit' TERM; echo $$; while :; do sleep 0.01; done`, syscall.SIGTERM, 6 * time.Second, "whole\n"},
		"a server that was stopped by a key": {`(sleep 0.1; kill -STOP $$; echo $$) & exec sh server >/dev/null`, syscall.SIGTERM, time.Hour, "saved\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			for name, text := range stopScripts {
				require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
			}
			p, _ := start(t, open(t, t.TempDir()), "cd '"+dir+"'; "+c.script, 1)
			assert.Equal(t, Stopped, p.Terminate(c.signal).Wait(c.grace, nil))
			require.NoError(t, p.Kill())
			log, _ := os.ReadFile(filepath.Join(dir, "log"))
			assert.Equal(t, c.want, string(log))
		})
	}
}

func TestTerminateSaysThatTheGraceRanOut(t *testing.T) {
	t.Parallel()
	p, family := start(t, open(t, t.TempDir()), stubborn+" & wait", 1)
	assert.Equal(t, GraceExpired, p.Terminate(syscall.SIGTERM).Wait(50*time.Millisecond, nil))
	assert.True(t, alive(family[0]))
	assert.NoError(t, p.Kill())
}

func TestOnlyASuccessThatLeavesProcessesIsDetached(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]bool{"true": false, "setsid -f env -i sleep 1000": true, "sleep 1000 & exit 1": false} {
		p, _ := start(t, open(t, t.TempDir()), text, 0)
		<-p.Exited()
		assert.Equal(t, want, p.Detached(), text)
		assert.NoError(t, p.Kill())
	}
}
