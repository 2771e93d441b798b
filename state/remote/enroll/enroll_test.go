package enroll

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/juju/names/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newAuthority(t *testing.T) *agenttls.Authority {
	authority, err := agenttls.OpenAuthority(filepath.Join(t.TempDir(), "ca.pem"))
	require.NoError(t, err)
	return authority
}

// startController serves the state files in directory on a loopback port.
func startController(t *testing.T, directory string) Controller {
	models, err := boltstore.OpenDirectory(directory, store.Config{})
	require.NoError(t, err)
	c := Controller{Models: models, Authority: newAuthority(t)}
	handler, err := remote.NewHandler(remote.HandlerConfig{Authorize: c.Authorize, KeepAlive: time.Hour, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS, err = c.Authority.ServerConfig()
	require.NoError(t, err)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, models.Close())
	})
	c.Addresses = []string{server.Listener.Addr().String()}
	return c
}

// useModel closes the model afterwards, so that the next use loads its file.
func useModel(t *testing.T, c Controller, name string, use func(*store.Store) error) {
	model, err := c.Models.Open(t.Context(), store.Config{Model: state.Model{Name: name}})
	require.NoError(t, err)
	require.NoError(t, use(model))
	require.NoError(t, model.Close())
}

func enrollMachine(t *testing.T, c Controller, name, machine string) (conf agentconf.Config) {
	useModel(t, c, name, func(model *store.Store) (err error) {
		conf, err = c.Enroll(t.Context(), model, machine, "/var/lib/chandler")
		return err
	})
	return conf
}

func logIn(t *testing.T, conf agentconf.Config) error {
	agent, err := NewAgent(conf)
	require.NoError(t, err)
	defer func() { require.NoError(t, agent.Close()) }()
	if _, _, err := agent.Storage().Storage(t.Context(), state.Ref{}); err != nil {
		return err
	}
	_, _, err = agent.Units().Workload(t.Context(), state.Ref{})
	require.ErrorIs(t, err, errors.Forbidden)
	return nil
}

func TestPasswordAdmitsOneMachineOfOneModel(t *testing.T) {
	directory := t.TempDir()
	c := startController(t, directory)
	conf, otherMachine, otherModel := enrollMachine(t, c, "shop", "0/lxd/1"), enrollMachine(t, c, "shop", "1"), enrollMachine(t, c, "blog", "0/lxd/1")
	content, err := os.ReadFile(filepath.Join(directory, "shop.db"))
	require.NoError(t, err)
	assert.NotContains(t, string(content), conf.APIPassword.Reveal())
	require.NoError(t, logIn(t, conf))

	for description, edit := range map[string]func(*agentconf.Config){
		"another machine's password": func(c *agentconf.Config) { c.APIPassword = otherMachine.APIPassword },
		"another model's password":   func(c *agentconf.Config) { c.APIPassword = otherModel.APIPassword },
		"an unknown machine":         func(c *agentconf.Config) { c.Tag = names.NewMachineTag("7") },
		"an unknown model":           func(c *agentconf.Config) { c.Values = map[string]string{modelNameKey: "unknown"} },
	} {
		edited := conf
		edit(&edited)
		assert.ErrorIs(t, logIn(t, edited), errors.Unauthorized, description)
	}
	assert.NoFileExists(t, filepath.Join(directory, "unknown.db"))

	next := enrollMachine(t, c, "shop", "0/lxd/1")
	assert.ErrorIs(t, logIn(t, conf), errors.Unauthorized)
	require.NoError(t, logIn(t, next))
	useModel(t, c, "shop", func(model *store.Store) error { return Revoke(t.Context(), model, "0/lxd/1") })
	assert.ErrorIs(t, logIn(t, next), errors.Unauthorized)
	assert.NoError(t, logIn(t, otherMachine))
}

// countingModels counts the calls of Open.
type countingModels struct {
	store.Models
	openCount int
}

func (m *countingModels) Open(ctx context.Context, config store.Config) (*store.Store, error) {
	m.openCount++
	return m.Models.Open(ctx, config)
}

func TestPasswordThatWasNotIssuedOpensNoModel(t *testing.T) {
	c := startController(t, t.TempDir())
	password := enrollMachine(t, c, "shop", "0").APIPassword.Reveal()
	enrollMachine(t, c, "blog", "0")
	otherController := c
	otherController.Authority = newAuthority(t)
	foreignPassword := enrollMachine(t, otherController, "shop", "1").APIPassword.Reveal()
	models := &countingModels{Models: c.Models}
	c.Models = models
	authorize := func(modelName, user, password string) (remote.Grant, error) {
		request := httptest.NewRequest(http.MethodPost, "/v1/session", nil)
		request.SetBasicAuth(user, password)
		request.Header.Set(modelNameHeader, modelName)
		return c.Authorize(request)
	}
	for _, credentials := range [][3]string{
		{"shop", "machine-0", ""},
		{"shop", "machine-0", "x" + password},
		{"shop", "machine-1", password},
		{"shop", "machine-1", foreignPassword},
		{"blog", "machine-0", password},
		{"unknown", "machine-0", password},
	} {
		_, err := authorize(credentials[0], credentials[1], credentials[2])
		assert.ErrorIs(t, err, errors.Unauthorized, credentials)
	}
	assert.Zero(t, models.openCount)

	grant, err := authorize("shop", "machine-0", password)
	require.NoError(t, err)
	grant.Release()
	assert.Equal(t, 1, models.openCount)
}

func TestAgentTrustsOnlyItsOwnAuthority(t *testing.T) {
	conf := enrollMachine(t, startController(t, t.TempDir()), "shop", "0")
	conf.CACert = newAuthority(t).Cert()
	assert.ErrorContains(t, logIn(t, conf), "certificate")
}

func TestBadInputIsRefused(t *testing.T) {
	c := startController(t, t.TempDir())
	conf := enrollMachine(t, c, "shop", "0")
	useModel(t, c, "shop", func(model *store.Store) error {
		_, err := c.Enroll(t.Context(), model, "zero", "/data")
		assert.ErrorIs(t, err, errors.NotValid)
		_, err = c.Enroll(t.Context(), model, "0", "")
		assert.ErrorIs(t, err, errors.NotValid)
		_, err = Controller{}.Enroll(t.Context(), model, "0", "/data")
		assert.ErrorIs(t, err, errors.NotValid)
		return nil
	})
	assert.NoError(t, logIn(t, conf), "a refused enrolment must keep the password")

	conf.Tag = conf.Model
	_, err := NewAgent(conf)
	assert.ErrorIs(t, err, errors.NotValid)
	_, err = c.Authorize(httptest.NewRequest(http.MethodPost, "/v1/session", nil))
	assert.ErrorIs(t, err, errors.Unauthorized)
}
