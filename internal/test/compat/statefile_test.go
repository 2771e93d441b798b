package compat_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The passwords that every fixture accepts.
var passwords = []state.Secret{state.NewSecret("the old password"), state.NewSecret("the new password")}

// contents is all that a host can read of a store.
type contents struct {
	Model        state.Model
	Operator     state.ModelOperator
	Applications []store.ApplicationStatus
	// Visible says which applications provisioners see.
	Visible []bool
	// Given is what the units provisioner reads, where that differs from what the host wants.
	Given    map[string]state.Workload
	Logins   []state.Record[state.Credentials, []int]
	Storage  []state.Storage
	Released []state.Released
	// Resources has those of every kind, and Accounts the values of a kind that has a version.
	Resources []store.ResourceStatus
	Accounts  []state.Record[state.Credentials, state.Credentials]
	// AcceptsAgent says that agentName has its password.
	AcceptsAgent bool
	// Secrets are those that JSON hides in the rest.
	Secrets map[string]string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func loginsOf(s *store.Store) *store.Table[state.Credentials, []int] {
	return must(store.Resources[state.Credentials, []int](s, "logins"))
}

// agentName is the agent that has the first of passwords, from format 3 on.
const agentName = "machine-0"

func openAccounts(s *store.Store) *store.Table[state.Credentials, state.Credentials] {
	return must(store.Resources(s, "accounts", store.ResourceOptions[state.Credentials, state.Credentials]{Version: 2}))
}

// listFixtures returns the paths in testdata that match pattern, of which there must be one.
func listFixtures(t *testing.T, pattern string) []string {
	paths := must(filepath.Glob(filepath.Join("testdata", pattern)))
	require.NotEmpty(t, paths)
	return paths
}

// copyStateFile returns the path of a copy of the state file in directory.
func copyStateFile(t *testing.T, directory string) string {
	path := filepath.Join(t.TempDir(), "state.db")
	require.NoError(t, os.WriteFile(path, must(os.ReadFile(filepath.Join(directory, "state.db"))), 0o600))
	return path
}

func (c *contents) noteSecrets(of string, spec *state.Spec) {
	if spec == nil {
		return
	}
	c.Secrets[of+" pull"] = spec.Pull.Password.Reveal()
	for name, secret := range spec.SecretEnv {
		c.Secrets[of+" "+name] = secret.Reveal()
	}
	for name, secret := range spec.SecretFiles {
		c.Secrets[of+" file "+name] = secret.Reveal()
	}
}

func dump(t *testing.T, s *store.Store) []byte {
	t.Helper()
	ctx := t.Context()
	operator, _, err := s.ModelOperator().ModelOperator(ctx)
	require.NoError(t, err)
	c := contents{
		Model: s.Model(), Operator: operator,
		Applications: must(s.Applications(ctx)), Storage: must(s.StorageRecords(ctx)), Released: must(s.ReleasedStorage(ctx)),
		Given: map[string]state.Workload{}, Secrets: map[string]string{"operator pull": operator.Info.Pull.Password.Reveal()},
	}
	for _, app := range c.Applications {
		given, visible, err := s.Units().Workload(ctx, app.Ref)
		require.NoError(t, err)
		c.Visible = append(c.Visible, visible)
		c.noteSecrets(app.Ref.String(), app.Workload.Spec)
		if given.Stable != nil {
			c.noteSecrets("stable "+app.Ref.Name, &given.Stable.Spec)
		}
		if app.Pending || given.Stable != nil {
			c.Given[app.Ref.Name] = given
			c.noteSecrets("given to "+app.Ref.Name, given.Spec)
		}
	}
	for _, status := range must(loginsOf(s).List(ctx)) {
		login, _, err := loginsOf(s).Get(ctx, status.Ref)
		require.NoError(t, err)
		c.Logins, c.Secrets["login "+login.Ref.Name] = append(c.Logins, login), login.Spec.Password.Reveal()
	}
	for _, status := range must(openAccounts(s).List(ctx)) {
		account, _, err := openAccounts(s).Get(ctx, status.Ref)
		require.NoError(t, err)
		account.Paused = false // It depends on what is stale. Resources has the stored pause.
		c.Accounts = append(c.Accounts, account)
		c.Secrets["account "+account.Ref.Name] = account.Spec.Password.Reveal() + " " + account.Report.Observed.Password.Reveal()
	}
	c.Resources, c.AcceptsAgent = must(s.ResourceRecords(ctx)), must(s.CheckAgentPassword(ctx, agentName, passwords[0]))
	// These are derived, and their wording may change.
	for i := range c.Resources {
		c.Resources[i].Status = state.Status{}
	}
	for i := range c.Applications {
		c.Applications[i].Summary, c.Applications[i].Resources = state.Status{}, nil
	}
	return append(must(json.MarshalIndent(c, "", "\t")), '\n')
}

// flattenJSON maps each path to its value, so that fields which a later release adds do no harm.
func flattenJSON(text []byte) map[string]string {
	leaves, decoder := map[string]string{}, json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var (
		root  any
		visit func(path string, value any)
	)
	visit = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			if len(value) == 0 {
				leaves[path] = "{}"
			}
			for name, field := range value {
				visit(path+"."+name, field)
			}
		case []any:
			leaves[path] = fmt.Sprint(len(value), " items")
			for index, item := range value {
				visit(fmt.Sprintf("%s[%d]", path, index), item)
			}
		default:
			leaves[path] = fmt.Sprintf("%#v", value)
		}
	}
	must(0, decoder.Decode(&root))
	visit("", root)
	return leaves
}

// requireWhole compares a store with what the release read from the fixture.
func requireWhole(t *testing.T, s *store.Store, fixture string) {
	t.Helper()
	got := flattenJSON(dump(t, s))
	for path, value := range flattenJSON(must(os.ReadFile(filepath.Join(fixture, "contents.json")))) {
		// What is stale, and so what a start waits for, belongs to a run and is not stored.
		if !strings.HasSuffix(path, ".Stale") && !strings.Contains(path, ".StartAfter") {
			require.Equal(t, value, got[path], path)
		}
	}
	requireStoredFields(t, s, fixture)
	for _, password := range passwords {
		assert.True(t, must(s.ModelOperator().CheckPassword(t.Context(), password)))
	}
	assert.False(t, must(s.ModelOperator().CheckPassword(t.Context(), state.NewSecret("another"))))
}

// rewriteApplications changes each living application and changes it back, which moves it
// to the newest format. It calls before ahead of each write.
func rewriteApplications(s *store.Store, before func()) error {
	const hold state.Hold = "passing"
	ctx := context.Background()
	apps, err := s.Applications(ctx)
	for _, app := range apps {
		if _, visible, _ := s.Units().Workload(ctx, app.Ref); visible && app.Life == state.Alive {
			before()
			err = cmp.Or(err, s.Units().HoldWorkload(ctx, app.Ref, hold))
			before()
			err = cmp.Or(err, s.Units().LiftWorkloadHold(ctx, app.Ref, hold))
		}
	}
	return err
}

func TestEveryReleasedStateFileOpensWholeAndStaysSoWhenWritten(t *testing.T) {
	for _, fixture := range listFixtures(t, "format-*") {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			path := copyStateFile(t, fixture)
			for range 2 {
				s := must(boltstore.Open(path, store.Config{}))
				requireWhole(t, s, fixture)
				require.NoError(t, rewriteApplications(s, func() {}))
				// Enough to have the log cleaned, which moves every record.
				for range 100 {
					spec := state.Spec{Image: "scratch", Command: []string{strings.Repeat("x", 8000)}}
					app := must(s.AddApplication(t.Context(), store.Application{Name: "passing", Spec: &spec}))
					require.NoError(t, s.RemoveApplication(t.Context(), app))
				}
				require.NoError(t, s.Close())
			}
		})
	}
}
