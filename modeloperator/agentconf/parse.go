package agentconf

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"

	"github.com/juju/errors"
	"github.com/juju/names/v5"
	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/internal/safe"
	"github.com/chandler-go/chandler/state"
)

const (
	header = "# format 2.0"
	// maxSize leaves room in a Kubernetes Secret.
	maxSize = 512 << 10
)

var (
	errTooLarge = invalid.Errorf("must be at most %d KiB", maxSize>>10)
	headerLine  = regexp.MustCompile(`^# ?format +([0-9][0-9.]{0,15})\s*$`)
	syntaxLine  = regexp.MustCompile(`^yaml: (line \d+): `)
)

// Parse reads and validates a file's content.
func Parse(data []byte) (Config, error) {
	c, err := parse(data)
	if err != nil {
		return Config{}, fmt.Errorf("agent.conf: %w", err)
	}
	return c, nil
}

func parse(data []byte) (Config, error) {
	if len(data) > maxSize {
		return Config{}, errTooLarge
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	first, _, _ := bytes.Cut(data, []byte("\n"))
	switch format := headerLine.FindSubmatch(first); {
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		return Config{}, invalid.Errorf("must be UTF-8, not UTF-16")
	case format == nil:
		return Config{}, invalid.Errorf("the header is missing: the first line must be %q", header)
	case string(format[1]) != "2.0":
		return Config{}, errors.NewNotSupported(nil, fmt.Sprintf("format %s is not supported; only 2.0 is", format[1]))
	}
	root, err := decode(data)
	if err != nil {
		return Config{}, err
	}

	var r reader
	if err := eachEntry(root, r.read); err != nil {
		return Config{}, err
	}
	c := r.Config
	var tagErr, controllerErr, modelErr error
	c.Tag, tagErr = parseTag[names.Tag]("tag", r.tag)
	c.Controller, controllerErr = parseTag[names.ControllerTag]("controller", r.controller)
	c.Model, modelErr = parseTag[names.ModelTag]("model", r.model)
	c.APIPassword, c.OldPassword = state.NewSecret(r.apiPassword), state.NewSecret(r.oldPassword)
	if len(r.others) > 0 {
		text, err := encodeSteadily(r.others)
		if err != nil {
			return Config{}, err
		}
		c.unknown = state.NewSecret(string(text))
	}
	return c, cmp.Or(tagErr, controllerErr, modelErr, c.Validate())
}

// decode gives none of the YAML library's text, which may quote a secret.
func decode(data []byte) (*yaml.Node, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	err := safe.Call(func() error {
		if err := decoder.Decode(&document); err != nil {
			return err
		}
		return decoder.Decode(&second)
	})
	switch {
	case err == nil:
		return nil, invalid.Errorf("line %d: must have only one YAML document", second.Line)
	case !errors.Is(err, io.EOF):
		if line := syntaxLine.FindStringSubmatch(err.Error()); line != nil {
			return nil, invalid.Errorf("near %s: is not valid YAML", line[1])
		}
		return nil, invalid.Errorf("is not valid YAML")
	case len(document.Content) == 0:
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	}
	return document.Content[0], tidy(document.Content[0])
}

// tidy drops layout and comments, so that they are no part of what is written. It
// refuses aliases, whose anchors a write could lose.
func tidy(n *yaml.Node) error {
	if n.Kind == yaml.AliasNode {
		return invalid.Errorf("line %d: must have no YAML alias", n.Line)
	}
	n.HeadComment, n.LineComment, n.FootComment, n.Anchor = "", "", "", ""
	if n.Kind == yaml.ScalarNode && n.Tag == "!!str" && n.Style != 0 {
		n.Style = yaml.DoubleQuotedStyle // the one style that holds any text
	}
	for _, child := range n.Content {
		if err := tidy(child); err != nil {
			return err
		}
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func isEmptyText(n *yaml.Node) bool { return n.Value == "" && !isNull(n) }

func eachEntry(n *yaml.Node, visit func(key, value *yaml.Node) error) error {
	if n.Kind != yaml.MappingNode && !isNull(n) {
		return invalid.Errorf("line %d: must be keys with values", n.Line)
	}
	seen := map[string]bool{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		key := n.Content[i]
		switch {
		case key.Kind != yaml.ScalarNode:
			return invalid.Errorf("line %d: a key must be text", key.Line)
		case seen[key.Value]:
			return invalid.Errorf("line %d: key %.40q is repeated", key.Line, key.Value)
		}
		seen[key.Value] = true
		if err := visit(key, n.Content[i+1]); err != nil {
			return err
		}
	}
	return nil
}

// reader collects a file's entries.
type reader struct {
	Config
	tag, controller, model, apiPassword, oldPassword string
	others                                           []*yaml.Node
}

func (r *reader) read(key, value *yaml.Node) error {
	switch key.Value {
	case "apiaddresses":
		if value.Kind != yaml.SequenceNode && !isNull(value) {
			return invalid.Errorf("line %d: apiaddresses: must be a list", value.Line)
		}
		r.APIAddresses = make([]string, len(value.Content))
		for i, address := range value.Content {
			if err := readText(key, address, &r.APIAddresses[i]); err != nil {
				return err
			}
		}
		return nil
	case "apipassword":
		r.emptyAPIPassword = isEmptyText(value)
	case "oldpassword":
		r.emptyOldPassword = isEmptyText(value)
	case "values":
		if !isNull(value) {
			r.Values = map[string]string{}
		}
		return eachEntry(value, func(name, value *yaml.Node) error {
			var text string
			err := readText(key, value, &text)
			r.Values[name.Value] = text
			return err
		})
	}
	if field := r.textField(key.Value); field != nil {
		return readText(key, value, field)
	}
	r.others = append(r.others, key, value)
	return nil
}

func (r *reader) textField(key string) *string {
	return map[string]*string{
		"tag": &r.tag, "datadir": &r.DataDir, "logdir": &r.LogDir, "upgradedToVersion": &r.UpgradedToVersion, "cacert": &r.CACert,
		"controller": &r.controller, "model": &r.model, "apipassword": &r.apiPassword, "oldpassword": &r.oldPassword,
	}[key]
}

// readText takes a scalar as it was typed, so that 007 stays 007.
func readText(key, value *yaml.Node, into *string) error {
	switch {
	case value.Kind != yaml.ScalarNode || value.Style&yaml.TaggedStyle != 0:
		return invalid.Errorf("line %d: %s: must be text", value.Line, key.Value)
	case !isNull(value):
		*into = value.Value
	}
	return nil
}
