package agentconf_test

import (
	"bytes"
	_ "embed"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

// sample is a file of format 2.0 as users have it stored. It never changes.
//
//go:embed testdata/agent.conf
var sample string

func parse(t *testing.T, text string) agentconf.Config {
	t.Helper()
	c, err := agentconf.Parse([]byte(text))
	require.NoError(t, err)
	return c
}

// with replaces a top-level entry of the sample.
func with(key, entry string) string {
	return regexp.MustCompile(`(?m)^`+key+`:.*\n(  .*\n)*`).ReplaceAllLiteralString(sample, entry)
}

func TestFileIsWrittenAsItWasReadWithItsUnknownKeys(t *testing.T) {
	c := parse(t, sample)
	assert.Equal(t, []string{"10.0.0.1:17070", "[::1]:17070"}, c.APIAddresses)
	assert.Equal(t, "0b5c7d0e-6f0a-4c39-9a54-3f1f6f2d8a11", c.Model.Id())
	data, err := c.Marshal()
	require.NoError(t, err)
	assert.Equal(t, sample, string(data))
}

func TestEmptyValuesSurviveAReadAndAWrite(t *testing.T) {
	for name, text := range map[string]string{
		"no values":      with("values", ""),
		"values":         with("values", "values: {}\n"),
		"one value":      with("values", "values:\n  NAMESPACE: \"\"\n"),
		"apipassword":    with("oldpassword", "apipassword: \"\"\noldpassword: HushWord\n"),
		"oldpassword":    with("oldpassword", "apipassword: HushWord\noldpassword: \"\"\n"),
		"of unknown key": sample + "a: {}\nb: []\nc: \"\"\nd:\n",
	} {
		data, err := parse(t, text).Marshal()
		require.NoError(t, err, name)
		assert.Equal(t, text, string(data), name)
	}
}

func TestLayoutDoesNotMatter(t *testing.T) {
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"byte-order mark": "\uFEFF" + sample,
		"comments":        strings.Replace(sample, "\nextras:", " # a\n# b\n\nextras:", 1),
		"no quotes":       with("values", "values: {NAMESPACE: 007}\n"),
		"empty password":  sample + "apipassword:\n",
	} {
		assert.Equal(t, parse(t, sample), parse(t, text), name)
	}
}

func TestAPIPasswordComesFirst(t *testing.T) {
	assert.Equal(t, "sampleHushWord", parse(t, sample).Password().Reveal())
	assert.Equal(t, "1e3", parse(t, sample+"apipassword: 1e3\n").Password().Reveal())
}

var badFiles = map[string]string{
	"the header is missing":                 strings.TrimPrefix(sample, "# format 2.0\n"),
	"the first line must be":                "",
	"format 1.18 is not supported":          strings.Replace(sample, "2.0", "1.18", 1),
	"not UTF-16":                            "\xff\xfe#\x00",
	"tag is missing":                        "# format 2.0\n",
	"datadir is missing":                    with("datadir", ""),
	"cacert is missing":                     with("cacert", ""),
	"model is missing":                      with("model", ""),
	"apiaddresses is missing":               with("apiaddresses", "apiaddresses: []\n"),
	"apipassword or oldpassword is missing": with("oldpassword", ""),
	"tag: must be a tag":                    with("tag", "tag: unit-\n"),
	"like controller-<uuid>":                with("controller", "controller: machine-0\n"),
	"like model-<uuid>":                     with("model", "model: model-x0b5c7d0e-6f0a-4c39-9a54-3f1f6f2d8a11\n"),
	"apiaddresses: each must be a host":     with("apiaddresses", "apiaddresses: [10.0.0.1]\n"),
	"apiaddresses: must be a list":          with("apiaddresses", "apiaddresses: a:1\n"),
	"upgradedToVersion: must be a version":  with("upgradedToVersion", "upgradedToVersion: new\n"),
	"must be a PEM certificate":             with("cacert", "cacert: x\n"),
	"oldpassword: must be text":             with("oldpassword", "oldpassword: [HushWord]\n"),
	`key "oldpassword" is repeated`:         sample + "oldpassword: HushWord\n",
	"is not valid YAML":                     with("oldpassword", "oldpassword: *HushWord\n"),
	"near line":                             with("oldpassword", "oldpassword: \"HushWord\n"),
	"must have no YAML alias":               sample + "a: &a x\nb: *a\n",
	"only one YAML document":                sample + "---\na: b\n",
	"must be keys with values":              "# format 2.0\nHushWord\n",
	"must be at most 512 KiB":               sample + strings.Repeat("#", 512<<10),
}

func TestBadFileNamesItsCauseAndNoSecret(t *testing.T) {
	for cause, text := range badFiles {
		_, err := agentconf.Parse([]byte(text))
		require.ErrorContains(t, err, cause)
		assert.Equal(t, !strings.Contains(cause, "not supported"), errors.Is(err, errors.NotValid), cause)
		assert.NotContains(t, fmt.Sprintf("%+v", err), "HushWord")
	}
}

func TestErrorsQuoteNoValue(t *testing.T) {
	for _, key := range []string{"tag", "controller", "model", "cacert", "upgradedToVersion", "apiaddresses"} {
		for _, format := range []string{"%s: 'a\noldpassword: HushWord'\n", "%s: ['a\noldpassword: HushWord']\n", "%s: \"\\HushWord\"\n"} {
			_, err := agentconf.Parse([]byte(with(key, fmt.Sprintf(format, key))))
			require.ErrorIs(t, err, errors.NotValid, key)
			assert.NotContains(t, err.Error(), "HushWord")
			assert.NotContains(t, err.Error(), `\H`)
		}
	}
}

func TestPrintedConfigShowsNoSecret(t *testing.T) {
	c := parse(t, sample+"apipassword: thirdHushWord\n")
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v", c, &c, struct{ c agentconf.Config }{c})
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", c)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", c)
	assert.Contains(t, out.String(), "/var/lib/chandler")
	assert.NotContains(t, out.String(), "HushWord")
}

func TestWriteIsPrivateAndABadConfigLeavesTheFile(t *testing.T) {
	c := parse(t, sample)
	path := agentconf.Path(t.TempDir(), c.Tag)
	_, err := agentconf.Read(path)
	require.ErrorIs(t, err, errors.NotFound)

	require.NoError(t, agentconf.Write(path, c))
	require.ErrorIs(t, agentconf.Write(path, agentconf.Config{}), errors.NotValid)
	read, err := agentconf.Read(path)
	require.NoError(t, err)
	assert.Equal(t, c, read)
	if info, _ := os.Stat(path); runtime.GOOS != "windows" {
		assert.Equal(t, os.FileMode(0o600), info.Mode())
	}
	beside, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, beside, 1)
	_, err = agentconf.Read(filepath.Dir(path))
	assert.ErrorContains(t, err, "regular file")
}

// What is read must come back the same from a write, and then stay the same, or
// the provisioner would store it again for ever.
func FuzzParse(f *testing.F) {
	f.Add(sample, "hush")
	f.Add(sample+"? a\n: |+\n  x\n\nb: !!binary aGk=\nc: {? [d] : ~}\n", " two\n lines\u2028")
	for _, text := range badFiles {
		f.Add(text[:min(len(text), 4096)], "")
	}
	f.Fuzz(func(t *testing.T, text, password string) {
		c, err := agentconf.Parse([]byte(text))
		if err != nil {
			require.True(t, errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported), "%v", err)
			return
		}
		c.APIPassword = state.NewSecret(password)
		first, err := c.Marshal()
		if err != nil {
			require.ErrorIs(t, err, errors.NotValid)
			return
		}
		again := parse(t, string(first))
		require.Equal(t, password, again.APIPassword.Reveal())
		require.Equal(t, c.Values, again.Values)
		second, err := again.Marshal()
		require.NoError(t, err)
		require.Equal(t, string(first), string(second))
	})
}

func Example() {
	c, err := agentconf.Read("testdata/agent.conf")
	fmt.Println(c.Tag, c.APIAddresses, c.Password(), err)
	// Output: model-0b5c7d0e-6f0a-4c39-9a54-3f1f6f2d8a11 [10.0.0.1:17070 [::1]:17070] [redacted] <nil>
}
