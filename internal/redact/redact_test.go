package redact_test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/redact"
)

func TestTextRedactsSecretsAndKeepsTheRest(t *testing.T) {
	for _, c := range []struct {
		text, expected string
		secrets        []string
	}{
		{"login hunter2 failed", "login [redacted] failed", []string{"", "hunter2"}},
		{"no match", "no match", []string{"hunter2", ""}},
		{`bad "a\"b\tc"`, `bad "[redacted]"`, []string{"a\"b\tc"}},
		{"?p=a+b%26c", "?p=[redacted]", []string{"a b&c"}},
		{"token abcd: failed", "token [redacted]: failed", []string{"abcd\n"}},
		{"overlap abcdefgh", "overlap [redacted]", []string{"abcde", "defgh"}},
		{"password at: that failed", "password [redacted]: that failed", []string{"at"}},
		{"dact", "[redacted]", []string{"dact"}},
		{"password p@ss refused", "password [redacted] refused", []string{"redis://user:p%40ss@host"}},
	} {
		actual := redact.Text(c.text, c.secrets)
		require.Equal(t, c.expected, actual)
		require.Equal(t, actual, redact.Text(actual, c.secrets))
	}
}

func TestNoPartOfAPasswordRemainsInAnErrorOfURLParse(t *testing.T) {
	// Only the passwords have the letter Z.
	for _, password := range []string{"ZZ ZZ", "ZZ\"\tZZ", "ZZ/ZZ", "ZZ#ZZ", "Z?ZZ", "ZZ:ZZ/ZZ", "ZZ%ZZZZ", "ZZ/ZZ#ZZ", "ZZ@ZZ ZZ", "ZZ\nZZ"} {
		address := "postgres://user:" + password + "@host/db"
		_, err := url.Parse(address)
		require.Error(t, err, address)
		for _, secret := range []string{password, address} {
			require.NotContains(t, redact.Text(err.Error(), []string{secret}), "Z", secret)
		}
	}
}

func TestWithTextHidesTheCauseFromEveryVerb(t *testing.T) {
	cause := &url.Error{URL: "hunter2"}
	err := redact.WithText(cause, "failed")
	require.ErrorIs(t, err, cause)
	require.NotContains(t, fmt.Sprintf("%v %+v %#v", err, err, err), "hunter2")
}
