//go:build linux || darwin

package kubehosttest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/mounttest"
)

// importVariable holds a command that loads the archive named by a last argument.
const importVariable = "CHANDLER_TEST_IMPORT_IMAGE"

var image struct {
	once sync.Once
	name string
	err  error
}

// Image returns the example's own image, as its Dockerfile lays it out. The first
// call builds it, with no container engine, and loads it into the cluster.
func (h *Host) Image() string {
	h.t.Helper()
	command := strings.Fields(os.Getenv(importVariable))
	if len(command) == 0 {
		mounttest.Skip(h.t, "needs a way to load an image into the cluster: set "+importVariable+", or run .ci/kube-test node")
	}
	binary, archive := static.Path(h.t), filepath.Join(h.t.TempDir(), "image.tar")
	image.once.Do(func() {
		if image.name, image.err = writeImage(archive, binary); image.err != nil {
			return
		}
		if out, err := exec.Command(command[0], append(command[1:], archive)...).CombinedOutput(); err != nil {
			image.err = fmt.Errorf("$%s: %w\n%s", importVariable, err, out)
		}
	})
	require.NoError(h.t, image.err)
	return image.name
}

// writeImage writes an archive as "docker save" does. The image is tagged by its
// content, so that a cluster which outlives the tests never runs an old one.
func writeImage(path, binary string) (name string, _ error) {
	content, err := os.ReadFile(binary)
	if err != nil {
		return "", err
	}
	var layer, archive bytes.Buffer
	if err := writeTar(&layer, map[string][]byte{"chandler-example": content}); err != nil {
		return "", err
	}
	digest := sha256.Sum256(layer.Bytes())
	name = fmt.Sprintf("localhost/chandler-example:%.6x", digest)
	if err := writeTar(&archive, map[string][]byte{
		"layer.tar": layer.Bytes(),
		"config.json": fmt.Appendf(nil, `{"os": "linux", "architecture": %q,
			"config": {"User": "65532:65532", "Entrypoint": ["/chandler-example"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, digest),
		"manifest.json": fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, name),
	}); err != nil {
		return "", err
	}
	return name, os.WriteFile(path, archive.Bytes(), 0o600)
}

func writeTar(w io.Writer, files map[string][]byte) error {
	archive := tar.NewWriter(w)
	for name, content := range files {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return archive.Close()
}
