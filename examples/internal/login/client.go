// Package login is what both ends of a host's login API share: the routes and the client.
//
// Every call is a POST of a [Request] over TLS, with basic authentication. A client
// sends nothing until the server has shown a certificate from the host's own CA.
package login

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/modeloperator/agenttls"
	"github.com/chandler-go/chandler/state"
)

// Route is a path of the API.
type Route string

// The agent calls Login. The others are for the host's owner, through [Client.Command].
const (
	Login     Route = "/login"
	Rotate    Route = "/rotate"
	Advertise Route = "/advertise"
	Plan      Route = "/plan"
	Confirm   Route = "/confirm"
	Pause     Route = "/pause"
	Resume    Route = "/resume"
	Restart   Route = "/restart"
	Logs      Route = "/logs"
	Status    Route = "/status"
)

// Request is the body of a call.
type Request struct {
	// Addresses are, for Login, those that the agent was given and, for Advertise,
	// those to give it.
	Addresses []string `json:"addresses"`

	// Application is a name, for Pause, Resume, Restart and Logs.
	Application string            `json:"application,omitempty"`
	Logs        broker.LogOptions `json:"logs,omitzero"`

	// File is the content of a model file, for Plan. FileName is for errors.
	File     []byte `json:"file,omitempty"`
	FileName string `json:"fileName,omitempty"`

	// EditID names the edit of the model file, for Confirm.
	EditID string `json:"editID,omitempty"`

	// Wait is how long Status waits for the model to converge, and All has it list
	// every application.
	Wait time.Duration `json:"wait,omitempty"`
	All  bool          `json:"all,omitempty"`
}

const (
	timeout   = 5 * time.Second
	maxAnswer = 4096
)

// Client calls one host as one user.
type Client struct {
	CACert   string
	User     string
	Password state.Secret
}

// AsAgent logs in at one address with an agent's configuration.
func AsAgent(ctx context.Context, conf agentconf.Config, address string) error {
	client := Client{CACert: conf.CACert, User: conf.Tag.String(), Password: conf.Password()}
	_, err := client.Call(ctx, address, Login, Request{Addresses: conf.APIAddresses})
	return err
}

// Call returns the host's answer, a line of text. It fails with Unauthorized if the
// host refuses the user or the password.
func (c Client) Call(ctx context.Context, address string, route Route, request Request) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := c.post(ctx, address, route, request)
	if err != nil {
		return "", err
	}
	return readLine(body)
}

// readLine reads a short body, and closes it.
func readLine(body io.ReadCloser) (string, error) {
	defer func() { _ = body.Close() }()
	text, err := io.ReadAll(io.LimitReader(body, maxAnswer))
	return strings.TrimSpace(string(text)), err
}

// post returns the body of a good response.
func (c Client) post(ctx context.Context, address string, route Route, request Request) (io.ReadCloser, error) {
	tlsConfig, err := agenttls.NewClientTLSConfig(c.CACert)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+agenttls.ServerName+string(route), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.URL.Host = address // An IPv6 zone would not parse as part of a URL.
	post.SetBasicAuth(c.User, c.Password.Reveal())

	// A bare transport uses no proxy, and follows no redirect.
	transport := &http.Transport{
		DisableKeepAlives: true, TLSHandshakeTimeout: timeout,
		TLSClientConfig: tlsConfig,
	}
	response, err := transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	switch answer, err := readLine(response.Body); {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusUnauthorized:
		return nil, errors.WithType(errors.New(answer), errors.Unauthorized)
	default:
		return nil, fmt.Errorf("the host refuses: %s", answer)
	}
}
