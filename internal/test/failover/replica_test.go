//go:build linux

package failover_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/chandler-go/chandler/broker/brokertest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/pgstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/units"
)

// This file is what runs in each of the three processes.

const (
	// urlVariable makes the test binary a replica, which is named by nameVariable.
	urlVariable  = "CHANDLER_TEST_REPLICA_URL"
	nameVariable = "CHANDLER_TEST_REPLICA_NAME"

	lease = time.Second
	// rest is the longest time between two writes of one kind.
	rest = 40 * time.Millisecond
)

type replica struct {
	name  string
	store *store.Store
	// writing is shared by the writes under way, and held alone during a pause.
	writing sync.RWMutex
}

// runReplica returns when its input closes, so it never outlives the test.
func runReplica(url, name string) {
	ctx := context.Background()
	r := &replica{name: name, store: must(pgstore.Open(ctx, url, store.Config{Replica: name, Lease: lease, MustExist: true}))}
	r.writing.Lock()
	say(event{Is: opened})

	go func() { say(event{Is: broke, Text: fmt.Sprint("Lead returned ", r.store.Lead(ctx, r.lead))}) }()
	go r.repeat(ctx, "rotates", func(n int) {
		attempt(write{rotation, name, n}, func() error { return r.store.RotateOperatorPassword(ctx) })
	})
	go r.repeat(ctx, "puts", func(n int) { put(r.store, write{named, fmt.Sprintf("%s-n%d", name, n), n}) })
	scales := seeded(name + " picks scales")
	go r.repeat(ctx, "scales", func(int) { r.scale(ctx, scales) })

	for input := json.NewDecoder(os.Stdin); ; {
		var c command
		if input.Decode(&c) != nil {
			return
		}
		switch c.Do {
		case resume:
			r.writing.Unlock()
		case pause:
			r.writing.Lock()
			say(event{Is: paused})
		case logIn:
			go r.logIn(ctx, c)
		case settle:
			go r.settle(ctx)
		}
	}
}

// say makes one write, so a line is whole and is not lost with the process.
func say(e event) { must(os.Stdout.Write(append(must(json.Marshal(e)), '\n'))) }

// expect reports an error that no fault excuses, and returns whether there was none at all.
func expect(err error) bool {
	isExpected := slices.ContainsFunc([]error{nil, store.ErrUnavailable, store.ErrUnknown, store.ErrNotLeader, store.ErrRolledBack},
		func(kind error) bool { return errors.Is(err, kind) })
	if !isExpected {
		say(event{Is: broke, Text: "unexpected error: " + err.Error()})
	}
	return err == nil
}

// repeat calls step with 1, 2 and so on, outside pauses.
func (r *replica) repeat(ctx context.Context, what string, step func(n int)) {
	rests := seeded(r.name + " " + what)
	for n := 1; ctx.Err() == nil; n++ {
		r.writing.RLock()
		step(n)
		r.writing.RUnlock()
		sleepUpTo(rests, rest)
	}
}

func attempt(w write, call func() error) {
	say(event{Is: wrote, Write: w, Outcome: unknown})
	err := call()
	expect(err)
	say(event{Is: wrote, Write: w, Outcome: outcomeOf(err)})
}

func tableOf(s *store.Store, kind writeKind) *store.Table[int, struct{}] {
	return must(store.Resources[int, struct{}](s, string(kind)))
}

func put(s *store.Store, w write) {
	attempt(w, func() error {
		_, err := tableOf(s, w.Kind).Put(context.Background(), store.Resource[int]{Name: w.Name, Spec: w.Number})
		return err
	})
}

func (r *replica) scale(ctx context.Context, random *rand.Rand) {
	if apps, err := r.store.Applications(ctx); expect(err) {
		// A report of more than four units is stored as several records.
		expect(r.store.Scale(ctx, apps[random.IntN(len(apps))].Ref, random.IntN(8)))
	}
}

func termName(term int64) string { return fmt.Sprint("term", term) }

// countsOf reads the records of the terms before one.
func countsOf(ctx context.Context, s *store.Store, before int64) (counts, error) {
	table, found := tableOf(s, fenced), counts{}
	all, err := table.List(ctx)
	for _, status := range all {
		record, _, err := table.Get(ctx, status.Ref)
		if err != nil {
			return nil, err
		}
		if termOf(status.Ref.Name) < before {
			found[status.Ref.Name] = record.Spec
		}
	}
	return found, err
}

func termOf(name string) (term int64) {
	must(fmt.Sscanf(name, "term%d", &term))
	return term
}

func (r *replica) lead(ctx context.Context, own *store.Store) error {
	leadership := own.Leadership()
	if !leadership.Self {
		return store.ErrNotLeader
	}
	term := leadership.Term
	earlier, err := countsOf(ctx, own, term)
	if err != nil {
		return err
	}
	say(event{Is: began, Term: term, Counts: earlier})

	// These writes ignore the end of the term, as a careless host's would, and go on
	// until well into the next.
	careless, stop := context.WithCancel(context.Background())
	late := 0
	go r.repeat(careless, "writes carelessly", func(n int) {
		put(own, write{fenced, termName(term), n})
		if own.Leadership().Term > term {
			if late++; late == 10 {
				stop()
			}
		}
	})
	kept := ""
	go r.repeat(ctx, "revokes", func(n int) {
		next := fmt.Sprintf("%s-%d", termName(term), n)
		if expect(keepOnly(own.ModelOperator(), state.NewSecret(next))) {
			if kept != "" {
				say(event{Is: revoked, Login: command{logIn, kept, next}})
			}
			kept = next
		}
	})
	return units.Run(ctx, units.Config{State: own.Units(), Broker: brokertest.NewFake(), Logger: slog.New(slog.DiscardHandler)})
}

func keepOnly(view store.ModelOperatorView, password state.Secret) error {
	ctx := context.Background()
	if err := view.AddPassword(ctx, password); err != nil {
		return err
	}
	operator, _, err := view.ModelOperator(ctx)
	if err != nil {
		return err
	}
	return view.KeepOnlyPassword(ctx, password, operator.PasswordRevision)
}

func (r *replica) logIn(ctx context.Context, c command) {
	view := r.store.ModelOperator()
	switch accepted, err := view.CheckPassword(ctx, state.NewSecret(c.Revoked)); {
	case accepted:
		say(event{Is: broke, Text: "accepted the revoked password " + c.Revoked})
	case expect(err):
		say(event{Is: oldRefused})
	}
	if accepted, err := view.CheckPassword(ctx, state.NewSecret(c.Kept)); expect(err) && accepted {
		say(event{Is: keptAccepted})
	}
}

func (r *replica) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	apps, err := r.store.Applications(ctx)
	for _, app := range apps {
		err = errors.Join(err, r.store.WaitLive(ctx, app.Ref, store.Units))
	}
	e := event{Is: settled}
	if expect(err) {
		e.Text = digestOf(ctx, r.store)
	}
	say(e)
}

// digestOf is empty if the database cannot be reached.
func digestOf(ctx context.Context, s *store.Store) string {
	sum := sha256.New()
	if s.Backup(ctx, sum) != nil {
		return ""
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
