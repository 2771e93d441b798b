// Package sample makes records for tests and contract suites: valid ones that
// use every field, and ones that are made by reflection. Each call returns a
// fresh value.
package sample

import (
	"net/netip"
	"time"

	"github.com/chandler-go/chandler/state"
)

// Awkward is text that careless quoting, escaping or trimming would change.
const Awkward = " it's \"$HOME\" $(x) \\n <&> 100%\n\té世🙂 "

// Spec returns a valid spec with every field set that any State must keep, but for
// those of the probes that exclude each other.
func Spec() state.Spec {
	return state.Spec{
		Image:   "registry.example/shop/web:1.2",
		Pull:    state.Credentials{Username: "robot", Password: state.NewSecret("pull" + Awkward)},
		Command: []string{"serve", "", "--port=$(PORT)", Awkward},
		Env:     map[string]string{"GREETING": Awkward, "greeting": "007", "EMPTY": ""},
		SecretEnv: map[string]state.Secret{
			"TOKEN": state.NewSecret("token" + Awkward), "BLANK": {}, "LITERAL": state.NewSecret("[redacted]"),
		},
		Ports:    []state.Port{{Number: 8080}, {Number: 65535, Protocol: state.TCP}, {Number: 53, Protocol: state.UDP}},
		Requests: state.Resources{MilliCPU: 250, Memory: 64 * state.MiB},
		Limits:   state.Resources{MilliCPU: 1500, Memory: 16*state.PiB + 1},
		Readiness: &state.Probe{
			Path: "/ready?deep=1", Port: 8080, Delay: time.Second, Period: 1500 * time.Millisecond, Timeout: time.Minute, Failures: 2,
		},
		Liveness: &state.Probe{
			Command: []string{"check", "-q"}, Delay: time.Hour, Period: 5 * time.Second, Timeout: 2 * time.Second, Failures: 7,
		},
		Stop: state.Stop{Signal: state.SignalQuit, Grace: 90500 * time.Millisecond},
		Storage: map[string]state.StorageSpec{
			"cache": {Provider: "tmpfs", Size: state.MiB},
			"data": {
				Provider: "loop", Size: 5 * state.GiB, Attributes: map[string]string{"class": "fast"}, VolumeBacked: true,
				Path: "/srv/data", ReadOnly: true, OnRemove: state.Destroy, Import: []state.ProviderID{"", "released-1"},
			},
		},
		Operator: &state.OperatorSpec{
			Image: "operator:3", Command: []string{"operate"}, Env: map[string]string{"MODE": "calm"},
			SecretEnv: map[string]state.Secret{"TOKEN": state.NewSecret("operator" + Awkward), "BLANK": {}},
		},
	}
}

// StackSpec returns a valid spec that needs "db", with the fields that [Spec] leaves out,
// but for Job, which excludes some.
func StackSpec() state.Spec {
	return state.Spec{
		Image: "web", Needs: []string{"db"}, User: &state.User{UID: 101, GID: 103}, Update: state.StopFirst, MinReady: 1500 * time.Millisecond,
		Args: []string{"--name", "", Awkward}, Operator: &state.OperatorSpec{Image: "operator:3", Args: []string{Awkward}},
		Init:        [][]string{{"prepare", Awkward}, {"check"}},
		Files:       map[string]string{"conf.d/web.conf": Awkward, "empty": ""},
		SecretFiles: map[string]state.Secret{"token": state.NewSecret("file" + Awkward), "blank": {}},
	}
}

// Exposures returns valid exposures that between them set every field. The last
// is empty, which is not the same as none.
func Exposures() []state.Exposure {
	return []state.Exposure{{
		Ports: []state.ExposedPort{{Number: 65535, Target: 8080}, {Number: 53, Protocol: state.UDP}},
		Sources: []netip.Prefix{
			netip.MustParsePrefix("192.0.2.7/32"), netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("2001:db8::/32"),
		},
		Service:     "front",
		Annotations: map[string]string{"example.com/note": Awkward, "empty": ""},
		Options:     map[string]string{"type": "LoadBalancer"},
	}, {
		Hostname: "*.shop.example", Path: "/api/v1", Target: 8080, TLSSecret: "shop-tls",
	}, {}}
}

// Status returns a status with every field set. Its time is in whole seconds,
// which any database can keep.
func Status(value state.StatusValue) state.Status {
	return state.Status{
		Value: value, Message: string(value) + Awkward, Data: map[string]string{"cause": Awkward},
		Since: time.Date(2026, time.March, 4, 5, 6, len(value), 0, time.UTC),
	}
}

// WorkloadReport returns a report with every field set.
func WorkloadReport(generation state.Generation) state.WorkloadReport {
	return state.WorkloadReport{
		Generation: generation, Applied: generation, Status: Status(state.StatusWaiting),
		Addresses: []string{"10.1.2.3", "2001:db8::1"}, Operator: Status(state.StatusMaintenance),
		Units: []state.Unit{{
			ID: "web-7d9f", Ordinal: state.NoOrdinal, Status: Status(state.StatusTerminated),
		}, {
			ID: "web-0", UID: "first", Status: Status(state.StatusAllocating),
		}, {
			ID: "web-1", UID: "second", Ordinal: 1, Address: "10.2.0.9", Current: true, Status: Status(state.StatusRunning),
			Ports: []state.Port{{Number: 41234}, {Number: 53, Protocol: state.UDP}},
			Filesystems: []state.UnitFilesystem{{Storage: "cache", Status: Status(state.StatusPending)}, {
				Storage: "data", ProviderID: "fs-1", Size: 5 * state.GiB, Path: "/srv/data", ReadOnly: true,
				Status: Status(state.StatusAttaching),
				Volume: state.UnitVolume{ProviderID: "vol-1", Size: 6 * state.GiB, Persistent: true, Status: Status(state.StatusAttached)},
			}},
		}},
	}
}

// StorageRequest returns a valid request with every field set.
func StorageRequest() state.StorageRequest {
	return state.StorageRequest{
		Kind: state.Filesystem, Provider: "loop", Size: state.PiB - 1, VolumeBacked: true, Import: "released-1",
		Attributes: map[string]string{"class": Awkward, "empty": ""},
	}
}

// StorageInfo returns a description of storage with every field set.
func StorageInfo() state.StorageInfo {
	return state.StorageInfo{ProviderID: "fs-1", Size: 16*state.PiB + 1, Persistent: true, Volume: "vol-1", Formatted: true}
}

// AttachmentInfo returns a description of an attachment with every field set.
func AttachmentInfo() state.AttachmentInfo {
	return state.AttachmentInfo{Path: "/mnt/" + Awkward, MountPoint: true, Device: "/dev/loop7", ReadOnly: true}
}

// OperatorInfo returns valid provisioning info with every field set, and its
// addresses in order.
func OperatorInfo() state.OperatorInfo {
	return state.OperatorInfo{
		APIAddresses: []string{"10.0.0.1:17070", "[2001:db8::1]:17070", "api.example:443"},
		Image:        "registry.example/agent:1.2",
		Pull:         state.Credentials{Username: "robot", Password: state.NewSecret("pull" + Awkward)},
		Version:      "1.2-beta3",
	}
}

// OperatorReport returns a report with every field set.
func OperatorReport(generation state.Generation) state.OperatorReport {
	return state.OperatorReport{Generation: generation, Status: Status(state.StatusRunning), Address: "10.2.0.9:17071"}
}

// FirewallReport returns a report with every field set that a State must keep.
func FirewallReport(generation state.Generation) state.FirewallReport {
	return state.FirewallReport{
		Generation: generation, Status: Status(state.StatusActive),
		Endpoints: []state.Endpoint{
			{Address: "192.0.2.1", Port: state.Port{Number: 53, Protocol: state.UDP}},
			{URL: "https://www.shop.example/api/v1"},
		},
	}
}
