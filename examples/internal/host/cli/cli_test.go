package cli

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/examples/internal/host"
)

func TestProgramHasTheNameThatItWasRunBy(t *testing.T) {
	p := Program{Name: "local", BuiltAs: "chandler"}
	for path, name := range map[string]string{
		"./shop": "shop", "/usr/bin/local": "local", "": "chandler", "/tmp/go-build123/b001/exe/local": "chandler",
		"/cache/ab/" + strings.Repeat("ab", 32) + "-d/local": "chandler",
	} {
		assert.Equal(t, name, p.deriveName(path), path)
	}
}

func TestLoginFlagNeedsAnAgent(t *testing.T) {
	withoutAgent := Program{Agent: func(host.Site) (*host.Agent, error) { return nil, nil }}
	for _, p := range []Program{{}, withoutAgent} {
		agent, err := p.getAgent(options{}, host.Site{})
		require.NoError(t, err)
		assert.Nil(t, agent)
	}
	_, err := withoutAgent.getAgent(options{login: netip.MustParseAddrPort("127.0.0.1:0")}, host.Site{})
	assert.ErrorContains(t, err, "this host runs none")
}
