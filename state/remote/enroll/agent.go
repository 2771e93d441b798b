package enroll

import (
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/juju/names/v5"

	"github.com/chandler-go/chandler/internal/invalid"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/remote"
)

// networkTimeout bounds a dial, a TLS handshake and a blocked write, which outlast their request.
const networkTimeout = 10 * time.Second

// Agent is an enrolled machine's connection to its controller.
type Agent struct {
	*remote.Client
	// Model and Scope are for the configurations of storage providers and of their provisioner.
	Model state.Model
	Scope state.Scope
}

// NewAgent takes a configuration that [Controller.Enroll] has issued. It makes no request.
func NewAgent(conf agentconf.Config) (*Agent, error) {
	if err := conf.Validate(); err != nil {
		return nil, err
	}
	model := state.Model{Name: conf.Values[modelNameKey], UUID: state.UID(conf.Model.Id()), ControllerUUID: state.UID(conf.Controller.Id())}
	if conf.Tag.Kind() != names.MachineTagKind || model.Validate() != nil {
		return nil, invalid.Errorf("the configuration must have a machine's tag, and its model's name in the value %s", modelNameKey)
	}
	tlsConfig, err := agenttls.NewClientTLSConfig(conf.CACert)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: (&net.Dialer{Timeout: networkTimeout}).DialContext, TLSHandshakeTimeout: networkTimeout, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true,
		HTTP2: &http.HTTP2Config{WriteByteTimeout: networkTimeout},
	}
	config := remote.ClientConfig{HTTPClient: &http.Client{
		Transport: authenticator{transport, conf},
		// The transport would add the password to a redirected request too.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for _, address := range conf.APIAddresses {
		config.URLs = append(config.URLs, (&url.URL{Scheme: "https", Host: address}).String())
	}
	client, err := remote.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Agent{client, model, state.Scope{Machine: conf.Tag.Id()}}, nil
}

// authenticator adds an agent's credentials to each request.
type authenticator struct {
	*http.Transport
	conf agentconf.Config
}

func (a authenticator) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.SetBasicAuth(a.conf.Tag.String(), a.conf.Password().Reveal())
	r.Header.Set(modelNameHeader, a.conf.Values[modelNameKey])
	return a.Transport.RoundTrip(r)
}
