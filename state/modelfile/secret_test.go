package modelfile

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// The secret consists of characters that no error message has, so the test detects
// a leak of even one character.
func TestErrorsQuoteNoCharacterOfASecret(t *testing.T) {
	const secretCharacters = "QZЖ"
	documents := []string{
		`{"applications": {"web": {"image": "a", "secret-env": {"A": "%s"}}}}`,
		`{"applications": {"web": {"image": "a", "secret-files": {"a": %s}}}}`,
		`{"applications": {"web": {"image": "a", "pull": {"username": "a", "password": "%s`,
		web("secret-env:", "  A: %s"),
		web("secret-files:", `  a: "%s"`),
		web("pull:", "  username: a", "  password: '%s'"),
		web("secret-env: {A: %s}"),
	}
	fragments := []string{`\u`, `\ud800`, `\ud800\u`, `\x`, `\U`, "!!", "!<", "!%", "tru", "nul", "1e", "1.", "/*", "//", " #", "\x01", "\t", "\xff"}
	for _, punctuation := range "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~" {
		fragments = append(fragments, string(punctuation))
	}
	errorCount := 0
	for _, document := range documents {
		for _, fragment := range fragments {
			for _, secret := range []string{fragment + "QZQZ", "QZ" + fragment + "ZQZQ", fragment + "ЖQ", "QЖ" + fragment} {
				text := fmt.Sprintf(document, secret)
				if _, err := Parse([]byte(text), testConfig); err != nil {
					errorCount++
					for _, character := range secretCharacters {
						require.NotContains(t, err.Error(), string(character), text)
					}
				}
			}
		}
	}
	require.Greater(t, errorCount, len(fragments))
}
