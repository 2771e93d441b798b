package agentconf

import (
	"crypto/x509"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/juju/names/v5"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
)

// PathVariable is the environment variable in which a broker tells an agent where
// its file is.
const PathVariable = "CHANDLER_AGENT_CONF"

// Path returns where an agent's file belongs under its data directory.
func Path(dataDir string, agent names.Tag) string {
	return filepath.Join(dataDir, "agents", agent.String(), "agent.conf")
}

// Config is an agent's configuration. Values is optional, and one password is
// enough; all else is required.
type Config struct {
	// Tag is who the agent logs in as. For a model's agent it is "model-<uuid>".
	Tag             names.Tag
	DataDir, LogDir string
	// UpgradedToVersion is the agent's, like "1.2.3".
	UpgradedToVersion string
	// CACert is the PEM certificate that the agent trusts.
	CACert     string
	Controller names.ControllerTag
	Model      names.ModelTag
	// APIAddresses are the host's, as "host:port".
	APIAddresses []string

	// OldPassword is, despite its name, where a new password is put. See
	// [Config.Password].
	APIPassword, OldPassword state.Secret

	// Values is free text by key. It is left out of the file if it is nil, and written
	// if it is empty. Package modeloperator owns the keys CHANDLER_ROTATION,
	// CHANDLER_ROTATING and CHANDLER_WRITE.
	Values map[string]string

	// These say that the file gave a password as "", which a write keeps.
	emptyAPIPassword, emptyOldPassword bool
	// unknown is the other keys, as YAML. Some may be secrets.
	unknown state.Secret
}

// Password returns the one to log in with: APIPassword, or else OldPassword.
func (c Config) Password() state.Secret {
	if c.APIPassword.IsZero() {
		return c.OldPassword
	}
	return c.APIPassword
}

// Validate returns a NotValid error that names the first bad field by its key. It
// quotes no value, since a misplaced quote in a file can put a password in any field.
func (c Config) Validate() error {
	for _, required := range []struct {
		key     string
		missing bool
	}{
		{"tag", c.Tag == nil}, {"datadir", c.DataDir == ""}, {"logdir", c.LogDir == ""},
		{"upgradedToVersion", c.UpgradedToVersion == ""}, {"cacert", c.CACert == ""},
		{"controller", c.Controller.Id() == ""}, {"model", c.Model.Id() == ""},
		{"apiaddresses", len(c.APIAddresses) == 0}, {"apipassword or oldpassword", c.Password().IsZero()},
	} {
		if required.missing {
			return invalid.Errorf("%s is missing", required.key)
		}
	}
	if _, err := parseTag[names.Tag]("tag", c.Tag.String()); err != nil {
		return err
	}
	if _, err := parseTag[names.ControllerTag]("controller", c.Controller.String()); err != nil {
		return err
	}
	if _, err := parseTag[names.ModelTag]("model", c.Model.String()); err != nil {
		return err
	}
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(c.CACert)) {
		return invalid.Errorf("cacert: must be a PEM certificate")
	}
	if err := c.validateOperatorInfo(); err != nil {
		return err
	}
	texts := []string{c.DataDir, c.LogDir, c.CACert, c.APIPassword.Reveal(), c.OldPassword.Reveal()}
	for key, value := range c.Values {
		texts = append(texts, key, value)
	}
	if !utf8.ValidString(strings.Join(texts, " ")) {
		return invalid.Errorf("directories, passwords and values must be UTF-8 text")
	}
	return nil
}

// validateOperatorInfo applies the rules of [state.OperatorInfo], whose own errors quote values.
func (c Config) validateOperatorInfo() error {
	if (state.OperatorInfo{APIAddresses: []string{"localhost:1"}, Version: c.UpgradedToVersion}).Validate() != nil {
		return invalid.Errorf("upgradedToVersion: must be a version like 1.2.3")
	}
	if (state.OperatorInfo{APIAddresses: c.APIAddresses, Version: c.UpgradedToVersion}).Validate() != nil {
		return invalid.Errorf("apiaddresses: each must be a host and a port, like 10.0.0.1:17070")
	}
	return nil
}

// parseTag is stricter than names, which accepts a UUID with junk around it.
func parseTag[T names.Tag](key, text string) (tag T, _ error) {
	const maxTag, uuidLength = 128, 36
	if text == "" {
		return tag, nil // Validate says that it is missing.
	}
	var parsed names.Tag
	err := safe.Call(func() (err error) { parsed, err = names.ParseTag(text); return err })
	tag, ok := parsed.(T)
	switch parsed.(type) {
	case names.ModelTag, names.ControllerTag:
		ok = ok && len(parsed.Id()) == uuidLength
	}
	if err != nil || !ok || len(text) > maxTag || parsed.String() != text {
		example := key
		if key == "tag" {
			example = "model"
		}
		return tag, invalid.Errorf("%s: must be a tag like %s-<uuid>", key, example)
	}
	return tag, nil
}
