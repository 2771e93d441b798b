package main

import (
	"context"
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const (
	// mainVariable makes the test binary run as the operator.
	mainVariable = "CHANDLER_TEST_RUN_OPERATOR"
	timeout      = 2 * time.Minute
)

var minKillCount = flag.Int("kills", 15, "the minimum number of times to kill the operator")

func TestMain(m *testing.M) {
	if os.Getenv(mainVariable) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// fixture is a namespace on a cluster that has the example's manifests.
type fixture struct {
	t                                   *testing.T
	adminKubeconfig, operatorKubeconfig string
	namespace, directory                string
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, adminKubeconfig: os.Getenv("CHANDLER_TEST_KUBECONFIG"), namespace: fmt.Sprint("operator-", rand.Uint32()), directory: t.TempDir()}
	if f.adminKubeconfig == "" {
		t.Skip("needs a cluster: set CHANDLER_TEST_KUBECONFIG, or run .ci/kube-test")
	}
	f.runKubectl("", "create", "namespace", f.namespace)
	t.Cleanup(func() { f.runKubectl("", "delete", "namespace", f.namespace, "--wait=false") })
	f.runKubectl("", "apply", "--namespace=default", "--filename=crd.yaml", "--filename=rbac.yaml")
	t.Cleanup(func() { f.runKubectl("", "delete", "--namespace=default", "--filename=rbac.yaml") })
	require.Eventually(t, func() bool { return f.makeCommand("get", "accounts").Run() == nil }, timeout, 100*time.Millisecond)

	config, err := clientcmd.LoadFromFile(f.adminKubeconfig)
	require.NoError(t, err)
	require.NoError(t, clientcmd.ResolveLocalPaths(config))
	token := f.runKubectl("", "create", "token", "--namespace=default", "account-operator")
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{config.Contexts[config.CurrentContext].AuthInfo: {Token: token}}
	f.operatorKubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, f.operatorKubeconfig))
	return f
}

func (f *fixture) makeCommand(arguments ...string) *exec.Cmd {
	command := exec.Command("kubectl", append([]string{"--kubeconfig=" + f.adminKubeconfig, "--namespace=" + f.namespace}, arguments...)...)
	command.Stderr = f.t.Output()
	return command
}

func (f *fixture) runKubectl(input string, arguments ...string) string {
	f.t.Helper()
	command := f.makeCommand(arguments...)
	command.Stdin = strings.NewReader(input)
	output, err := command.Output()
	require.NoError(f.t, err, "kubectl %s", arguments)
	return strings.TrimSpace(string(output))
}

// runOperator runs the operator until ctx ends, and then sends it SIGKILL.
func (f *fixture) runOperator(ctx context.Context) {
	command := exec.CommandContext(ctx, os.Args[0], "-directory", f.directory)
	command.Env = append(os.Environ(), mainVariable+"=1", "KUBECONFIG="+f.operatorKubeconfig)
	command.Stderr = f.t.Output()
	err := command.Run()
	assert.Error(f.t, ctx.Err(), "the operator exited by itself: %v", err)
}

// readFiles returns the lines of the accounts' files.
func (f *fixture) readFiles() (lines []string) {
	paths, err := filepath.Glob(filepath.Join(f.directory, "*"))
	require.NoError(f.t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(f.t, err)
		lines = append(lines, strings.TrimSpace(string(content)))
	}
	return lines
}

// readPasswords returns the password in each Account's Secret, by the Account's name.
func (f *fixture) readPasswords() map[string]string {
	const template = `{range .items[*]}{.metadata.ownerReferences[0].name} {.data.status\.password}{"\n"}{end}`
	passwords := map[string]string{}
	for line := range strings.Lines(f.runKubectl("", "get", "secrets", "--output=jsonpath="+template)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			password, err := base64.StdEncoding.DecodeString(fields[1])
			require.NoError(f.t, err)
			passwords[fields[0]] = string(password)
		}
	}
	return passwords
}

func makeManifest(names []string, usernamePrefix string) string {
	var manifest strings.Builder
	for _, name := range names {
		fmt.Fprintf(&manifest, "---\n{apiVersion: chandler.example/v1, kind: Account, metadata: {name: %s}, spec: {username: %s}}\n", name, usernamePrefix+name)
	}
	return manifest.String()
}

func TestKubectlWorksThroughKill9AtRandomMoments(t *testing.T) {
	f := newFixture(t)
	var (
		killCount atomic.Int32
		killer    sync.WaitGroup
	)
	ctx, stopKilling := context.WithCancel(t.Context())
	defer killer.Wait()
	defer stopKilling()
	killer.Go(func() {
		// One lifetime in eight is long, so that a slow machine also makes progress.
		for random := rand.New(rand.NewPCG(1, 1)); ctx.Err() == nil; {
			lifetime := time.Duration(random.Int64N(int64(500 * time.Millisecond)))
			if killCount.Add(1)%8 == 0 {
				lifetime *= 10
			}
			lifeCtx, cancel := context.WithTimeout(ctx, lifetime)
			f.runOperator(lifeCtx)
			cancel()
		}
	})
	waitUntilReady := func() {
		f.runKubectl("", "wait", "--for=condition=Ready", "accounts", "--all", "--timeout="+timeout.String())
	}

	f.runKubectl("", "apply", "--filename=account.yaml")
	waitUntilReady()
	aliceLine := "alice:" + f.readPasswords()["alice"]
	for round := 0; round == 0 || int(killCount.Load()) < *minKillCount; round++ {
		var names []string
		for i := range 8 {
			names = append(names, fmt.Sprintf("user%d-%d", round, i))
		}
		f.runKubectl(makeManifest(names, ""), "apply", "--filename=-")
		waitUntilReady()
		passwords := f.readPasswords()
		f.runKubectl(makeManifest(names, "new-"), "apply", "--filename=-")
		waitUntilReady()

		expected := []string{aliceLine}
		for _, name := range names {
			require.NotEmpty(t, passwords[name])
			expected = append(expected, "new-"+name+":"+passwords[name])
		}
		require.ElementsMatch(t, expected, f.readFiles(), "each file must have the new username and the first published password")
		f.runKubectl(makeManifest(names, ""), "delete", "--filename=-", "--timeout="+timeout.String())
		require.Equal(t, []string{aliceLine}, f.readFiles())
	}

	// The role also covers a reference to a Secret, its watch, and Events.
	f.runKubectl("", "patch", "account/alice", "--type=merge", "--patch", `{"spec": {"password": {"secretKeyRef": {"name": "chosen", "key": "password"}}}}`)
	stopKilling()
	killer.Wait()
	lastCtx, stop := context.WithCancel(t.Context())
	defer stop()
	killer.Go(func() { f.runOperator(lastCtx) })
	f.runKubectl("", "wait", "--for=condition=Ready=False", "account/alice", "--timeout="+timeout.String())
	f.runKubectl("", "create", "secret", "generic", "chosen", "--from-literal=password=chosen-password")
	waitUntilReady()
	require.Equal(t, []string{"alice:chosen-password"}, f.readFiles())
	f.runKubectl("", "delete", "--filename=account.yaml", "--timeout="+timeout.String())
	require.Empty(t, f.readFiles())
	require.Contains(t, f.runKubectl("", "get", "events", "--field-selector=involvedObject.name=alice"), "removing")
	t.Logf("killed the operator %d times", killCount.Load())
}
