package modeloperator

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"maps"
	"strconv"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
)

// A rotation keeps its progress in the configuration's values, so that it is
// stored in one write with the password and survives any crash:
//
//  1. Store the current password as apipassword and the new as oldpassword, with
//     both keys below. An agent that starts now still uses the current one.
//  2. Register the new password.
//  3. Clear apipassword and rotatingKey, and deploy.
//  4. Once the agent runs with that, State keeps only the new password.
const (
	rotationKey = "CHANDLER_ROTATION" // the request that the newest password answers
	rotatingKey = "CHANDLER_ROTATING" // present until the newest password is registered
)

// writeKey is random in each write that replaces a configuration, so that a hash
// never comes back. Otherwise an agent that had started by itself, and read a
// change, would not be restarted when that change was undone.
const writeKey = "CHANDLER_WRITE"

// agent is a configuration that is stored and registered, and so can be deployed.
type agent struct {
	password state.Secret
	hash     string
}

// configure takes the stored configuration, or State's passwords, one step
// towards what is wanted. It reports done only if there was nothing to do, so
// each step starts from what is known to have succeeded.
func (d *driver) configure(ctx context.Context, p *pass) (_ agent, done bool, _ error) {
	stored, found, err := d.config.Broker.AgentConfig(ctx)
	if err != nil {
		return agent{}, false, errors.Annotate(err, "reading agent configuration")
	}
	var (
		have    agentconf.Config
		current []byte
	)
	if found {
		if have, current, err = d.parse(stored.Data); err != nil {
			p.Logger().WarnContext(ctx, "making the agent's configuration anew", "cause", d.secrets.scrub(err.Error()))
		}
	} else {
		stored.Revision = ""
	}
	if added, err := d.register(ctx, have); err != nil || added {
		return agent{}, false, err
	}

	next := nextConfig(have, d.config, p.Spec, newPassword())
	d.secrets.add(next.APIPassword, next.OldPassword)
	data, err := next.Marshal()
	if err != nil {
		return agent{}, false, provision.CloudError("writing agent configuration", err)
	}
	if bytes.Equal(data, current) {
		sum := sha256.Sum256(data)
		return agent{password: next.Password(), hash: hex.EncodeToString(sum[:16])}, true, nil
	}
	if current != nil {
		if next.Values == nil {
			next.Values = map[string]string{}
		}
		next.Values[writeKey] = rand.Text()
		if data, err = next.Marshal(); err != nil {
			return agent{}, false, provision.CloudError("writing agent configuration", err)
		}
	}
	err = p.Write(func() error {
		return d.config.Broker.StoreAgentConfig(ctx, broker.AgentConfig{Data: state.NewSecret(string(data)), Revision: stored.Revision})
	})
	return agent{}, false, errors.Annotate(err, "storing agent configuration")
}

// parse returns a stored configuration, and its text as we would write it, so
// that a change of layout alone restarts nothing. Both are zero with an error.
func (d *driver) parse(data state.Secret) (agentconf.Config, []byte, error) {
	have, err := agentconf.Parse([]byte(data.Reveal()))
	if err != nil {
		return agentconf.Config{}, nil, err
	}
	d.secrets.add(have.APIPassword, have.OldPassword)
	if have.Model != d.config.Model.Tag() {
		return agentconf.Config{}, nil, errors.Errorf("it is for %s", have.Model)
	}
	text, err := have.Marshal()
	if err != nil {
		return agentconf.Config{}, nil, err
	}
	return have, text, nil
}

// register makes State accept each stored password that the agent has or is
// about to have.
func (d *driver) register(ctx context.Context, have agentconf.Config) (added bool, _ error) {
	passwords := []state.Secret{have.Password()}
	if rotating(have) {
		passwords = append(passwords, have.OldPassword)
	}
	for _, password := range passwords {
		if password.IsZero() {
			continue
		}
		accepted, err := d.config.State.CheckPassword(ctx, password)
		if err != nil {
			return added, errors.Annotate(err, "checking password")
		}
		if !accepted {
			if err := d.config.State.AddPassword(ctx, password); err != nil {
				return added, errors.Annotate(err, "registering password")
			}
			added = true
		}
	}
	return added, nil
}

func rotating(c agentconf.Config) bool { return c.Values[rotatingKey] != "" && !c.OldPassword.IsZero() }

// nextConfig returns the configuration that follows have, which is zero or has
// its passwords registered. It uses fresh if a new password is due.
func nextConfig(have agentconf.Config, host Config, want state.ModelOperator, fresh state.Secret) agentconf.Config {
	next := have
	next.Tag, next.Model, next.Controller = host.Model.Tag(), host.Model.Tag(), host.Model.ControllerTag()
	next.DataDir, next.LogDir, next.CACert = host.DataDir, host.LogDir, host.CACert
	next.UpgradedToVersion, next.APIAddresses = want.Info.Version, want.Info.Clone().APIAddresses

	next.Values = map[string]string{}
	maps.Copy(next.Values, have.Values)
	delete(next.Values, rotatingKey)

	// Any difference counts, since a State restored from a backup counts again
	// from lower down. No request yet is the same as no key.
	var request string
	if want.Rotation != 0 {
		request = strconv.FormatInt(want.Rotation, 10)
	}
	switch {
	case rotating(have):
		next.APIPassword = state.Secret{}
		return next
	case have.Password().IsZero():
		next.OldPassword = fresh
	case have.Values[rotationKey] != request:
		next.APIPassword, next.OldPassword = have.Password(), fresh
		next.Values[rotatingKey] = "true"
	}
	if next.Values[rotationKey] = request; request == "" {
		delete(next.Values, rotationKey)
	}
	if have.Values == nil && len(next.Values) == 0 {
		next.Values = nil // An empty map would change the file, and so restart the agent.
	}
	return next
}

func newPassword() state.Secret {
	var random [18]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return state.NewSecret(base64.StdEncoding.EncodeToString(random[:]))
}
