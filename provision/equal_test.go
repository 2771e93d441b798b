package provision

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
)

type caseless string

func (c caseless) Equal(other caseless) bool { return strings.EqualFold(string(c), string(other)) }

func TestObservationsAreEqualIfTheySayTheSame(t *testing.T) {
	type seen struct {
		List    []string
		Map     map[string]int
		At      time.Time
		Next    *seen
		Any     any
		Name    caseless
		IP      net.IP
		Address netip.Addr
		Secret  state.Secret
		hidden  int
	}
	now := time.Now()
	for name, c := range map[string]struct {
		a, b seen
		same bool
	}{
		"empty and none":       {seen{List: []string{}, Map: map[string]int{}}, seen{}, true},
		"one time in two ways": {seen{At: now}, seen{At: now.Round(0).In(time.FixedZone("", 3600))}, true},
		"behind pointers":      {seen{Next: &seen{Name: "web"}}, seen{Next: &seen{Name: "WEB"}}, true},
		"in an interface":      {seen{Any: []int{}}, seen{Any: []int(nil)}, true},
		"one IP in two ways":   {seen{IP: net.IP{10, 0, 0, 1}}, seen{IP: net.ParseIP("10.0.0.1")}, true},
		"one address":          {seen{Address: netip.IPv6Loopback()}, seen{Address: netip.MustParseAddr("::1")}, true},
		"one secret":           {seen{Secret: state.NewSecret("a")}, seen{Secret: state.NewSecret("a")}, true},
		"two secrets":          {seen{Secret: state.NewSecret("a")}, seen{Secret: state.NewSecret("b")}, false},
		"two times":            {seen{At: now}, seen{At: now.Add(1)}, false},
		"two orders":           {seen{List: []string{"a", "b"}}, seen{List: []string{"b", "a"}}, false},
		"two keys":             {seen{Map: map[string]int{"a": 0}}, seen{Map: map[string]int{"b": 0}}, false},
		"zero and nil":         {seen{Next: &seen{}}, seen{}, false},
		"two types":            {seen{Any: 1}, seen{Any: "1"}, false},
		"an unexported field":  {seen{hidden: 1}, seen{hidden: 2}, false},
	} {
		assert.Equal(t, c.same, equal(c.a, c.b), name)
		assert.Equal(t, c.same, equal(&c.b, &c.a), name)
	}
	assert.True(t, equal[caseless]("web", "WEB"))
	assert.True(t, equal[*time.Time](nil, nil))
	assert.False(t, equal(nil, &now))
	assert.False(t, equal[any](nil, 0))
}

func equal[O any](a, b O) bool { return equalFunc[O]()(a, b) }
