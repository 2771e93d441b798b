package modelfile

import (
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/chandler-go/chandler/state"
)

// verbatim returns a value as it was typed, whatever type YAML would give it.
func verbatim(v *value) (string, error) {
	if v.node.Kind != yaml.ScalarNode {
		return "", v.errorf(`must be a single value; quote text that has ": " or starts with [ or {`)
	}
	return v.node.Value, nil
}

// unlessNull returns a parser that reads null as nothing, not as text.
func unlessNull[T any](parse func(*value) (T, error)) func(*value) (T, error) {
	return func(v *value) (nothing T, _ error) {
		if v.isNull() {
			_, err := uncut(v)
			return nothing, err
		}
		return parse(v)
	}
}

// setting returns a value that must not be empty. An empty one is more likely
// a template's unset variable than a wish for the default.
func setting(v *value) (string, error) {
	text, err := verbatim(v)
	if err == nil && (v.isNull() || strings.TrimSpace(text) == "") {
		return "", v.errorf("has no value; give one or leave it out")
	}
	return text, err
}

// token returns a setting in which letter case and outer spaces mean nothing.
func token(v *value) (string, error) {
	text, err := setting(v)
	return strings.ToLower(strings.TrimSpace(text)), err
}

// mustBe refuses a scalar that is not a secret, showing it.
func (v *value) mustBe(rule string) error {
	return v.errorf("%s must be %s", quote(v.node.Value), rule)
}

func boolean(v *value) (bool, error) {
	text, err := token(v)
	switch {
	case err != nil:
		return false, err
	case text == "true" || text == "yes" || text == "on":
		return true, nil
	case text == "false" || text == "no" || text == "off":
		return false, nil
	}
	return false, v.mustBe("true or false")
}

func secret(v *value) (state.Secret, error) {
	text, err := uncut(v)
	switch {
	case err != nil:
		return state.Secret{}, err
	case isBlank(v.node), v.isNull() && v.node.Column == 0: // The second is JSON's null.
		return state.Secret{}, v.errorf(`has no value; give one, or write "" for an empty secret`)
	case text == redacted:
		return state.Secret{}, v.errorf("is the placeholder that -check prints; put the secret back")
	}
	return state.NewSecret(text), nil
}

// mapOf parses each of a mapping's values. An empty mapping gives nil.
func mapOf[T any](v *value, parse func(*value) (T, error)) (map[string]T, error) {
	entries, err := v.entriesUpTo(maxVariables)
	if len(entries) == 0 || err != nil {
		return nil, err
	}
	parsed := make(map[string]T, len(entries))
	for _, entry := range entries {
		if parsed[entry.key], err = parse(entry); err != nil {
			return nil, err
		}
	}
	return parsed, nil
}

func textMap(v *value) (map[string]string, error) { return mapOf(v, uncut) }

// isBrokerVariable reports whether a broker may expand $(name).
func isBrokerVariable(name string) bool {
	if strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != "" {
		return false
	}
	number, isPort := strings.CutPrefix(name, "PORT_")
	return name == "PORT" || name == "FILES" || isPort && number != "" && strings.Trim(number, "0123456789") == "" ||
		len(name) > len("STORAGE_") && strings.HasPrefix(name, "STORAGE_") ||
		len(name) > len("_HOST") && (strings.HasSuffix(name, "_HOST") || strings.HasSuffix(name, "_PORT"))
}

// hasShellSyntax ignores the references that a broker expands.
func hasShellSyntax(line string) bool {
	for {
		literal, rest, hasReference := strings.Cut(line, "$(")
		if strings.ContainsFunc(literal, isShellSyntax) {
			return true
		}
		name, rest, isClosed := strings.Cut(rest, ")")
		if !isClosed || !isBrokerVariable(name) {
			return hasReference
		}
		line = rest
	}
}

// command reads a list of words, or one string that every shell would split at
// its spaces and pass on unchanged.
func command(v *value) ([]string, error) {
	if v.node.Kind != yaml.ScalarNode || v.isNull() {
		return listOf(v, uncut)
	}
	line, err := setting(v)
	if err != nil {
		return nil, err
	}
	words := strings.Fields(line)
	v.totals.splitWords += len(words)
	if err := v.checkTotals(); err != nil {
		return nil, err
	}
	if hasShellSyntax(strings.TrimSpace(line)) || strings.Contains(words[0], "=") || words[0] == "exec" {
		return nil, v.errorf("has quotes or shell syntax, so its words are unclear; write a list, as in [prog, 'one word'], or [sh, -c, '...'] for a shell")
	}
	return words, nil
}

// parseArgs accepts only a list, because one string could be one argument or several.
func parseArgs(v *value) ([]string, error) {
	if v.node.Kind == yaml.ScalarNode && !v.isNull() {
		return nil, v.errorf("must be a list, as in [--port, 8080]")
	}
	return listOf(v, uncut)
}

func isShellSyntax(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(" \t-_./:,=+@%", r)
}
