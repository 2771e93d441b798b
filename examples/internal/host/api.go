package host

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/host/web"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// api is where the host takes its owner's commands and, if it has an agent, that one's logins.
type api struct {
	dataDirectory string
	logger        *slog.Logger
	// listener is served with TLS.
	listener net.Listener
	// ca is nil if replicas share it, and so keep it in State.
	ca *agenttls.Authority
	// token is the owner's password for this process.
	token state.Secret
}

// openAPIUnlessDiskIsFull sets h.api, whose listener the caller closes, and h.operator if
// agent is not nil. It sets neither if the disk is full.
func (h *host) openAPIUnlessDiskIsFull(ctx context.Context, agent *Agent) error {
	err := h.openAPI(ctx, agent)
	if !datadir.IsDiskFull(err) {
		return err
	}
	// Only a host that runs can remove what has filled the disk.
	h.out.Printf("commands such as status cannot reach this host; free some disk space, and restart it: %v", err)
	if agent != nil {
		h.out.Printf("running without the model's agent; free some disk space, and restart the host: %v", err)
	}
	return nil
}

// openAPI listens, and tells the host's owner and State where. agent may be nil.
func (h *host) openAPI(ctx context.Context, agent *Agent) (err error) {
	a := &api{dataDirectory: h.Path, logger: h.logger.With("worker", "login"), token: state.NewSecret(rand.Text())}
	if err := datadir.MakeLoginDirectory(h.Path); err != nil {
		return err
	}
	var at netip.AddrPort
	switch {
	case agent == nil:
		a.ca, err = newTemporaryCA()
	case !h.Store.IsShared():
		a.ca, err = agenttls.OpenAuthority(datadir.CAPath(h.Path))
		at = agent.Listen
	default:
		at = agent.Listen
	}
	if err != nil {
		return err
	}
	last, _ := datadir.ReadContact(h.Path) // Without it, only the port is lost.
	if a.listener, err = listenForLogins(at, last.Address.Port()); err != nil {
		return errors.Annotate(err, "-login")
	}
	var op *operator
	if agent != nil {
		op = &operator{agent: *agent, records: h.Store, logger: a.logger, shared: h.Store.IsShared(), address: a.address()}
		_, err = op.advertise(ctx, nil)
	}
	if err == nil {
		err = a.writeContact(a.ca)
	}
	if err != nil {
		_ = a.listener.Close()
		return err
	}
	h.api, h.operator = a, op
	return nil
}

// newTemporaryCA lasts for one run. That is enough with no agent, since each command reads the
// certificate again.
func newTemporaryCA() (*agenttls.Authority, error) {
	content, err := agenttls.NewAuthorityPEM()
	if err != nil {
		return nil, err
	}
	return agenttls.ParseAuthority(content)
}

// listenForLogins takes any free port unless at has one. It prefers the last,
// since another would restart an agent that has outlived the host.
func listenForLogins(at netip.AddrPort, last uint16) (net.Listener, error) {
	if !at.Addr().IsValid() {
		at = netip.AddrPortFrom(loopback, at.Port())
	}
	if at.Port() == 0 {
		if listener, err := net.Listen("tcp", netip.AddrPortFrom(at.Addr(), last).String()); err == nil {
			return listener, nil
		}
	}
	return net.Listen("tcp", at.String())
}

// address is where the API is reached from this machine.
func (a *api) address() netip.AddrPort {
	at := a.listener.Addr().(*net.TCPAddr).AddrPort()
	if at.Addr().IsUnspecified() {
		return netip.AddrPortFrom(loopback, at.Port())
	}
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// writeContact takes nil for a CA that is not known yet.
func (a *api) writeContact(ca *agenttls.Authority) error {
	c := datadir.Contact{Address: a.address(), Token: a.token.Reveal()}
	if ca != nil {
		c.CACert = ca.Cert()
	}
	return c.Write(a.dataDirectory)
}

func (h *host) serveAPI(ctx context.Context) (err error) {
	ca := h.api.ca
	if ca == nil {
		if ca, err = datadir.WaitForCA(ctx, h.Store); err != nil {
			return err
		}
		if err := h.api.writeContact(ca); err != nil {
			return err
		}
	}
	config, err := ca.ServerConfig()
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	for route, run := range h.listCommandHandlers() {
		mux.Handle("POST "+string(route), h.api.requireOwnerToken(ctx, run))
	}
	if h.operator != nil {
		mux.HandleFunc("POST "+string(login.Login), h.operator.serveLogin)
	}
	return web.ServeWith(ctx, tls.NewListener(h.api.listener, config), mux, func(server *http.Server) {
		// There is no WriteTimeout, since a log may be followed for days, or read in a pager.
		server.ReadTimeout, server.MaxHeaderBytes = 10*time.Second, maxLoginSize
		// Anyone can fail a handshake, so that is not worth printing.
		server.ErrorLog = slog.NewLogLogger(h.api.logger.Handler(), slog.LevelDebug)
	})
}
