// Package enroll gives package remote credentials and TLS, for agents that provision their own
// machine's storage. The controller issues an agent.conf with [Controller.Enroll], and serves
// with [Controller.Serve]. The agent passes that file's contents to [NewAgent]:
//
//	conf, err := agentconf.Read(confPath)
//	if err != nil {
//		return err
//	}
//	agent, err := enroll.NewAgent(conf)
//
// An agent sends its tag and password with basic authentication, and only to a server that has a
// certificate from the controller's own CA. The model stores a hash of the password. The password
// also has a MAC from the CA, so the controller opens no model for a password that it did not issue.
package enroll

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/juju/errors"
	"github.com/juju/names/v5"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker/httpserver"
)

const (
	// modelNameKey is the key of the model's name in agent.conf's values, whose tag has only the UUID.
	modelNameKey    = "CHANDLER_MODEL"
	modelNameHeader = "Chandler-Model"
	// agentVersion fills a field that agent.conf requires.
	agentVersion = "1.0.0"
)

// Controller admits the machine agents of a set of models. All its fields are required.
type Controller struct {
	Models store.Models
	// Authority must be the same on every replica.
	Authority *agenttls.Authority
	// Addresses are those of the replicas, as "host:port". An agent tries them in order.
	Addresses []string
}

// Validate returns a NotValid error that names the first bad field.
func (c Controller) Validate() error {
	if invalid.IsNil(c.Models) || c.Authority == nil {
		return invalid.Errorf("Models and Authority must be set")
	}
	return state.OperatorInfo{APIAddresses: c.Addresses, Version: agentVersion}.Validate()
}

// Enroll returns the configuration for the agent of a machine, such as "0", with a new password.
// The machine's previous password stops working. dataDirectory is a path on that machine.
func (c Controller) Enroll(ctx context.Context, model *store.Store, machine, dataDirectory string) (agentconf.Config, error) {
	if err := cmp.Or(c.Validate(), state.ValidateMachine(machine)); err != nil {
		return agentconf.Config{}, err
	}
	identity := model.Model()
	conf := agentconf.Config{
		Tag: names.NewMachineTag(machine), Controller: identity.ControllerTag(), Model: identity.Tag(), Values: map[string]string{modelNameKey: identity.Name},
		DataDir: dataDirectory, LogDir: filepath.Join(dataDirectory, "log"), UpgradedToVersion: agentVersion,
		CACert: c.Authority.Cert(), APIAddresses: c.Addresses,
	}
	conf.APIPassword = state.NewSecret(c.formatPassword(identity.Name, conf.Tag.String(), rand.Text()))
	if err := conf.Validate(); err != nil {
		return agentconf.Config{}, err
	}
	if err := model.SetAgentPassword(ctx, conf.Tag.String(), conf.APIPassword); err != nil {
		return agentconf.Config{}, err
	}
	return conf, nil
}

// formatPassword returns nonce with a MAC that binds it to one agent of one model.
func (c Controller) formatPassword(modelName, agent, nonce string) string {
	mac := c.Authority.ComputeMAC(fmt.Appendf(nil, "%q %q %q", modelName, agent, nonce))
	return nonce + "." + base64.RawURLEncoding.EncodeToString(mac)
}

// Revoke deletes the password of a machine's agent. Every replica refuses that agent's next
// request, and ends its streams within one keep-alive interval.
func Revoke(ctx context.Context, model *store.Store, machine string) error {
	if err := state.ValidateMachine(machine); err != nil {
		return err
	}
	return model.SetAgentPassword(ctx, names.NewMachineTag(machine).String(), state.Secret{})
}

// Authorize is a remote.HandlerConfig.Authorize. It grants an enrolled agent its machine's storage.
// To grant more, wrap it and add to the result.
func (c Controller) Authorize(r *http.Request) (remote.Grant, error) {
	// No error quotes the user, which may be a misplaced password.
	user, password, _ := r.BasicAuth()
	tag, err := names.ParseMachineTag(user)
	modelName := r.Header.Get(modelNameHeader)
	if err != nil || modelName == "" {
		return remote.Grant{}, errors.Unauthorizedf("the request must have a machine's tag as its user, and the header %s", modelNameHeader)
	}
	// This precedes Open, whose cost, errors and duration would show whether the model exists.
	if nonce, _, _ := strings.Cut(password, "."); !hmac.Equal([]byte(password), []byte(c.formatPassword(modelName, user, nonce))) {
		return remote.Grant{}, errors.Unauthorizedf("the password was not issued to %.80s in model %.80q", tag, modelName)
	}
	model, err := c.Models.Open(r.Context(), store.Config{Model: state.Model{Name: modelName}, MustExist: true})
	if err != nil {
		return remote.Grant{}, err
	}
	release := func() { _ = model.Close() } // Each write has returned its own error.
	isAccepted, err := model.CheckAgentPassword(r.Context(), user, state.NewSecret(password))
	if !isAccepted {
		release()
		return remote.Grant{}, cmp.Or(err, errors.Unauthorizedf("the password is not that of %s in model %q", tag, modelName))
	}
	return remote.Grant{Store: model, Agent: user, Provisioners: []store.Provisioner{store.Storage}, Machine: tag.Id(), Release: release}, nil
}

// Serve serves the agents over TLS on a TCP address, until ctx ends. If config has no Authorize,
// it uses [Controller.Authorize].
func (c Controller) Serve(ctx context.Context, address string, config remote.HandlerConfig) error {
	if err := c.Validate(); err != nil {
		return err
	}
	if config.Authorize == nil {
		config.Authorize = c.Authorize
	}
	handler, err := remote.NewHandler(config)
	if err != nil {
		return err
	}
	tlsConfig, err := c.Authority.ServerConfig()
	if err != nil {
		return fmt.Errorf("serving agents: %w", err)
	}
	return httpserver.Run(ctx, httpserver.Config{Addr: address, Handler: handler, Configure: func(s *http.Server) { s.TLSConfig = tlsConfig }})
}
