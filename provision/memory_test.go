package provision_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	pt "github.com/chandler-go/chandler/internal/test/rig"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// forgetful leaves all that it can in the engine's memory, and keeps nothing itself.
type forgetful struct{}

func (forgetful) Ensure(_ context.Context, p *pass) error {
	*provision.Remember[string](p) = p.Spec
	return io.EOF
}

func (forgetful) Delete(context.Context, *pass) (bool, error) { return true, nil }

func TestNothingIsKeptOfAHundredThousandRecordsThatHaveGone(t *testing.T) {
	const perRound = 100_000 / pt.LeakRounds
	run(t, func(t *testing.T, r *rig) {
		// Half of them have no hold.
		r.config.Driver, r.config.Settle, r.config.Backoff.Min, r.config.Backoff.Max = forgetful{}, time.Second, time.Hour, time.Hour
		free, err := store.Resources[string, string](r.Store, "free")
		require.NoError(t, err)
		r.start()
		r.config.State = withoutHolds{free}
		r.start()

		tables, made := []*store.Table[string, string]{r.table, free}, 0
		grown := pt.Leak(func() {
			refs := make([]state.Ref, perRound)
			for i := range refs {
				made++
				refs[i], err = tables[i%2].Put(t.Context(), store.Resource[string]{Name: fmt.Sprint(made)})
				require.NoError(t, err)
			}
			r.Pass(0)
			for i, ref := range refs {
				require.NoError(t, tables[i%2].Remove(t.Context(), ref))
			}
			r.Pass(time.Minute)
			r.gone(refs[0])
		})
		require.Less(t, grown, int64(4*perRound), "a record's UID alone takes 36 bytes")
	})
}
