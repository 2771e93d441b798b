package modelagent

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/worker"
)

func TestAgentTriesEachAddressAndFindsALostHostAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			hostAddress  atomic.Value
			good, failed atomic.Int64
		)
		hostAddress.Store("b:1")
		var printed strings.Builder
		a := &agent{conf: agentconf.Config{APIAddresses: []string{"a:1", "b:1", "c:1"}}, out: console.New(&printed)}
		a.login = func(_ context.Context, conf agentconf.Config, address string) error {
			assert.IsIncreasing(t, conf.APIAddresses, "the host compares them with its own")
			if address != hostAddress.Load() {
				failed.Add(1)
				return errors.New("no answer")
			}
			good.Add(1)
			return nil
		}
		w := worker.Go(a.stayLoggedIn)
		defer func() { assert.NoError(t, worker.Stop(w)) }()

		synctest.Sleep(3 * LoginInterval)
		assert.EqualValues(t, 4, good.Load())
		assert.EqualValues(t, 1, failed.Load(), "an address that works is kept")

		hostAddress.Store("")
		synctest.Sleep(time.Hour)
		assert.False(t, a.loggedIn.Load())
		hostAddress.Store("c:1")
		synctest.Sleep(LoginInterval)
		assert.True(t, a.loggedIn.Load())
		assert.Equal(t, 3, strings.Count(printed.String(), "\n"), "only changes are logged:\n%s", printed.String())
	})
}
