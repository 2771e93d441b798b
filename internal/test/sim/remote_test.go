package sim

import (
	"cmp"
	"flag"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state/remote"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/units"
)

// views are the States of one process.
type views struct {
	units    units.State
	storage  storage.State
	firewall interface {
		firewall.State
		firewall.Holder
	}
	modelOperator modeloperator.State
	entries       provision.State[entry, string]
}

func (w *world) getViews() views {
	if c := w.agent.client; c != nil {
		return views{c.Units(), c.Storage(), c.Firewall(), c.ModelOperator(), c.Resources[entry, string]("dns")}
	}
	s := w.provisioned()
	return views{s.Units(), s.Storage(), s.Firewall(), s.ModelOperator(), entriesOf(s)}
}

// remoteAgent is the transport between the provisioners and the store.
type remoteAgent struct {
	server *httptest.Server
	client *remote.Client
}

// restartAgent opens a new session, unless the world has stopped reopening State.
func (w *world) restartAgent() (err error) {
	a := &w.agent
	if a.server == nil {
		grant := remote.Grant{
			Store: w.store, Agent: "agent", Kinds: []string{"dns"}, Provisioners: []store.Provisioner{store.Units, store.Storage, store.Firewall, store.ModelOperator},
		}
		// Keep-alives are rare, since a run lasts for many minutes.
		handler, err := remote.NewHandler(remote.HandlerConfig{KeepAlive: time.Hour, Logger: quiet, Authorize: func(*http.Request) (remote.Grant, error) { return grant, nil }})
		if err != nil {
			return err
		}
		a.server = httptest.NewTestServer(w.t, handler)
		a.server.EnableHTTP2 = true
		w.t.Cleanup(func() { require.NoError(w.t, a.client.Close()) })
	} else if !w.reopens {
		return nil
	} else if err := a.client.Close(); err != nil {
		return err
	}
	if a.client, err = remote.NewClient(remote.ClientConfig{URLs: []string{"https://controller"}, HTTPClient: a.server.Client(), Logger: quiet}); err != nil {
		return err
	}
	// The first call opens the session, which makes the previous one's reports stale.
	_, _, err = a.client.ModelOperator().ModelOperator(w.ctx)
	return err
}

var remoteStride = flag.Int("remote", 0, "make one run in so many through state/remote (default 23, or 460 under the race detector)")

func TestScenariosEndAsWellThroughARemoteAgent(t *testing.T) {
	sweepAll(t, cmp.Or(*remoteStride, 23*sweepStride()), setup{isRemote: true})
}
