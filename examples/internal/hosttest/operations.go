//go:build linux || darwin

package hosttest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/state"
)

// Operations are what an operator does to a model, as tests that hold on any cloud. Each
// method starts the host, and so needs a Host of its own. Its units need sh and sleep.
type Operations struct {
	*Host
	// Image is that of each application, for a cloud that runs containers.
	Image string
}

const (
	secret = "s3cret-value"
	// talks says its word and its count of restarts, and then runs on.
	talks = `trap exit TERM; echo word=$WORD restart=${CHANDLER_RESTART:-0}; while sleep 1 & wait; do :; done`
	// crashes prints a secret, and what would clear a terminal.
	crashes = `printf "token $TOKEN \033[2J\n"; exit 3`
)

// application returns an entry of a model that runs a script. Each of keys is a line of YAML.
func (o Operations) application(name, script, word string, keys ...string) string {
	if o.Image != "" {
		keys = append(keys, "image: "+o.Image)
	}
	keys = append(keys, fmt.Sprintf("command: [sh, -c, %q]", script), "env: {WORD: "+word+"}", "secret-env: {TOKEN: "+secret+"}")
	return "  " + name + ":\n    " + strings.Join(keys, "\n    ") + "\n"
}

func model(applications ...string) string {
	return "model: shop\napplications:\n" + strings.Join(applications, "")
}

func (o Operations) start(applications ...string) *Running {
	o.WriteModel(model(applications...))
	return o.Start()
}

// wait is "status -wait", which must succeed.
func (o Operations) wait() string {
	o.t.Helper()
	return o.Command("status", "-wait", "-timeout", o.Patience.String())
}

// Plan checks that plan says what an edit would do, refuses what the host would, and changes nothing.
func (o Operations) Plan() {
	t := o.t
	db := func(name, size string) string {
		return o.application(name, talks, "a", "storage: {data: {size: "+size+"}}")
	}
	web := o.application("web", talks, "a")
	running := o.start(db("db", "2MiB"), web)
	before := running.WaitConverged()
	draft := func(content string) string {
		path := filepath.Join(o.Dir, "draft.yaml")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
		return path
	}

	assert.Equal(t, "no changes\n", o.Command("plan", o.ModelPath))
	renamed := model(db("database", "2MiB"), strings.ReplaceAll(web, secret, "another-"+secret))
	plan := o.Command("plan", draft(renamed))
	assert.Regexp(t, `^add +database .*\nremove +db .*\nrelease +db/data/0 .*\nrestart +web +secret-env\n$`, plan)
	assert.NotContains(t, plan, secret)

	const largest = 16 << 20
	padding := strings.Repeat("#"+strings.Repeat("x", 1022)+"\n", largest/1024-4)
	assert.Equal(t, plan, o.Command("plan", draft(renamed+padding)), "a file near the largest size")
	assert.Regexp(t, `^refuse +db .*cannot shrink`, o.CommandFails("would refuse", "plan", draft(model(db("db", "1MiB"), web))))
	o.CommandFails(`draft.yaml: is model "other"`, "plan", draft("model: other\napplications: {}\n"))
	o.CommandFails("draft.yaml: line 3", "plan", draft(model("  web: {scael: 1}\n")))
	o.CommandFails("missing.yaml", "plan", "missing.yaml")

	after := running.Status()
	assert.True(t, after.Converged)
	assert.Equal(t, before.Applications, after.Applications)
	assert.Equal(t, before.Filesystems, after.Filesystems)
}

// Pause checks that an edit waits, also through a restart of the host, until the application
// is resumed, and that removal does not.
func (o Operations) Pause() {
	t := o.t
	running := o.start(o.application("web", talks, "old"), o.application("spare", talks, "old"))
	o.wait()
	assert.Contains(t, o.Command("pause", "web"), "web: paused")
	assert.Contains(t, o.Command("pause", "web"), "already paused")
	o.Command("pause", "spare")
	running.WaitOutput(regexp.MustCompile(`web: paused\n`))
	assert.Regexp(t, `web +active, paused +1/1`, o.wait(), "with no edit waiting, it has converged")
	o.CommandFails("is paused; resume it first", "restart", "web")

	o.WriteModel(model(o.application("web", talks, "new")))
	editWaits := func() {
		status := running.WaitStatus("only the edit waits", func(s host.Status) bool {
			web := s.Applications["web"]
			return len(s.Applications) == 1 && s.NotConverged == "waiting for web" && web.Pending &&
				len(web.Units) == 1 && web.Units[0].Status == state.StatusRunning
		})
		assert.True(t, status.Applications["web"].Paused)
		assert.False(t, status.Converged)
		o.WaitCommand(`^word=old `, "logs", "web", "-tail", "1")
	}
	editWaits()
	assert.Regexp(t, `web\|waiting, paused\|1 of 1\|.*an edit is waiting, since it is paused`, running.Page())
	assert.EqualValues(t, 1, running.Metric("chandler_applications_paused"))
	assert.EqualValues(t, 1, running.Metric("chandler_applications_pending"))

	running.Stop(syscall.SIGTERM)
	o.CommandFails("is not running", "resume", "web")
	running = o.Start()
	editWaits()
	assert.NotContains(t, o.Command("logs", "web"), "word=new")
	running.WaitOutput(regexp.MustCompile(`web: paused\n`))

	assert.Equal(t, "web: resumed\n", o.Command("resume", "web"))
	assert.NotContains(t, o.wait(), "paused")
	o.WaitCommand(`word=new`, "logs", "web")
	running.WaitOutput(regexp.MustCompile(`web: resumed\n`))
}

// Restart checks that each unit is replaced and a job runs again, while their logs are followed.
func (o Operations) Restart() {
	t := o.t
	job := o.application("job", "echo restart=${CHANDLER_RESTART:-0}", "a", "job: true")
	running := o.start(o.application("web", talks, "same", "scale: 2"), job)
	o.wait()
	follower := o.LaunchCommand("logs", "-f", "web")
	bothSay := func(text string) {
		line := `(web-\S+) \| ` + text + `\n`
		units := follower.WaitOutput(regexp.MustCompile(`(?s)` + line + `.*` + line))
		assert.NotEqual(t, units[1], units[2])
	}
	bothSay("word=same restart=0")

	o.Command("restart", "web")
	assert.Contains(t, o.Command("restart", "job"), "will run again")
	assert.Regexp(t, `web +active +2/2 +0 `, o.wait())
	bothSay("word=same restart=1")
	o.WaitCommand(`restart=1`, "logs", "job")
	o.WaitCommand(`^word=same restart=1\n$`, "logs", "web", "-tail", "1", "-unit", running.Status().Applications["web"].Units[1].ID)
	o.CommandFails("web-7", "logs", "web", "-unit", "web-7")
	o.CommandFails(`no application "wbe"; it has job, web`, "restart", "wbe")

	o.WriteModel(model(job))
	assert.Zero(t, follower.Wait().Code, "following ends with the application")
}

// Crash checks that a unit which keeps crashing shows everywhere, and its output only in logs.
func (o Operations) Crash() {
	t := o.t
	running := o.start(o.application("mailer", crashes, "a"), o.application("web", talks, "a", "needs: [mailer]"))
	status := running.WaitStatus("mailer has crashed twice", func(s host.Status) bool {
		mailer := s.Applications["mailer"]
		return mailer.Status == state.StatusError && len(mailer.Units) == 1 && mailer.Units[0].Restarts >= 2
	})
	assert.Equal(t, 3, status.Applications["mailer"].Units[0].LastExit.Status)
	o.WaitCommand(`^token `+secret+` \\x1b\[2J\n$`, "logs", "-previous", "mailer")

	// A unit may count as running for a moment before each crash.
	o.WaitCommand(`(?s)mailer +error +0/1 +[1-9]\d* +exit status 3.*has not converged: waiting for mailer`, "status")
	table := o.CommandFails("has not converged in time: waiting for", "status", "-wait", "-timeout", "300ms")
	assert.Contains(t, table, "exit status 3")
	o.Eventually("the metrics show it", func() bool {
		return running.Metric(`chandler_applications{status="error"}`) == 1 && running.Metric(`chandler_units{status="error"}`) == 1
	})
	assert.GreaterOrEqual(t, running.Metric("chandler_unit_restarts_total"), 2.0)
	assert.Zero(t, running.Metric(`chandler_storage{status="error"}`))
	assert.Regexp(t, `mailer-\S+\|[1-9]\d*\|exit status 3`, running.Page())

	assert.NotContains(t, table, secret)
	for _, route := range []string{"", "status.json", "workers.json", "metrics"} {
		_, body := running.Get(route)
		assert.NotContains(t, body, secret, "/"+route)
	}
}
