package store_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"

	"github.com/chandler-go/chandler/state"
)

func (f fixture) reportVariable(t *names, ref state.Ref, name, value string) error {
	return t.Report(f.t.Context(), ref, state.Report[int]{Generation: 1, SecretEnv: map[string]state.Secret{name: state.NewSecret(value)}})
}

func TestVariableOfASiblingIsRefusedUntilItIsFree(t *testing.T) {
	f := newFixture(t)
	dns, web := table[string, int](f, "dns"), f.add("web")
	first, second := f.putHeld(dns, "first", web), f.putHeld(dns, "second", web)
	f.must(f.reportVariable(dns, first, "TOKEN", "a"))
	f.must(f.reportVariable(dns, first, "TOKEN", "b"))
	f.must(f.reportVariable(dns, f.putHeld(dns, "other", f.add("api")), "TOKEN", "c"))

	f = f.reopen()
	dns = table[string, int](f, "dns")
	err := f.reportVariable(dns, second, "TOKEN", "d")
	assert.ErrorIs(t, err, errors.NotValid)
	assert.ErrorContains(t, err, `env "TOKEN": is set by dns "second", and also by the spec or another resource`)
	f.must(dns.Remove(t.Context(), first))
	f.must(f.reportVariable(dns, second, "TOKEN", "d"))
	assert.Equal(t, "d", f.given("web").Spec.SecretEnv["TOKEN"].Reveal())
}

func TestVariablesOfAllResourcesShareTheSizeLimitOfTheSpec(t *testing.T) {
	value := strings.Repeat("x", 100*1024)
	for name, edit := range map[string]func(*state.Spec){
		"env":  func(spec *state.Spec) { spec.Env = map[string]string{"OWN": value} },
		"args": func(spec *state.Spec) { spec.Args = []string{value} },
		"init": func(spec *state.Spec) { spec.Init = [][]string{{"prepare", value}} },
	} {
		t.Run(name, func(t *testing.T) {
			f, webSpec := newFixture(t), spec("v1")
			dns, web := table[string, int](f, "dns"), f.add("web")
			edit(webSpec)
			f.must(f.SetSpec(t.Context(), web, *webSpec))
			var last state.Ref
			for i := range 14 {
				last = f.putHeld(dns, strconv.Itoa(i), web)
				f.must(f.reportVariable(dns, last, "V"+last.Name, value))
			}
			extra := f.putHeld(dns, "extra", web)
			assert.ErrorContains(t, f.reportVariable(dns, extra, "EXTRA", value), "must be at most 1.5MiB")
			f.must(f.reportVariable(dns, last, "V"+last.Name, "short"))
			f.must(f.reportVariable(dns, extra, "EXTRA", value))
			f.must(f.given("web").Spec.Validate())
		})
	}
}
