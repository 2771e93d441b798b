package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/hosttest"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage/storagedir"
)

func TestKeyFileEncryptsTheModelsAndOnlyADamagedOneIsDropped(t *testing.T) {
	t.Parallel()
	keyPath := filepath.Join(t.TempDir(), "keys")
	require.NoError(t, os.WriteFile(keyPath, []byte(strings.Repeat("A", 43)+"="), 0o600))
	c := &replica{t: t, directory: newShortDirectory(t), flags: []string{"-listen", hosttest.FreePort(t).String(), "-key-file", keyPath}}
	c.start()
	c.call("PUT", "/models/shop")
	status, body := c.send("DELETE", "/damaged-models/shop")
	assert.Equal(t, http.StatusBadRequest, status, body)

	damagedPath := filepath.Join(c.directory, "models", "blog.db")
	require.NoError(t, os.WriteFile(damagedPath, []byte("not a state file"), 0o600))
	c.call("DELETE", "/damaged-models/blog")
	assert.NoFileExists(t, damagedPath)

	c.kill()
	_, err := boltstore.Open(filepath.Join(c.directory, "models", "shop.db"), store.Config{})
	assert.ErrorIs(t, err, store.ErrKeyRequired)
}

func TestModelsAndAgentsComeAndGo(t *testing.T) {
	t.Parallel()
	c := &replica{t: t, directory: newShortDirectory(t), flags: []string{"-listen", hosttest.FreePort(t).String()}}
	c.start()
	startAgent := func(confPath string) *process { return c.namespace.startProcess(t, agentProgram.Path(t), confPath) }
	directories, agents := map[string]string{}, map[string]*process{}
	for _, model := range []string{"blog", "shop"} {
		c.call("PUT", "/models/"+model)
		c.call("PUT", "/models/"+model+"/machines/0/storage/data")
		directories[model] = t.TempDir()
		agents[model] = startAgent(c.enroll(model, 0, directories[model]))
	}
	assert.Regexp(t, `^blog \S+\nshop \S+\n$`, c.call("GET", "/models"))
	for model, directory := range directories {
		assert.True(t, strings.HasPrefix(c.waitForStatus(model, "data", "attached"), directory))
	}
	status, body := c.send("PUT", "/models/Shop")
	assert.Equal(t, http.StatusBadRequest, status, body)

	successor := startAgent(filepath.Join(directories["shop"], "agent.conf"))
	assert.Equal(t, 1, agents["shop"].waitForExit(t))
	assert.Contains(t, agents["shop"].readLog(), "is fenced by a later session")

	// The agent's password outlasts the start of the removal, and not the model.
	c.call("DELETE", "/models/shop")
	assert.Regexp(t, `^blog \S+\n$`, c.call("GET", "/models"))
	assert.Empty(t, c.call("PUT", "/models/shop"))
	successor.waitForLog(t, "refused the credentials")

	c.call("DELETE", "/models/blog/machines/0")
	c.waitForStatus("blog", "data", "waiting")
	agents["blog"].waitForLog(t, "refused the credentials")
	replacement := startAgent(c.enroll("blog", 0, directories["blog"]))
	c.waitForStatus("blog", "data", "attached")

	for _, p := range []*process{c.process, replacement} {
		require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
		assert.Zero(t, p.waitForExit(t))
	}
}

// controllerAddress exists only in the test's namespaces.
const controllerAddress = "10.99.0.1"

// machine is an agent in a network namespace, with a link to the controller's.
type machine struct {
	*process
	namespace namespace
	confPath  string
}

func TestAgentsSurvivePartitionsAndKill9(t *testing.T) {
	t.Parallel()
	for name, replicaCount := range map[string]int{"OnStateFiles": 1, "OnPostgreSQL": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := newNamespace(t)
			hub.runIP(t, "link set lo up")
			hub.runIP(t, "address add %s/32 dev lo", controllerAddress)
			replicas := startReplicas(t, hub, replicaCount)
			c := replicas[len(replicas)-1]
			c.call("PUT", "/models/shop")
			machines := []*machine{newMachine(t, hub, 0), newMachine(t, hub, 1)}
			startAgent := func(m *machine) { m.process = m.namespace.startProcess(t, agentProgram.Path(t), m.confPath) }
			addStorage := func(index int, name string) {
				c.call("PUT", fmt.Sprintf("/models/shop/machines/%d/storage/%s", index, name))
			}
			paths := map[string]string{}
			waitForAttachment := func(index int, name string) {
				t.Helper()
				paths[name] = c.waitForStatus("shop", name, "attached")
				require.True(t, strings.HasPrefix(paths[name], filepath.Dir(machines[index].confPath)), paths[name])
			}
			for index, name := range []string{"first", "second"} {
				machines[index].confPath = c.enroll("shop", index, t.TempDir())
				startAgent(machines[index])
				addStorage(index, name)
				waitForAttachment(index, name)
				require.NoError(t, os.WriteFile(filepath.Join(paths[name], "data"), []byte(name), 0o600))
			}

			t.Log("machine 0 is partitioned, and machine 1 continues")
			hub.runIP(t, "link set machine0 down")
			addStorage(0, "delayed")
			c.waitForStatus("shop", "first", "waiting")
			machines[0].waitForLog(t, "lost the session")
			addStorage(1, "temporary")
			waitForAttachment(1, "temporary")
			hub.runIP(t, "link set machine0 up")
			waitForAttachment(0, "delayed")

			t.Log("an agent is killed, and finds a removal when it restarts")
			machines[1].kill()
			c.waitForStatus("shop", "second", "waiting")
			c.call("DELETE", "/models/shop/storage/temporary")
			require.DirExists(t, paths["temporary"])
			startAgent(machines[1])
			c.waitForStatus("shop", "temporary", "absent")
			require.NoDirExists(t, paths["temporary"])

			t.Log("each replica is killed in turn, right after an edit")
			for i, killed := range replicas {
				name := "during" + fmt.Sprint(i)
				addStorage(0, name)
				killed.kill()
				if c = replicas[(i+1)%len(replicas)]; c == killed {
					c.start()
				}
				waitForAttachment(0, name)
				waitForAttachment(1, "second")
				if killed.hasExited() {
					killed.start()
				}
			}

			for index, name := range []string{"first", "second"} {
				waitForAttachment(index, name)
				content, err := os.ReadFile(filepath.Join(paths[name], "data"))
				require.NoError(t, err)
				assert.Equal(t, name, string(content))
				assert.False(t, machines[index].hasExited())
				stored, err := storagedir.List(filepath.Join(filepath.Dir(machines[index].confPath), "storage"))
				require.NoError(t, err)
				assert.Len(t, stored, []int{2 + replicaCount, 1}[index], "storage was duplicated or leaked")
			}
		})
	}
}

func newMachine(t *testing.T, hub namespace, index int) *machine {
	m := &machine{namespace: newNamespace(t)}
	hub.runIP(t, "link add machine%d type veth peer name uplink netns %d", index, m.namespace)
	hub.runIP(t, "address add 10.0.%[1]d.1/24 dev machine%[1]d", index)
	hub.runIP(t, "link set machine%d up", index)
	m.namespace.runIP(t, "address add 10.0.%d.2/24 dev uplink", index)
	m.namespace.runIP(t, "link set uplink up")
	m.namespace.runIP(t, "route add default via 10.0.%d.1", index)
	return m
}

// startReplicas uses PostgreSQL if there is more than one.
func startReplicas(t *testing.T, hub namespace, count int) (replicas []*replica) {
	addresses := []string{controllerAddress + ":17070", controllerAddress + ":17071"}[:count]
	flags := []string{"-keepalive", "1s", "-advertise", strings.Join(addresses, ",")}
	if count > 1 {
		flags = append(flags, "-postgres", forwardDatabase(t, pgtest.New(t, "fsync=off").Database(t)))
	}
	authority, err := agenttls.NewAuthorityPEM()
	require.NoError(t, err)
	for _, address := range addresses {
		r := &replica{t: t, namespace: hub, directory: newShortDirectory(t), flags: append([]string{"-listen", address}, flags...)}
		require.NoError(t, os.WriteFile(filepath.Join(r.directory, "ca.pem"), authority, 0o600))
		r.start()
		replicas = append(replicas, r)
	}
	return replicas
}
