package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/internal/test/pgtest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
)

const (
	// leadModelsArgument makes this program a replica on the database that urlVariable names.
	leadModelsArgument = "lead-models"
	modelCount         = 1000
)

func connectDatabase(url string) *pgstore.Database {
	return must(pgstore.Connect(context.Background(), url, pgstore.DatabaseConfig{Store: store.Config{Logger: quiet}}))
}

func openModel(database *pgstore.Database, name string) *store.Store {
	return must(database.Open(context.Background(), store.Config{Model: state.Model{Name: name}}))
}

// createModels gives each model one application.
func createModels(url string) map[string]state.Ref {
	database, applications := connectDatabase(url), map[string]state.Ref{}
	for _, name := range namesOf(modelCount) {
		s := openModel(database, name)
		applications[name] = must(s.AddApplication(context.Background(), store.Application{Name: "web", Spec: imageOnly, Scale: 1}))
		check(s.Close())
	}
	check(database.Close())
	return applications
}

// recordingBroker passes the image of each EnsureWorkload to onEnsure.
type recordingBroker struct {
	countingBroker
	onEnsure func(image string)
}

func (b recordingBroker) EnsureWorkload(_ context.Context, workload broker.Workload) error {
	b.onEnsure(workload.Spec.Image)
	return nil
}

// leadWithUnits runs a units provisioner for each model. It calls onEnsure for the first
// EnsureWorkload of each term and of each image.
func leadWithUnits(ctx context.Context, database *pgstore.Database, onEnsure func(model, image string, isNewTerm bool)) {
	check(database.LeadModels(ctx, func(ctx context.Context, term *store.Store) error {
		var lastImage atomic.Value
		return units.Run(ctx, units.Config{State: term.Units(), Logger: quiet, Broker: recordingBroker{onEnsure: func(image string) {
			if previous := lastImage.Swap(image); previous != image {
				onEnsure(term.Model().Name, image, previous == nil)
			}
		}}})
	}))
}

func queryNumber(url, sql string) float64 {
	return must(strconv.ParseFloat(must(pgtest.Query(url, sql)), 64))
}

func measureIdleReplica(url string) []figure {
	const (
		// The server publishes an idle session's statistics within 10 seconds.
		statisticsDelay   = 12 * time.Second
		period            = 20 * time.Second
		countTransactions = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
	)
	createModels(url)
	memoryBefore := memory()
	ctx, stop := context.WithCancel(context.Background())
	database := connectDatabase(url)
	var ledCount atomic.Int64
	var running sync.WaitGroup
	startDuration := timed(func() {
		running.Go(func() { leadWithUnits(ctx, database, func(string, string, bool) { ledCount.Add(1) }) })
		until(func() bool { return ledCount.Load() >= modelCount })
	})
	time.Sleep(statisticsDelay)

	var transactionCount float64
	cpuTime := cpu(func() {
		before := queryNumber(url, countTransactions)
		time.Sleep(period)
		transactionCount = queryNumber(url, countTransactions) - before
	})
	figures := []figure{
		{"connections", queryNumber(url, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()")},
		{"transactions a second", transactionCount / period.Seconds()},
		{"% of a core", 100 * cpuTime.Seconds() / period.Seconds()},
		{"kB for each model", (memory() - memoryBefore) / modelCount / 1000},
		{"ms to lead them all", milliseconds(startDuration)},
	}
	stop()
	running.Wait()
	check(database.Close())
	return figures
}

// runReplica prints a line for each call of onEnsure, and stops when its input ends.
func runReplica() {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		must(io.Copy(io.Discard, os.Stdin))
	}()
	leadWithUnits(ctx, connectDatabase(os.Getenv(urlVariable)), func(model, image string, isNewTerm bool) {
		fmt.Println(model, image, isNewTerm, time.Now().UnixNano())
	})
}

// ensureEvent is the last line that any replica has printed about a model.
type ensureEvent struct {
	replica   *replicaProcess
	image     string
	time      time.Time
	termCount int
}

type replicaProcess struct {
	command *exec.Cmd
	input   io.Closer
}

// replicaSet runs replicas in processes of their own.
type replicaSet struct {
	url    string
	mu     sync.Mutex
	events map[string]ensureEvent
	// lastTermAt is when the latest term of any model made its first call.
	lastTermAt time.Time
}

func (s *replicaSet) start() *replicaProcess {
	command := exec.Command(must(os.Executable()), leadModelsArgument)
	command.Env, command.Stderr = append(os.Environ(), urlVariable+"="+s.url), os.Stderr
	r := &replicaProcess{command, must(command.StdinPipe())}
	lines := bufio.NewScanner(must(command.StdoutPipe()))
	check(command.Start())
	go func() {
		for lines.Scan() {
			var model, image string
			var isNewTerm bool
			var nanoseconds int64
			must(fmt.Sscan(lines.Text(), &model, &image, &isNewTerm, &nanoseconds))
			s.mu.Lock()
			event := ensureEvent{r, image, time.Unix(0, nanoseconds), s.events[model].termCount}
			if isNewTerm {
				event.termCount, s.lastTermAt = event.termCount+1, event.time
			}
			s.events[model] = event
			s.mu.Unlock()
		}
	}()
	return r
}

// waitUntilStable returns once each of the replicas leads a model, they lead all between them,
// and no term has started for a while.
func (s *replicaSet) waitUntilStable(replicas ...*replicaProcess) (events map[string]ensureEvent, shares map[*replicaProcess]int, lastTermAt time.Time) {
	for {
		time.Sleep(200 * time.Millisecond)
		s.mu.Lock()
		events, lastTermAt = maps.Clone(s.events), s.lastTermAt
		s.mu.Unlock()
		shares = map[*replicaProcess]int{}
		ledCount := 0
		for _, event := range events {
			if slices.Contains(replicas, event.replica) {
				shares[event.replica]++
				ledCount++
			}
		}
		if ledCount == modelCount && len(shares) == len(replicas) && time.Since(lastTermAt) > 3*time.Second {
			return events, shares, lastTermAt
		}
	}
}

// countNewTerms counts the models that have had a new term, except those that excluded had led.
func countNewTerms(before, after map[string]ensureEvent, excluded *replicaProcess) (count float64) {
	for name, event := range before {
		if event.replica != excluded && after[name].termCount != event.termCount {
			count++
		}
	}
	return count
}

// measureEdits times each edit from before SetSpec, in this process, to the leader's EnsureWorkload.
func (s *replicaSet) measureEdits(applications map[string]state.Ref) []figure {
	const editCount = 300
	database := connectDatabase(s.url)
	var latencies []time.Duration
	for _, name := range namesOf(editCount) {
		records := openModel(database, name)
		time.Sleep(rand.N(100 * time.Millisecond)) // The edit falls anywhere between two polls.
		startedAt := time.Now()
		check(records.SetSpec(context.Background(), applications[name], state.Spec{Image: "v1"}))
		var event ensureEvent
		until(func() bool {
			s.mu.Lock()
			defer s.mu.Unlock()
			event = s.events[name]
			return event.image == "v1"
		})
		latencies = append(latencies, event.time.Sub(startedAt))
		check(records.Close())
	}
	check(database.Close())
	slices.Sort(latencies)
	return []figure{{"edit to ensure, p50 ms", milliseconds(latencies[editCount/2])}, {"edit to ensure, p99 ms", milliseconds(latencies[editCount*99/100])}}
}

func measureReplicas(url string) []figure {
	applications := createModels(url)
	s := &replicaSet{url: url, events: map[string]ensureEvent{}}
	replicas := []*replicaProcess{s.start(), s.start(), s.start()}
	s.waitUntilStable(replicas...)
	figures := s.measureEdits(applications)

	before, _, _ := s.waitUntilStable(replicas...)
	time.Sleep(rand.N(time.Second)) // The kill falls anywhere between two heartbeats.
	killed, killedAt := replicas[2], time.Now()
	check(killed.command.Process.Kill())
	_ = killed.command.Wait() // Its error is the signal.
	after, _, lastTermAt := s.waitUntilStable(replicas[:2]...)
	figures = append(figures,
		figure{"kill: ms until all are led", milliseconds(lastTermAt.Sub(killedAt))},
		figure{"kill: other models that moved", countNewTerms(before, after, killed)})

	replicas[2] = s.start()
	before, _, _ = s.waitUntilStable(replicas...)
	joinedAt := time.Now()
	replicas = append(replicas, s.start())
	after, shares, lastTermAt := s.waitUntilStable(replicas...)
	deviation := 0.0
	for _, share := range shares {
		deviation = max(deviation, math.Abs(float64(share*len(replicas))/modelCount-1))
	}
	for _, r := range replicas {
		check(r.input.Close())
	}
	for _, r := range replicas {
		check(r.command.Wait())
	}
	return append(figures,
		figure{"join: ms until the last move", milliseconds(lastTermAt.Sub(joinedAt))},
		figure{"join: models that moved", countNewTerms(before, after, nil)},
		figure{"join: largest % from even", 100 * deviation})
}
