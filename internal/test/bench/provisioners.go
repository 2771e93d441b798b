package main

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/firewall"
	"github.com/chandler-go/chandler/modeloperator"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/storagetest"
	"github.com/chandler-go/chandler/units"
	"github.com/chandler-go/chandler/worker"
)

var provisionerWork = []work{
	{"scale", []side{
		{"1000", func() []figure { return scale(1000) }},
		{"10000", func() []figure { return scale(10_000) }},
	}},
	{"one-change", []side{
		{"among-100", func() []figure { return oneChange(100, 0, 0) }},
		{"among-10000", func() []figure { return oneChange(10_000, 0, 0) }},
		{"in-resync", func() []figure { return oneChange(10_000, 10*time.Second, 0) }},
		{"100-failing", func() []figure { return oneChange(10_000, 0, 100) }},
	}},
	{"file", []side{
		{"memory", func() []figure { return deployOn(inMemory(), 10_000) }},
		{"bbolt", deployOnFile},
	}},
	{"reopen", []side{
		{"1000", func() []figure { return reopen(1000) }},
		{"10000", func() []figure { return reopen(10_000) }},
	}},
}

// host is all four provisioners on the fakes.
type host struct {
	*brokertest.Fake
	store *store.Store
	group *worker.Group
	// awaited is the call whose time is wanted.
	awaited atomic.Pointer[awaitedCall]
}

type awaitedCall struct {
	app   state.UID
	image string
	at    chan time.Time
}

// EnsureWorkload notes when the awaited call comes.
func (h *host) EnsureWorkload(ctx context.Context, want broker.Workload) error {
	if call := h.awaited.Load(); call != nil && call.app == want.Application.UID && call.image == want.Spec.Image && h.awaited.CompareAndSwap(call, nil) {
		call.at <- time.Now()
	}
	return h.Fake.EnsureWorkload(ctx, want)
}

func newHost(s *store.Store, resync time.Duration) *host {
	h := &host{Fake: brokertest.NewFake(), store: s, group: worker.NewGroup(nil)}
	add := func(w worker.Worker, err error) { check(h.group.Add("provisioner", must(w, err))) }
	add(units.New(units.Config{State: s.Units(), Broker: h, Resync: resync, Logger: quiet}))
	add(firewall.New(firewall.Config{State: s.Firewall(), Broker: h, Resync: resync, Logger: quiet}))
	add(storage.New(storage.Config{
		State: s.Storage(), Providers: storage.Registry{"fake": storagetest.NewFake().Provider()}, Resync: resync, Logger: quiet,
	}))
	add(modeloperator.New(modeloperator.Config{State: s.ModelOperator(), Broker: h, Model: s.Model(), CACert: brokertest.CACert, Resync: resync, Logger: quiet}))
	return h
}

func specOf(image string) *state.Spec {
	return &state.Spec{Image: image, Ports: []state.Port{{Number: 8080}}, Storage: map[string]state.StorageSpec{"data": {Provider: "fake", Size: state.GiB}}}
}

// deploy returns once each application has three units, their storage and its exposure.
func (h *host) deploy(count int) (refs []state.Ref) {
	ctx := context.Background()
	var apps []store.Application
	for _, name := range namesOf(count) {
		apps = append(apps, store.Application{Name: name, Spec: specOf("v0"), Scale: 3, Exposure: &state.Exposure{}})
	}
	check(h.store.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{"host.invalid:17070"}, Image: "agent", Version: "1.0.0"}))
	check(h.store.SetApplications(ctx, apps))
	for _, app := range apps {
		ref, _, err := h.store.FindApplication(ctx, app.Name)
		check(h.store.WaitLive(ctx, must(ref, err)))
		refs = append(refs, ref)
	}
	check(h.store.WaitOperator(ctx))
	until(func() bool { return idle(h.group.Report()) })
	return refs
}

func idle(report worker.Report) bool {
	if work := report.Work; work != nil && (!work.Synced || work.Ready+work.Active > 0) {
		return false
	}
	return !slices.ContainsFunc(report.Children, func(child worker.Report) bool { return !idle(child) })
}

func inMemory() *store.Store { return must(store.New(store.Config{})) }

func scale(count int) []figure {
	empty := memory()
	h := newHost(inMemory(), 0)
	took := timed(func() { h.deploy(count) })
	used := memory() - empty
	goroutines := runtime.NumGoroutine()
	check(worker.Stop(h.group))
	return []figure{{"ms", milliseconds(took)}, {"MB", used / 1e6}, {"idle goroutines", float64(goroutines)}}
}

// oneChange times edits, one at a time, from before the write to the broker's call.
func oneChange(count int, resync time.Duration, failing int) []figure {
	const edits = 3000
	ctx, h := context.Background(), newHost(inMemory(), resync)
	refs := h.deploy(count)
	for _, ref := range refs[:failing] {
		h.Inject(brokertest.Fault{Call: brokertest.EnsureWorkload, Application: ref.Name})
		check(h.store.Scale(ctx, ref, 2))
	}
	refs = refs[failing:]
	runtime.GC()

	latencies := make([]time.Duration, edits)
	for i := range latencies {
		time.Sleep(time.Millisecond)
		ref, spec := refs[i*7919%len(refs)], specOf("v"+strconv.Itoa(i+1))
		call := &awaitedCall{app: ref.UID, image: spec.Image, at: make(chan time.Time, 1)}
		h.awaited.Store(call)
		start := time.Now()
		check(h.store.SetSpec(ctx, ref, *spec))
		latencies[i] = (<-call.at).Sub(start)
	}
	slices.Sort(latencies)
	return []figure{{"p50 µs", float64(latencies[edits/2]) / 1e3}, {"p99 µs", float64(latencies[edits*99/100]) / 1e3}}
}

func withFile(run func(path string) []figure) []figure {
	dir := must(os.MkdirTemp("", "bench"))
	defer func() { check(os.RemoveAll(dir)) }()
	return run(filepath.Join(dir, "state.db"))
}

func deployOnFile() []figure {
	return withFile(func(path string) []figure { return deployOn(must(boltstore.Open(path, store.Config{})), 10_000) })
}

func deployOn(s *store.Store, count int) []figure {
	defer func() { check(s.Close()) }()
	return deployTimes(s, count)
}

func deployTimes(s *store.Store, count int) []figure {
	h := newHost(s, 0)
	var took time.Duration
	used := cpu(func() { took = timed(func() { h.deploy(count) }) })
	check(worker.Stop(h.group))
	return []figure{{"ms", milliseconds(took)}, {"ms of CPU", milliseconds(used)}}
}

func reopen(count int) []figure {
	return withFile(func(path string) []figure {
		deployOn(must(boltstore.Open(path, store.Config{})), count)
		runtime.GC()
		took := timed(func() { check(must(boltstore.Open(path, store.Config{})).Close()) })
		return []figure{{"ms", milliseconds(took)}, {"MB of file", float64(must(os.Stat(path)).Size()) / 1e6}}
	})
}
