package modelfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/juju/errors"
	"go.yaml.in/yaml/v3"
)

// redacted is how state.Secret shows itself.
const redacted = "[redacted]"

func notValid(text string) error { return errors.WithType(errors.New(text), errors.NotValid) }

func errorf(line int, format string, args ...any) error {
	return notValid(fmt.Sprintf("line %d: %s", line, fmt.Sprintf(format, args...)))
}

// lineAt returns the number of the line that holds text[offset].
func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

// quote shows a value in an error. It clips as package state does, so that
// hideSecrets finds the value in the errors of both.
func quote(s string) string {
	if len(s) > 80 {
		s = s[:77] + "..."
	}
	return strconv.Quote(s)
}

// showKey shows a key up to its first odd character. What follows may be a
// secret that lost its colon, as in TOKEN=value.
func showKey(key string) string {
	for i, r := range key {
		if i >= 64 || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./<", r) {
			return key[:i] + "..."
		}
	}
	return key
}

// secretKeys are the keys whose values are secrets.
var secretKeys = []string{"secret-env", "secret-files", "password"}

// hideSecrets removes secrets from err. An error about a secret never quotes it, but
// a secret can be in another key's value too: through an alias, or because a misplaced
// quote or indentation has made the secret's entry a part of that value.
func hideSecrets(root *yaml.Node, err error) error {
	text := err.Error()
	type visit struct {
		node   *yaml.Node
		secret bool
	}
	visited := map[visit]bool{}
	var walk func(n *yaml.Node, secret, shared bool)
	walk = func(n *yaml.Node, secret, shared bool) {
		if n = resolve(n); n.Anchor != "" {
			if visited[visit{n, secret}] {
				return
			}
			visited[visit{n, secret}] = true
		}
		shared = shared || n.Anchor != ""
		containsSecretEntry := slices.ContainsFunc(secretKeys, func(key string) bool { return strings.Contains(n.Value, key+":") })
		if secret && shared && n.Value != "" || containsSecretEntry {
			// Some keys normalise their value before they validate it.
			normalised := strings.ToLower(strings.TrimSpace(n.Value))
			for _, form := range []string{n.Value, normalised, strings.ToUpper(strings.TrimPrefix(normalised, "sig"))} {
				text = strings.ReplaceAll(text, quote(form), redacted)
			}
		}
		for i, child := range n.Content {
			if n.Kind != yaml.MappingNode {
				walk(child, secret, shared)
			} else if i%2 == 1 {
				key := resolve(n.Content[i-1]).Value
				walk(child, secret || slices.Contains(secretKeys, key), shared)
			}
		}
	}
	walk(root, false, false)
	return notValid(text)
}
