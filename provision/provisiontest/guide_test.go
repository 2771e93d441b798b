package provisiontest_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/juju/errors"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// This file has the drivers that docs/provisioners.md shows for a cloud that assigns its own IDs.

type (
	ID     string
	Server struct {
		Region  string
		Size    int
		AdoptID ID
	}
)

type servers struct{ cloud *fakeCloud }

func (d servers) Ensure(ctx context.Context, p *provision.Pass[Server, ID]) error {
	id, found, err := d.cloud.FindByTag(ctx, p.Ref)
	if err != nil {
		return err
	}
	if found {
		p.Observed = id
		return d.cloud.Update(ctx, id, p.Spec)
	}
	return p.Create(func() (err error) {
		p.Observed, err = d.cloud.Create(ctx, p.Ref, p.Spec)
		return err
	})
}

func (d servers) Delete(ctx context.Context, p *provision.Pass[Server, ID]) (gone bool, _ error) {
	id, found, err := d.cloud.FindByTag(ctx, p.Ref)
	if err != nil || !found {
		return err == nil, err
	}
	return false, d.cloud.Delete(ctx, id)
}

// unguardedServers creates without Pass.Create, and so depends on the engine's defaults.
type unguardedServers struct{ servers }

func (d unguardedServers) Ensure(ctx context.Context, p *provision.Pass[Server, ID]) error {
	id, found, err := d.cloud.FindByTag(ctx, p.Ref)
	if err == nil && !found {
		id, err = d.cloud.Create(ctx, p.Ref, p.Spec)
	}
	p.Observed = id
	return err
}

// untaggedServers is for a cloud that tags in a separate call.
type untaggedServers struct{ servers }

const requested ID = "requested"

func (d untaggedServers) Ensure(ctx context.Context, p *provision.Pass[Server, ID]) error {
	id, found, err := d.cloud.FindByTag(ctx, p.Ref)
	if err != nil {
		return err
	}
	if !found {
		if id, err = d.adoptOrCreate(ctx, p); err != nil {
			return err
		}
		if err := d.cloud.Tag(ctx, id, p.Ref); err != nil {
			return err
		}
	}
	p.Observed = id
	return d.cloud.Update(ctx, id, p.Spec)
}

func (d untaggedServers) adoptOrCreate(ctx context.Context, p *provision.Pass[Server, ID]) (id ID, err error) {
	if id = cmp.Or(p.Spec.AdoptID, p.Observed); id == requested {
		return "", errors.NewNotValid(nil, "an untagged server may exist: set AdoptID, or remove this resource")
	} else if id != "" {
		return id, nil
	}
	p.Observed = requested
	if err = p.Save(ctx); err == nil {
		if id, err = d.cloud.CreateUntagged(ctx, p.Spec); err != nil && !provision.Refused(err) {
			return "", err
		}
	}
	p.Observed = id
	return id, err
}

func (d untaggedServers) Delete(ctx context.Context, p *provision.Pass[Server, ID]) (gone bool, _ error) {
	if p.Observed != "" && p.Observed != requested {
		if err := d.cloud.Delete(ctx, p.Observed); err != nil {
			return false, err
		}
	}
	return d.servers.Delete(ctx, p)
}

func openServers(st *store.Store) (*store.Table[Server, ID], error) {
	return store.Resources(st, "server", store.ResourceOptions[Server, ID]{
		Validate: func(previous *Server, next Server) error {
			if previous != nil && previous.Region != next.Region {
				return errors.New("the region cannot change: replace the server")
			}
			return nil
		},
	})
}

// fakeCloud assigns IDs. Its search by tag shows a server only searchLag after it was tagged.
type fakeCloud struct {
	faults    *provisiontest.Faults
	searchLag time.Duration
	servers   map[ID]*fakeServer
	lastID    int
}

type fakeServer struct {
	size     int
	tag      state.Ref
	taggedAt time.Time
}

func (c *fakeCloud) FindByTag(ctx context.Context, tag state.Ref) (ID, bool, error) {
	return provisiontest.Find(ctx, c.faults, "FindByTag", tag.Name, func() (ID, bool, error) {
		for _, id := range slices.Sorted(maps.Keys(c.servers)) {
			if server := c.servers[id]; server.tag == tag && time.Since(server.taggedAt) >= c.searchLag {
				return id, true, nil
			}
		}
		return "", false, nil
	})
}

func (c *fakeCloud) Create(ctx context.Context, tag state.Ref, spec Server) (ID, error) {
	return provisiontest.Call(ctx, c.faults, "Create", tag.Name, func() (ID, error) {
		c.lastID++
		id := ID(fmt.Sprint("i-", c.lastID))
		c.servers[id] = &fakeServer{spec.Size, tag, time.Now()}
		return id, nil
	})
}

func (c *fakeCloud) CreateUntagged(ctx context.Context, spec Server) (ID, error) {
	return c.Create(ctx, state.Ref{}, spec)
}

func (c *fakeCloud) Tag(ctx context.Context, id ID, tag state.Ref) error {
	return c.modify(ctx, "Tag", id, func(server *fakeServer) {
		if server.tag != tag {
			server.tag, server.taggedAt = tag, time.Now()
		}
	})
}

func (c *fakeCloud) Update(ctx context.Context, id ID, spec Server) error {
	return c.modify(ctx, "Update", id, func(server *fakeServer) { server.size = spec.Size })
}

func (c *fakeCloud) Delete(ctx context.Context, id ID) error {
	return c.modify(ctx, "Delete", id, func(*fakeServer) { delete(c.servers, id) })
}

func (c *fakeCloud) modify(ctx context.Context, method string, id ID, edit func(*fakeServer)) error {
	_, err := provisiontest.Call(ctx, c.faults, method, "", func() (struct{}, error) {
		if server := c.servers[id]; server != nil {
			edit(server)
		}
		return struct{}{}, nil
	})
	return err
}

// serverFixture is a table, a fake cloud, and a provisioner between them.
type serverFixture struct {
	t      *testing.T
	table  *store.Table[Server, ID]
	cloud  *fakeCloud
	config provision.Config[Server, ID]
}

func newServerFixture(t *testing.T, faults *provisiontest.Faults, searchLag time.Duration) *serverFixture {
	st, err := store.New(store.Config{})
	require.NoError(t, err)
	table, err := openServers(st)
	require.NoError(t, err)
	cloud := &fakeCloud{faults: faults, searchLag: searchLag, servers: map[ID]*fakeServer{}}
	return &serverFixture{t, table, cloud, provision.Config[Server, ID]{
		Name: "servers", State: provisiontest.WrapState(faults, table), Driver: servers{cloud}, Logger: slog.New(slog.DiscardHandler),
	}}
}

func (f *serverFixture) put(name string, spec Server) state.Ref {
	ref, err := f.table.Put(f.t.Context(), store.Resource[Server]{Name: name, Spec: spec})
	require.NoError(f.t, err)
	time.Sleep(time.Second)
	return ref
}

func (f *serverFixture) remove(ref state.Ref) {
	require.NoError(f.t, f.table.Remove(f.t.Context(), ref))
}

// buildWorld expects no duplicate at any time, and in the end an active server of each size.
func (f *serverFixture) buildWorld(edits func(), expectedSizes ...int) provisiontest.World {
	return provisiontest.World{
		Start: func() (worker.Worker, error) { return provision.New(f.config) },
		Edits: edits,
		Invariant: func() error {
			counts := map[state.Ref]int{}
			for _, server := range f.cloud.servers {
				if counts[server.tag]++; counts[server.tag] > 1 {
					return fmt.Errorf("duplicate server for %q", server.tag.Name)
				}
			}
			return nil
		},
		Snapshot: func() string {
			var sizes []int
			for _, server := range f.cloud.servers {
				sizes = append(sizes, server.size)
			}
			if slices.Sort(sizes); !slices.Equal(sizes, expectedSizes) {
				f.cloud.faults.Errorf("the cloud has the sizes %v, expected %v", sizes, expectedSizes)
			}
			records, err := f.table.List(f.t.Context())
			if err != nil || len(records) != len(expectedSizes) || len(records) > 0 && records[0].Status.Value != state.StatusActive {
				f.cloud.faults.Errorf("the records are %v (error %v)", records, err)
			}
			return fmt.Sprint(sizes)
		},
	}
}

func (f *serverFixture) buildLifecycleWorld() provisiontest.World {
	return f.buildWorld(func() {
		f.put("web", Server{Size: 1})
		f.put("web", Server{Size: 2})
		f.remove(f.put("db", Server{Size: 3}))
	}, 2)
}

func TestGuideDriverSurvivesEveryFaultOnACloudThatAssignsIDs(t *testing.T) {
	for _, searchLag := range []time.Duration{0, 5 * time.Second} {
		t.Run(fmt.Sprint("lag=", searchLag), func(t *testing.T) {
			provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
				return newServerFixture(t, faults, searchLag).buildLifecycleWorld()
			})
		})
	}
}

func TestGuideDriverSurvivesRandomFaults(t *testing.T) {
	provisiontest.Random(t, provisiontest.RandomConfig{}, func(t *testing.T, faults *provisiontest.Faults, random *rand.Rand) provisiontest.World {
		f := newServerFixture(t, faults, time.Duration(random.IntN(10))*time.Second)
		return f.buildWorld(func() {
			for range 10 {
				if ref := f.put("web", Server{Size: random.IntN(3)}); random.IntN(3) == 0 {
					f.remove(ref)
				}
				time.Sleep(time.Duration(random.IntN(40)) * time.Second)
			}
			f.put("web", Server{Size: 9})
		}, 9)
	})
}

// A sweep of this test fails if the variable is set, so only a subprocess sets it.
const idempotentVariable = "PROVISIONTEST_IDEMPOTENT"

func TestUnguardedDriver(t *testing.T) {
	for name, removes := range map[string]bool{"create": false, "remove": true} {
		t.Run(name, func(t *testing.T) {
			provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
				f := newServerFixture(t, faults, 0)
				f.config.Driver, f.config.Idempotent = unguardedServers{servers{f.cloud}}, os.Getenv(idempotentVariable) != ""
				if removes {
					return f.buildWorld(func() { f.remove(f.put("web", Server{Size: 1})) })
				}
				return f.buildWorld(func() { f.put("web", Server{Size: 1}) }, 1)
			})
		})
	}
}

func TestSweepFailsADriverThatIsWronglyIdempotent(t *testing.T) {
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestUnguardedDriver$")
	command.Env = append(os.Environ(), idempotentVariable+"=1")
	output, err := command.CombinedOutput()
	require.Error(t, err)
	for _, expected := range []string{
		"--- FAIL: TestUnguardedDriver/create/Create(web)#1/fail-after-lag ", `duplicate server for "web"`,
		"--- FAIL: TestUnguardedDriver/remove/Create(web)#1/lag ", "the cloud has the sizes [1], expected []",
	} {
		assert.Contains(t, string(output), expected)
	}
}

func TestUntaggedServerIsNeverDuplicatedAndCanBeAdopted(t *testing.T) {
	adoptionCount := 0
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		f := newServerFixture(t, faults, 5*time.Second)
		f.config.Driver = untaggedServers{servers{f.cloud}}
		return f.buildWorld(func() {
			ref := f.put("web", Server{Size: 1})
			time.Sleep(5 * time.Minute)
			record, _, err := f.table.Get(t.Context(), ref)
			if require.NoError(t, err); record.Report.Status.Value == state.StatusActive {
				return
			}
			// An operator follows the status message.
			require.Contains(t, record.Report.Status.Message, "set AdoptID")
			spec := Server{Size: 1}
			faults.Step(func() {
				for id := range f.cloud.servers {
					spec.AdoptID = id
					adoptionCount++
				}
			})
			if spec.AdoptID == "" {
				f.remove(ref)
			}
			f.put("web", spec)
		}, 1)
	})
	require.Positive(t, adoptionCount)
}

func TestServerIsReplacedToChangeItsRegion(t *testing.T) {
	provisiontest.Sweep(t, func(t *testing.T, faults *provisiontest.Faults) provisiontest.World {
		f := newServerFixture(t, faults, 0)
		return f.buildWorld(func() {
			ref, moved := f.put("web", Server{Region: "north", Size: 1}), Server{Region: "south", Size: 2}
			_, err := f.table.Put(t.Context(), store.Resource[Server]{Name: "web", Spec: moved})
			require.ErrorIs(t, err, errors.NotValid)
			f.remove(ref)
			f.put("web", moved)
		}, 2)
	})
}
