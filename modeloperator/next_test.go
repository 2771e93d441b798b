package modeloperator

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
	"github.com/chandler-go/chandler/state"
)

func TestNextConfigTakesOneStep(t *testing.T) {
	type values = map[string]string
	type step struct {
		api, old string
		values   values
	}
	host := Config{
		Model:  state.Model{UUID: "11111111-1111-4111-8111-111111111111", ControllerUUID: "22222222-2222-4222-8222-222222222222"},
		CACert: "cert", DataDir: "/data", LogDir: "/log",
	}
	for name, c := range map[string]struct {
		have     step
		rotation int64
		want     step
	}{
		"a new password goes in oldpassword": {want: step{old: "fresh"}},
		"a new password answers a request":   {rotation: 2, want: step{old: "fresh", values: values{rotationKey: "2"}}},
		"oldpassword is reused":              {have: step{old: "a"}, want: step{old: "a"}},
		"apipassword is reused":              {have: step{api: "a", old: "b"}, want: step{api: "a", old: "b"}},
		"other values are kept":              {have: step{old: "a", values: values{"K": "v"}}, want: step{old: "a", values: values{"K": "v"}}},
		"a request keeps the current password in use": {
			have: step{old: "a"}, rotation: 1, want: step{"a", "fresh", values{rotationKey: "1", rotatingKey: "true"}},
		},
		"a request keeps apipassword in use": {
			have: step{api: "a", old: "b"}, rotation: 1, want: step{"a", "fresh", values{rotationKey: "1", rotatingKey: "true"}},
		},
		"a registered password takes over": {
			have: step{"a", "b", values{rotationKey: "1", rotatingKey: "true"}}, rotation: 1, want: step{old: "b", values: values{rotationKey: "1"}},
		},
		"one rotation ends before the next begins": {
			have: step{"a", "b", values{rotationKey: "1", rotatingKey: "true"}}, rotation: 2, want: step{old: "b", values: values{rotationKey: "1"}},
		},
		"an answered request changes nothing": {
			have: step{old: "b", values: values{rotationKey: "1"}}, rotation: 1, want: step{old: "b", values: values{rotationKey: "1"}},
		},
		"a count that went back is a request": {
			have: step{old: "a", values: values{rotationKey: "3"}}, want: step{"a", "fresh", values{rotatingKey: "true"}},
		},
		"a rotation with no new password keeps the current one": {
			have: step{api: "a", values: values{rotatingKey: "true"}}, want: step{api: "a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			have := agentconf.Config{
				DataDir: "/elsewhere", APIAddresses: []string{"gone:1"},
				APIPassword: state.NewSecret(c.have.api), OldPassword: state.NewSecret(c.have.old), Values: maps.Clone(c.have.values),
			}
			info := &state.OperatorInfo{APIAddresses: []string{"b:1", "a:1", "b:1"}, Version: "1.2.3"}
			next := nextConfig(have, host, state.ModelOperator{Info: info, Rotation: c.rotation}, state.NewSecret("fresh"))

			if len(next.Values) == 0 {
				next.Values = nil
			}
			require.Equal(t, c.want, step{next.APIPassword.Reveal(), next.OldPassword.Reveal(), next.Values})
			require.Equal(t, c.have.values, have.Values, "its argument must not change")
			require.Equal(t, agentconf.Config{
				Tag: host.Model.Tag(), Model: host.Model.Tag(), Controller: host.Model.ControllerTag(), CACert: "cert",
				DataDir: "/data", LogDir: "/log", UpgradedToVersion: "1.2.3", APIAddresses: []string{"a:1", "b:1"},
				APIPassword: next.APIPassword, OldPassword: next.OldPassword, Values: next.Values,
			}, next)
		})
	}
}
