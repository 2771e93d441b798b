package kubernetes

import (
	"math"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/chandler-go/chandler/state"
)

func leastConfig() Config {
	return Config{Rest: &rest.Config{Host: "https://cluster.example"}, Model: state.Model{Name: "shop", UUID: state.NewUID(), ControllerUUID: state.NewUID()}}
}

func TestBadConfigIsRefusedByField(t *testing.T) {
	require.NoError(t, leastConfig().Validate())
	for text, spoil := range map[string]func(*Config){
		"Rest must":               func(c *Config) { c.Rest = nil },
		"Rest.Host":               func(c *Config) { c.Rest.Host = "" },
		"Rest.Burst":              func(c *Config) { c.Rest.Burst = -1 },
		"Model":                   func(c *Config) { c.Model.UUID = "" },
		": Namespace":             func(c *Config) { c.Namespace = "a.b" },
		"QPS":                     func(c *Config) { c.QPS = float32(math.NaN()) },
		": Burst":                 func(c *Config) { c.Burst = -1 },
		"Settle":                  func(c *Config) { c.Settle = -1 },
		"Tags[a b]":               func(c *Config) { c.Tags = map[string]string{"a b": "c"} },
		"Tags[team]":              func(c *Config) { c.Tags = map[string]string{"team": strings.Repeat("a", 64)} },
		"IngressClass":            func(c *Config) { c.IngressClass = "Traefik" },
		"Gateway.Name ":           func(c *Config) { c.Gateway.Name = "a/b" },
		"Gateway.Namespace needs": func(c *Config) { c.Gateway.Namespace = "default" },
		`Gateway.Namespace "`:     func(c *Config) { c.Gateway = Gateway{Name: "web", Namespace: "-"} },
	} {
		config := leastConfig()
		spoil(&config)
		_, err := New(config)
		assert.ErrorIs(t, err, errors.NotValid, text)
		assert.ErrorContains(t, err, text)
	}
}

func TestUnusableCertificateFailsAtOnce(t *testing.T) {
	config := leastConfig()
	config.Rest.CAData = []byte("not a certificate")
	_, err := New(config)
	assert.ErrorContains(t, err, "certificate")
}

func TestRequestRateComesFromConfigThenRestThenTheDefault(t *testing.T) {
	own := flowcontrol.NewTokenBucketRateLimiter(7, 1)
	for name, c := range map[string]struct {
		set func(*Config)
		qps float32 // zero for no limit
	}{
		"default":      {func(*Config) {}, 200},
		"Rest's field": {func(c *Config) { c.Rest.QPS = 30 }, 30},
		"Rest's own":   {func(c *Config) { c.Rest.QPS, c.Rest.RateLimiter = 30, own }, 7},
		"ours":         {func(c *Config) { c.QPS, c.Rest.RateLimiter = 0.1, own }, 0.1},
		"none":         {func(c *Config) { c.QPS, c.Rest.RateLimiter = -1, own }, 0},
	} {
		config := leastConfig()
		c.set(&config)
		given := *config.Rest
		used := config.cluster().Rest
		assert.Equal(t, given, *config.Rest, "the host's is not changed")
		if c.qps == 0 {
			assert.Nil(t, used.RateLimiter, name)
			assert.Negative(t, used.QPS, name)
		} else {
			assert.InDelta(t, c.qps, used.RateLimiter.QPS(), 0.001, name)
			assert.True(t, used.RateLimiter.TryAccept(), name)
		}
	}
}
