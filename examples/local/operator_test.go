//go:build linux || darwin

package main

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

// operated is a host whose model has an agent and, at first, nothing else.
type operated struct {
	*hosttest.Host
	t       *testing.T
	running *hosttest.Running
}

func startOperated(t *testing.T, flags ...string) (*operated, host.Operator) {
	t.Helper()
	o := &operated{Host: example.New(t), t: t}
	o.WriteModel(nothing)
	return o, o.start(flags...)
}

func (o *operated) start(flags ...string) host.Operator {
	o.t.Helper()
	o.running = o.Start(flags...)
	return o.settled()
}

// settled waits for an agent that has logged in, and has never failed to.
func (o *operated) settled() host.Operator {
	o.t.Helper()
	op := o.running.WaitConverged().Operator
	require.NotNil(o.t, op)
	assert.Equal(o.t, state.StatusRunning, op.Status)
	assert.True(o.t, op.Authenticated)
	assert.Positive(o.t, op.Logins)
	assert.Zero(o.t, op.FailedLogins)
	require.NotEmpty(o.t, op.Data["pid"])
	return *op
}

func (o *operated) command(name string, args ...string) hosttest.Result {
	o.t.Helper()
	result := o.Run(append([]string{name, "-data", o.DataDir}, args...)...)
	require.Zero(o.t, result.Code, result.Stderr)
	return result
}

func (o *operated) confPath() string {
	o.t.Helper()
	paths, err := filepath.Glob(filepath.Join(o.DataDir, "local-broker/agents/model-*/agent.conf"))
	require.NoError(o.t, err)
	require.Len(o.t, paths, 1)
	return paths[0]
}

func (o *operated) conf() agentconf.Config {
	o.t.Helper()
	conf, err := agentconf.Read(o.confPath())
	require.NoError(o.t, err)
	return conf
}

func (o *operated) logIn(conf agentconf.Config) error {
	return login.AsAgent(o.t.Context(), conf, conf.APIAddresses[0])
}

func (o *operated) agentAnswers(op host.Operator, route string) int {
	o.t.Helper()
	code, _, err := hosttest.Client{}.Do("http://" + op.Address + route)
	require.NoError(o.t, err)
	return code
}

func TestAgentLogsInAndOthersAreRefused(t *testing.T) {
	t.Parallel()
	o, op := startOperated(t)
	assert.Regexp(t, `^127\.0\.0\.1:`, op.Address)
	assert.Equal(t, http.StatusOK, o.agentAnswers(op, "/healthz"))
	o.Eventually("the agent is ready", func() bool { return o.agentAnswers(op, "/readyz") == http.StatusOK })
	o.running.WaitOutput(regexp.MustCompile(`model operator: logged in\n`))
	assert.Contains(t, o.running.Page(), "model operator|running|logged in;")

	conf := o.conf()
	require.NoError(t, o.logIn(conf))
	tag, password := conf.Tag.String(), conf.Password().Reveal()
	wrong := [][2]string{{tag, "wrong"}, {tag, ""}, {tag, password + "x"}, {"", password}, {conf.Controller.String(), password}}
	for _, pair := range wrong {
		client := login.Client{CACert: conf.CACert, User: pair[0], Password: state.NewSecret(pair[1])}
		_, err := client.Call(t.Context(), conf.APIAddresses[0], login.Login, login.Request{})
		assert.ErrorIs(t, err, errors.Unauthorized)
	}
	status := o.running.Status()
	assert.Equal(t, len(wrong), status.Operator.FailedLogins)
	assert.True(t, status.Converged, "another's failure is not the agent's")
}

func TestRestartKeepsPasswordCAAndPort(t *testing.T) {
	t.Parallel()
	// No other test can be handed this port while the host is down.
	port := hosttest.FreePort(t).String()
	o, op := startOperated(t, "-login", port)
	require.Equal(t, []string{port}, op.APIAddresses)
	conf := o.conf()
	arguments := func(op host.Operator) string {
		line, _ := os.ReadFile("/proc/" + op.Data["pid"] + "/cmdline") // Only Linux has it.
		return string(line)
	}
	command := arguments(op)

	o.running.Stop(syscall.SIGTERM)
	o.MoveProgram()
	assert.Equal(t, command, arguments(o.start()))
	assert.Equal(t, conf, o.conf())

	o.running.Kill()
	o.start()
	assert.Equal(t, conf, o.conf())

	o.running.Stop(syscall.SIGTERM)
	taken, err := net.Listen("tcp", port)
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	refused(t, o.Run(append(o.Flags(), "-login", port)...), 1, "-login: .*address already in use")
	assert.NotEqual(t, op.APIAddresses, o.start().APIAddresses)
	assert.Equal(t, conf.Password(), o.conf().Password())
}

func TestRotationHasNoFailedLoginAndEndsTheOldPassword(t *testing.T) {
	t.Parallel()
	o, _ := startOperated(t)
	var old []agentconf.Config
	for range 3 {
		old = append(old, o.conf())
		o.command("rotate")
		o.settled()
	}
	require.NoError(t, o.logIn(o.conf()))
	for _, conf := range old {
		assert.ErrorIs(t, o.logIn(conf), errors.Unauthorized)
	}

	before := o.conf().Password()
	o.command("rotate")
	o.running.Kill()
	o.start()
	assert.NotEqual(t, before, o.conf().Password(), "a rotation that was granted outlives the host")
}

func TestOnlyChangedAddressesRestartTheAgent(t *testing.T) {
	t.Parallel()
	o, first := startOperated(t)
	password := o.conf().Password()
	o.running.Apply(header + server("web", 1, "hello", "false"))
	o.running.Apply(nothing)
	o.command("advertise", "127.0.0.1")
	logins := o.settled().Logins
	o.running.WaitStatus("the agent has logged in again", func(s host.Status) bool { return s.Operator.Logins > logins })
	assert.Equal(t, first.Data["pid"], o.settled().Data["pid"])

	// The status page speaks no TLS, so this address is of no use.
	useless := strings.Trim(strings.TrimPrefix(o.running.URL, "http:"), "/")
	o.command("advertise", useless)
	status := o.running.WaitStatus("a new agent runs", func(s host.Status) bool { return s.Operator.Status == state.StatusRunning })
	assert.NotEqual(t, first.Data["pid"], status.Operator.Data["pid"])
	assert.False(t, status.Operator.Authenticated)
	assert.False(t, status.Converged)
	assert.Equal(t, http.StatusOK, o.agentAnswers(*status.Operator, "/healthz"))
	assert.Equal(t, http.StatusServiceUnavailable, o.agentAnswers(*status.Operator, "/readyz"))

	o.command("advertise", useless, "127.0.0.1")
	both := o.settled()
	assert.ElementsMatch(t, []string{useless, first.APIAddresses[0]}, o.conf().APIAddresses)
	o.command("advertise", "127.0.0.1", useless)
	assert.Equal(t, both.Data["pid"], o.settled().Data["pid"], "order is no change")

	o.command("advertise")
	assert.Equal(t, first.APIAddresses, o.settled().APIAddresses)
	assert.Equal(t, password, o.conf().Password())
}

func TestLoginToAnEarlierHostProcessDoesNotCount(t *testing.T) {
	t.Parallel()
	o, _ := startOperated(t)
	o.running.Kill()
	page := hosttest.FreePort(t).String()
	status := o.Start("-listen", page, "-advertise", page).WaitStatus("the agent runs", func(s host.Status) bool {
		return s.Operator.Status == state.StatusRunning
	})
	assert.False(t, status.Operator.Authenticated)
	assert.Zero(t, status.Operator.Logins)
	assert.False(t, status.Converged)
}

func TestTwoHostsEachHaveTheirOwnAgent(t *testing.T) {
	t.Parallel()
	a, opA := startOperated(t)
	b, opB := startOperated(t)
	assert.NotEqual(t, opA.Address, opB.Address)
	assert.ErrorContains(t, login.AsAgent(t.Context(), a.conf(), opB.APIAddresses[0]), "unknown authority")

	a.command("rotate")
	a.settled()
	assert.Equal(t, opB.Data["pid"], b.settled().Data["pid"])
	b.running.Stop(syscall.SIGTERM) // with nothing printed of the failed handshake
}

func TestLostAgentConfIsMadeAnew(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(string) error{
		"deleted": os.Remove,
		"corrupt": func(path string) error { return os.WriteFile(path, []byte("# format 2.0\n[\x00"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, before := startOperated(t)
			old := o.conf()
			require.NoError(t, damage(o.confPath()))
			o.running.WaitStatus("a new agent has logged in", func(s host.Status) bool {
				return s.Converged && s.Operator.Data["pid"] != before.Data["pid"]
			})
			o.settled()
			assert.NoError(t, o.logIn(o.conf()))
			assert.ErrorIs(t, o.logIn(old), errors.Unauthorized)
		})
	}
}

func TestDamagedCAIsRefusedAndADeletedOneIsMadeAnew(t *testing.T) {
	t.Parallel()
	o, _ := startOperated(t)
	before := o.conf()
	o.running.Stop(syscall.SIGTERM)
	path := filepath.Join(o.DataDir, "login-api", "ca.pem")
	require.NoError(t, os.Truncate(path, 700))
	refused(t, o.Run(o.Flags()...), 1, "CA in .*ca.pem is not valid .*restore the file, or delete it")

	require.NoError(t, os.Remove(path))
	o.start()
	assert.NotEqual(t, before.CACert, o.conf().CACert)
	assert.Equal(t, before.Password(), o.conf().Password())
}

func TestOnlyTheOwnerCommandsAHost(t *testing.T) {
	t.Parallel()
	o, before := startOperated(t)
	conf := o.conf()
	for _, route := range []login.Route{login.Rotate, login.Advertise} {
		for _, password := range []state.Secret{{}, conf.Password()} {
			client := login.Client{CACert: conf.CACert, User: conf.Tag.String(), Password: password}
			_, err := client.Call(t.Context(), conf.APIAddresses[0], route, login.Request{Addresses: []string{"127.0.0.1"}})
			assert.ErrorIs(t, err, errors.Unauthorized)
		}
		code, _ := o.running.Get(string(route[1:]))
		assert.Equal(t, http.StatusNotFound, code)
	}
	assert.Equal(t, before.Data["pid"], o.settled().Data["pid"])
	for _, path := range []string{o.confPath(), o.DataDir + "/login-api/ca.pem", o.DataDir + "/login-api/contact.json"} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, fs.FileMode(0o600), info.Mode(), path)
	}
}

func TestCommandsSayWhatIsWrong(t *testing.T) {
	t.Parallel()
	h := example.New(t)
	h.Env = append(h.Env, agentconf.PathVariable+"=")
	refused(t, h.Run("rotate", "-data", h.DataDir), 1, "no host has used")
	refused(t, h.Run("advertise", "127.0.0.1:0"), 2, `address "127.0.0.1:0": must be`)
	refused(t, h.Run("advertise", "127.0.0.1", "-data", h.DataDir), 2, "flags go before the addresses")
	refused(t, h.Run("-advertise", "127.0.0.1,"), 2, `address "": must be`)
	refused(t, h.Run("-login", "17070"), 2, "must be an IP address and a port")
	refused(t, h.Run("agent"), 1, "CHANDLER_AGENT_CONF is not set")

	h.WriteModel(nothing)
	running := h.StartWith("-model", h.ModelPath, "-listen", "127.0.0.1:0", "-login", hosttest.FreePort(t).String())
	assert.Zero(t, h.Run("rotate", "-model", "model.yaml").Code)
	running.Stop(syscall.SIGTERM)
	refused(t, h.Run("rotate", "-model", "model.yaml"), 1, "is not running")
}

func TestNoPasswordIsShownOrKeptOutsideAgentConf(t *testing.T) {
	t.Parallel()
	o, _ := startOperated(t, "-verbose")
	first := o.conf()
	seen := map[string]string{"rotate": fmt.Sprint(o.command("rotate"))}
	o.settled()
	second := o.conf()

	// Passwords also go where they do not belong: in the tag, and in a bad file.
	require.Error(t, o.logIn(first))
	misplaced := login.Client{CACert: second.CACert, User: second.Password().Reveal()}
	_, err := misplaced.Call(t.Context(), second.APIAddresses[0], login.Login, login.Request{})
	require.ErrorIs(t, err, errors.Unauthorized)
	seen["refusal"] = err.Error()
	pid := o.running.Status().Operator.Data["pid"]
	require.NoError(t, os.WriteFile(o.confPath(), []byte("# format 2.0\napiaddresses: "+second.Password().Reveal()+"\n"), 0o600))
	o.running.WaitStatus("a new agent has logged in", func(s host.Status) bool { return s.Converged && s.Operator.Data["pid"] != pid })
	third := o.conf()

	for _, route := range []string{"", "status.json", "workers.json", "readyz", "metrics"} {
		_, seen["/"+route] = o.running.Get(route)
	}
	processes := o.Processes()
	require.Len(t, processes, 2, "the host and the agent")
	for _, process := range processes {
		for _, part := range []string{"cmdline", "environ"} {
			path := fmt.Sprintf("/proc/%d/%s", process.PID, part)
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			seen[path] = string(text)
		}
	}
	o.running.Signal(syscall.SIGTERM)
	result := o.running.Wait()
	seen["stdout"], seen["stderr"] = result.Stdout, result.Stderr
	data := os.DirFS(o.DataDir)
	require.NoError(t, fs.WalkDir(data, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "agent.conf" {
			return err
		}
		text, err := fs.ReadFile(data, path)
		seen[path] = string(text)
		return err
	}))
	require.Contains(t, seen["stderr"], "msg=refused")
	require.Contains(t, seen["local-broker/logs/model-operator.log"], "logged in at")
	require.NotEmpty(t, seen["state.db"])

	for _, conf := range []agentconf.Config{first, second, third} {
		password := conf.Password().Reveal()
		header := base64.StdEncoding.EncodeToString([]byte(conf.Tag.String() + ":" + password))
		for where, text := range seen {
			assert.False(t, strings.Contains(text, password) || strings.Contains(text, header), "a password is in %s", where)
		}
	}
}
