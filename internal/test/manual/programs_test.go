//go:build linux || darwin

package manual

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// goTool runs the go command on files, which then import this module's packages.
func goTool(t *testing.T, files map[string]string, args ...string) string {
	t.Helper()
	dir := t.TempDir()
	for name, code := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(code), 0o644))
		args = append(args, filepath.Join(dir, name))
	}
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestReadmesProgramRunsAsItStands(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "sleeper is running\n", goTool(t, map[string]string{"main.go": blocks(t, "README.md", "go")[0]}, "run"))
}

// tutorial returns the files of its first version, by the names in their first lines, and
// the cloud.go of its second.
func tutorial(t *testing.T) (files map[string]string, kubernetes string) {
	t.Helper()
	files = map[string]string{}
	for _, code := range blocks(t, "docs/tutorial.md", "go") {
		first, _, _ := strings.Cut(code, "\n")
		files[strings.TrimPrefix(first, "// ")] = code
	}
	const second = "cloud.go, for Kubernetes"
	kubernetes = files[second]
	delete(files, second)
	return files, kubernetes
}

func TestTutorialsTestPasses(t *testing.T) {
	t.Parallel()
	files, _ := tutorial(t)
	assert.Contains(t, goTool(t, files, "test", "-v"), "--- PASS: TestWebComesUp")
}

func TestTutorialCompilesForKubernetes(t *testing.T) {
	t.Parallel()
	files, kubernetes := tutorial(t)
	files["cloud.go"] = kubernetes
	assert.Empty(t, goTool(t, files, "vet"))
}

func TestTutorialsHostServesAndStops(t *testing.T) {
	t.Parallel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := free.Addr().String()
	_, port, _ := strings.Cut(address, ":")
	files, _ := tutorial(t)
	files["main.go"] = strings.Replace(files["main.go"], "18080", port, 1)
	delete(files, "host_test.go")
	host := exec.CommandContext(t.Context(), "./shop")
	host.Dir = t.TempDir()
	goTool(t, files, "build", "-o", filepath.Join(host.Dir, "shop"))

	out, err := host.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, free.Close())
	require.NoError(t, host.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "web is at ["+address+"]\n", line)

	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Regexp(t, `^web/[01] is process \d+ and has /.*/storage/web-data-`, string(body))
	require.NoError(t, host.Process.Signal(os.Interrupt))
	require.NoError(t, host.Wait())
}
