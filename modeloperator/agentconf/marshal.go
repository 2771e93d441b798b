package agentconf

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
)

// Marshal validates c and returns the file's content, which holds the passwords.
// Equal configurations give equal bytes.
func (c Config) Marshal() ([]byte, error) {
	data, err := c.marshal()
	if err != nil {
		return nil, fmt.Errorf("agent.conf: %w", err)
	}
	return data, nil
}

func (c Config) marshal() ([]byte, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	var entries []*yaml.Node
	add := func(key string, value *yaml.Node) { entries = append(entries, text(key), value) }
	addresses, values := &yaml.Node{Kind: yaml.SequenceNode}, &yaml.Node{Kind: yaml.MappingNode}
	for _, address := range c.APIAddresses {
		addresses.Content = append(addresses.Content, text(address))
	}
	for _, key := range slices.Sorted(maps.Keys(c.Values)) {
		values.Content = append(values.Content, text(key), text(c.Values[key]))
	}
	add("tag", text(c.Tag.String()))
	add("datadir", text(c.DataDir))
	add("logdir", text(c.LogDir))
	add("upgradedToVersion", text(c.UpgradedToVersion))
	add("cacert", text(c.CACert))
	add("controller", text(c.Controller.String()))
	add("model", text(c.Model.String()))
	add("apiaddresses", addresses)
	if !c.APIPassword.IsZero() || c.emptyAPIPassword {
		add("apipassword", text(c.APIPassword.Reveal()))
	}
	if !c.OldPassword.IsZero() || c.emptyOldPassword {
		add("oldpassword", text(c.OldPassword.Reveal()))
	}
	if c.Values != nil {
		add("values", values)
	}

	known, err := encode(entries)
	if err != nil {
		return nil, err
	}
	data := slices.Concat([]byte(header+"\n"), known, []byte(c.unknown.Reveal()))
	if len(data) > maxSize {
		return nil, errTooLarge
	}
	return data, nil
}

var (
	// word needs no quotes for any YAML reader: it is too long to be true or null.
	word = regexp.MustCompile(`^(tag|model|[A-Za-z/][A-Za-z0-9/_.-]{5,})$`)
	pem  = regexp.MustCompile(`^([-+/=A-Za-z0-9][-+/= A-Za-z0-9]*\n)+$`)
)

func text(value string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value, Style: yaml.DoubleQuotedStyle}
	switch {
	case word.MatchString(value):
		n.Style = 0
	case pem.MatchString(value):
		n.Style = yaml.LiteralStyle
	}
	return n
}

var errUnwritable = invalid.Errorf("has a value that cannot be written as YAML")

// encodeSteadily returns text that another read and write leave as it is. The
// YAML library's first output does not always do that.
func encodeSteadily(entries []*yaml.Node) ([]byte, error) {
	var last []byte
	for range 4 {
		data, err := encode(entries)
		if err != nil || bytes.Equal(data, last) {
			return data, err
		}
		root, err := decode(data)
		if err != nil {
			break
		}
		entries, last = root.Content, data
	}
	return nil, errUnwritable
}

func encode(entries []*yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if safe.Call(func() error { return encoder.Encode(&yaml.Node{Kind: yaml.MappingNode, Content: entries}) }) != nil || encoder.Close() != nil {
		return nil, errUnwritable
	}
	return out.Bytes(), nil
}
