package state

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"unique"

	"github.com/chandler-go/chandler/internal/invalid"
)

const redacted = "[redacted]"

// Secret is text that fmt, slog and encoding/json never show, even inside an
// unexported field. Code that stores one must call [Secret.Reveal]. The zero
// value is the empty secret, and secrets can be compared with ==.
type Secret struct {
	// A handle is a pointer, which is all that reflection prints.
	text unique.Handle[string]
}

// NewSecret hides text.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{unique.Make(text)}
}

// Reveal returns the text.
func (s Secret) Reveal() string {
	if s.IsZero() {
		return ""
	}
	return s.text.Value()
}

// IsZero reports whether the secret is empty.
func (s Secret) IsZero() bool { return s == Secret{} }

// Format prints "[redacted]" for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// LogValue returns "[redacted]".
func (Secret) LogValue() slog.Value { return slog.StringValue(redacted) }

// MarshalJSON returns "[redacted]", or "" for the empty secret.
func (s Secret) MarshalJSON() ([]byte, error) {
	if s.IsZero() {
		return []byte(`""`), nil
	}
	return json.Marshal(redacted)
}

// UnmarshalJSON reads a string. It refuses "[redacted]", so that a round trip
// through JSON fails instead of changing the secret.
func (s *Secret) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return invalid.Errorf("secret: must be a string")
	}
	if text == redacted {
		return invalid.Errorf("secret: was redacted when it was written; store the result of Reveal")
	}
	*s = NewSecret(text)
	return nil
}

// Credentials let a cloud pull an image from a private registry. Set both fields, or
// neither.
type Credentials struct {
	Username string `json:"username,omitempty"`
	Password Secret `json:"password,omitzero"`
}
