// Package redact removes known secrets from text.
package redact

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Marker replaces each secret.
const Marker = "[redacted]"

// minInfixLength is the length below which a secret is redacted only as a whole word.
// A shorter one would match inside most words.
const minInfixLength = 4

// Text replaces each occurrence of a secret in text with [Marker]: verbatim, quoted,
// escaped for JSON or a URL, or inside base64. If a secret is a URL, its password is also
// a secret. Text is idempotent.
func Text(text string, secrets []string) string {
	var covered []bool // by byte of text, and nil until the first match
	cover := func(prefix, pattern, suffix string) {
		for offset := 0; pattern != ""; offset++ {
			index := strings.Index(text[offset:], prefix+pattern+suffix)
			if index < 0 {
				return
			}
			offset += index
			start, end := offset+len(prefix), offset+len(prefix)+len(pattern)
			if len(pattern) < minInfixLength && (isAlphanumeric(text, start-1) || isAlphanumeric(text, end)) {
				continue
			}
			if covered == nil {
				covered = make([]bool, len(text))
			}
			for i := start; i < end; i++ {
				covered[i] = true
			}
		}
	}
	for _, secret := range secrets {
		password := findURLPassword(secret)
		unescaped, _ := url.PathUnescape(password) // It is empty after an error.
		for _, value := range slices.Compact([]string{secret, password, unescaped}) {
			for _, encoding := range listEncodings(value) {
				cover("", encoding, "")
			}
			// The errors of url.Parse quote parts of a password that was not escaped.
			if end := strings.IndexAny(value, "/?#"); end > 0 {
				cover(":", quote(value[:end]), `"`)
				cover(`":`, quote(value[strings.LastIndex(value[:end], ":")+1:end]), `"`)
			}
			if end := strings.Index(value, "#"); end > 0 {
				cover("", quote(value[:end]), `"`)
			}
			for i := range len(value) {
				if value[i] == '%' {
					cover(`"`, quote(value[i:min(i+3, len(value))]), `"`)
				}
			}
		}
	}
	if covered == nil {
		return text
	}
	cover("", Marker, "") // A secret may be a substring of an existing marker.

	var result strings.Builder
	for i := range len(text) {
		if !covered[i] {
			result.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			result.WriteString(Marker)
		}
	}
	return result.String()
}

func isAlphanumeric(text string, index int) bool {
	return index >= 0 && index < len(text) && (unicode.IsLetter(rune(text[index])) || unicode.IsDigit(rune(text[index])))
}

// findURLPassword returns "" unless secret is a URL with a password. The URL may be invalid.
func findURLPassword(secret string) string {
	_, rest, _ := strings.Cut(secret, "://")
	_, password, _ := strings.Cut(rest[:max(strings.LastIndex(rest, "@"), 0)], ":")
	return password
}

// quote escapes text as the verb %q does.
func quote(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// listEncodings returns the forms in which an error or a panic may show secret.
func listEncodings(secret string) []string {
	asJSON, _ := json.Marshal(secret) // A string never fails.
	encodings := []string{
		secret, strings.TrimSpace(secret), strings.ReplaceAll(secret, "\n", " "), quote(secret), quote(quote(secret)),
		string(asJSON[1 : len(asJSON)-1]), url.QueryEscape(secret), url.PathEscape(secret), url.User(secret).String(),
	}
	// Base64 encodes three bytes at a time, so the secret may start at three offsets.
	const minBase64Length = 6 // A shorter input would match ordinary words.
	for skip := 0; skip < 3 && len(secret)-skip >= minBase64Length; skip++ {
		rest := secret[skip:]
		encodings = append(encodings, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	slices.Sort(encodings)
	return slices.Compact(encodings)
}

// WithText returns an error that has the kinds and marks of cause, and text as its message.
func WithText(cause error, text string) error { return &redactedError{text, &cause} }

// redactedError keeps cause behind a pointer, which hides it from the verb %#v.
type redactedError struct {
	text  string
	cause *error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return *e.cause }
