package worker_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker"
)

// The graphs are larger than those of the model's own test, so that searches are
// cut short and ranks are relied on.
func TestExactlyTheNeedsThatCloseACycleAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, names := rand.New(rand.NewPCG(1, 2)), numberedNames(30)
		s, m := supervise(t, worker.SupervisorConfig{}), model{children: map[string]*modelChild{}}
		cycles := 0
		for range 20_000 {
			c := worker.Child{Name: names[random.IntN(len(names))], Run: idle}
			for range random.IntN(4) {
				c.Needs = append(c.Needs, names[random.IntN(len(names))])
			}
			var err error
			switch {
			case m.children[c.Name] == nil:
				err = s.Add(c)
			case random.IntN(3) > 0:
				err = s.Replace(t.Context(), c)
			default:
				require.NoError(t, s.Remove(t.Context(), c.Name))
				delete(m.children, c.Name)
				continue
			}
			if m.reaches(c.Needs, c.Name) {
				require.ErrorContains(t, err, "cycle")
				cycles++
			} else {
				require.NoError(t, err)
				m.children[c.Name] = &modelChild{modelSpec: modelSpec{Needs: c.Needs}}
			}
		}
		require.Greater(t, cycles, 1000)
	})
}
