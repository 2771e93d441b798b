package programs

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

// check runs -check on a model.
func (h exampleHost) check(t *testing.T, model string) (status int, output string) {
	path := filepath.Join(h.home, "model.yaml")
	writeModel(t, path, model)
	return h.run(t, "-model", path, "-check")
}

// Each .json file is what the release printed for the .yaml file beside it.
func TestModelFilesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	host, files := buildHost(t, "local"), must(filepath.Glob("testdata/*.yaml"))
	require.NotEmpty(t, files)
	for _, file := range files {
		status, output := host.check(t, string(must(os.ReadFile(file))))
		require.Zero(t, status, "%s: %s", file, output)
		want := must(os.ReadFile(strings.TrimSuffix(file, ".yaml") + ".json"))
		requireWithin(t, decode(t, string(want)), decode(t, output), file)
	}
}

// An upgrade step of CHANGELOG.md converts UTF-32, and UTF-16 with no byte-order mark, to one of these.
func TestModelFileEncodings(t *testing.T) {
	t.Parallel()
	host := buildHost(t, "local")
	text := "\ufeffapplications:\r\n  web: {image: web, env: {WORD: café}}\r\n"
	units := utf16.Encode([]rune(text))
	for _, model := range []string{
		text, string(must(binary.Append(nil, binary.LittleEndian, units))), string(must(binary.Append(nil, binary.BigEndian, units))),
	} {
		status, output := host.check(t, model)
		require.Zero(t, status, output)
		require.Contains(t, output, "café")
	}
}

func TestDoubtfulModelFilesAreRefused(t *testing.T) {
	t.Parallel()
	host := buildHost(t, "local")
	for _, setting := range []string{
		"scael: 2", "scale:", "expose:", "scale: 010", "scale: 0x10", "scale: 1e3", "scale: 1.000", "image: again",
		`expose: {hostname: ""}`, "expose: {from: []}", "expose: {ports: []}", "expose: {from: 10.0.0.1/8}",
		`command: echo "a b"`, "env: {HOSTS: a,b}", "env: {A: !env B}", "env: {PORT: 1}", `secret-env: {A: "[redacted]"}`,
	} {
		status, output := host.check(t, "applications:\n  web:\n    image: web\n    ports: 8080\n    "+setting+"\n")
		require.Equal(t, 1, status, "%s: %s", setting, output)
		require.Regexp(t, `line \d`, output, setting)
	}
	status, output := host.run(t, "-no-such-flag")
	require.Equal(t, 2, status, output)
}
