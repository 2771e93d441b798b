package store_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/test/sharedtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func (f fixture) backup() string {
	f.t.Helper()
	var out strings.Builder
	require.NoError(f.t, f.Backup(f.t.Context(), &out))
	return out.String()
}

func restore(t *testing.T, backup string) fixture {
	t.Helper()
	s, err := store.Restore(strings.NewReader(backup), store.Config{})
	require.NoError(t, err)
	return fixture{Store: s, t: t}
}

func TestFollowersBackupHasTheLatestSecretsAndResourcesButNoLeader(t *testing.T) {
	inPair(t, func(t *testing.T, _ *sharedtest.Database, a, b *host) {
		leader := a.lead()
		web := a.addWeb(state.Spec{Image: "v1", SecretEnv: map[string]state.Secret{"KEY": state.NewSecret("s3cret")}}, 1)
		leader.reportUnits(web, state.StatusActive, 1)
		name, err := table[state.Secret, int](a.fixture, "key").Put(t.Context(), store.Resource[state.Secret]{Name: "web", Spec: state.NewSecret("other")})
		require.NoError(t, err)

		restored := restore(t, b.backup())
		require.Equal(t, a.Model(), restored.Model())
		require.Equal(t, "s3cret", restored.get(web).Workload.Spec.SecretEnv["KEY"].Reveal())
		require.True(t, restored.get(web).Stale())
		require.Zero(t, restored.Leadership())
		record, _, err := table[state.Secret, int](restored, "key").Get(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, "other", record.Spec.Reveal())
	})
}

func TestBackupAmongWritesIsOfOneMoment(t *testing.T) {
	f := newFixture(t)
	scaleBoth := func(scale int) error {
		return f.SetApplications(t.Context(), []store.Application{{Name: "a", Spec: new(data()), Scale: scale}, {Name: "b", Spec: spec("v1"), Scale: scale}})
	}
	f.must(scaleBoth(0))
	var writing sync.WaitGroup
	defer writing.Wait()
	for scale := 1; scale < 30; scale++ {
		writing.Wait()
		writing.Go(func() { assert.NoError(t, scaleBoth(scale)) })
		restored := restore(t, f.backup())
		apps := restored.all()
		require.GreaterOrEqual(t, apps[0].Workload.Scale, scale-1)
		require.Equal(t, apps[0].Workload.Scale, apps[1].Workload.Scale)
		require.Len(t, restored.storage(), apps[0].Workload.Scale)
	}
}

func TestBackupThatIsNotReadHoldsUpNoWriteAndFailsWithItsWriter(t *testing.T) {
	f, broken := newFixture(t), errors.New("broken")
	r, w := io.Pipe()
	result := make(chan error)
	go func() { result <- f.Backup(t.Context(), w) }()
	_, err := r.Read(make([]byte, 1))
	require.NoError(t, err)
	f.add("web")
	r.CloseWithError(broken)
	require.ErrorIs(t, <-result, broken)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, f.Backup(ctx, io.Discard), context.Canceled)
}

func TestBackupThatIsCutOrChangedAnywhereIsRefused(t *testing.T) {
	f := newFixture(t)
	f.addWeb(data(), 1)
	backup := []byte(f.backup())
	for i := 1; i < len(backup); i++ {
		_, err := store.Restore(bytes.NewReader(backup[:i]), store.Config{})
		require.ErrorIs(t, err, errors.NotValid)
		require.ErrorContains(t, err, "truncated")
		for _, bit := range []byte{1, 32} {
			changed := slices.Clone(backup)
			changed[i] ^= bit
			_, err = store.Restore(bytes.NewReader(changed), store.Config{})
			require.True(t, errors.Is(err, errors.NotValid) || errors.Is(err, errors.NotSupported), "byte %d: %v", i, err)
		}
	}
}

// endless is a reader that repeats one byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestBadBackupIsRefusedWithItsCause(t *testing.T) {
	f := newFixture(t)
	f.add("web")
	backup := f.backup()
	lines := strings.SplitAfter(backup, "\n")
	header, app, model, spec := lines[0], lines[1], lines[2], lines[3]
	sealed := func(lines ...string) io.Reader {
		text := strings.Join(lines, "")
		return strings.NewReader(fmt.Sprintf("%s{\"records\":%d,\"sha256\":\"%x\"}\n", text, len(lines)-1, sha256.Sum256([]byte(text))))
	}
	for cause, r := range map[string]io.Reader{
		"is empty":                     strings.NewReader(""),
		"is not a Chandler backup":     endless('y'),
		"zero bytes":                   io.MultiReader(strings.NewReader(header), endless(0)),
		"data after its end":           io.MultiReader(strings.NewReader(backup), endless('\n')),
		"fails its checksum":           strings.NewReader(strings.Replace(backup, app, "", 1)),
		"repeats a record":             sealed(header, model, model),
		"0 model records":              sealed(header),
		"its application is not there": sealed(header, model, spec),
		"another model":                sealed(strings.Replace(header, "default", "other", 1), model),
		"unknown kind of record":       sealed(header, model, `{"kind":"lease","id":"leader","value":{}}`+"\n"),
		"unknown kind":                 sealed(header, model, `{"kind":"thing","id":"1","value":{}}`+"\n"),
	} {
		_, err := store.Restore(r, store.Config{})
		require.ErrorIs(t, err, errors.NotValid, cause)
		require.ErrorContains(t, err, cause)
	}

	_, err := store.Restore(strings.NewReader(`{"chandler":"backup","model":[],"format":4}`+"\n"), store.Config{})
	require.ErrorIs(t, err, errors.NotSupported)
	_, err = store.Restore(io.MultiReader(strings.NewReader(header), iotest.ErrReader(io.ErrClosedPipe)), store.Config{})
	require.ErrorIs(t, err, io.ErrClosedPipe)
	_, err = store.Restore(strings.NewReader(backup), store.Config{Model: state.Model{Name: "shop"}})
	require.ErrorContains(t, err, "holds model")
}
