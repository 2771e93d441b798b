// Command dns is a whole provisioner of a host's own. It gives names addresses in a
// directory of hosts files, such as dnsmasq --hostsdir serves:
//
//	go run ./examples/dns DIR add web.test
//	go run ./examples/dns DIR remove web.test
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// dns is the driver. Holds, settling, retries and reports are the provisioner's.
type dns struct{ zone zone }

func (d dns) Ensure(ctx context.Context, p *provision.Pass[Name, Address]) (err error) {
	p.Observed, err = d.zone.Upsert(ctx, p.Ref.UID, p.Spec)
	return err
}

func (d dns) Delete(ctx context.Context, p *provision.Pass[Name, Address]) (gone bool, _ error) {
	return d.zone.Delete(ctx, p.Ref.UID)
}

func (d dns) SettleTime() time.Duration { return provision.SettleTime(d.zone) }

func start(names provision.State[Name, Address], z zone) (worker.Worker, error) {
	// The zone is keyed by UID, so a repeated Upsert cannot make a second entry.
	return provision.New(provision.Config[Name, Address]{Name: "dns", State: names, Driver: dns{z}, Idempotent: true})
}

func main() {
	if len(os.Args) != 4 || os.Args[2] != "add" && os.Args[2] != "remove" {
		log.Fatal("usage: dns DIR add|remove NAME")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2] == "add", os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, add bool, name string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	st, err := boltstore.Open(filepath.Join(dir, ".state.db"), store.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	names, err := store.Resources[Name, Address](st, "dns")
	if err != nil {
		return err
	}
	provisioner, err := start(names, hostsDir(dir))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Stop(provisioner)) }()

	if !add {
		ref, found, err := names.Find(ctx, name)
		if err != nil || !found {
			return err
		}
		return errors.Join(names.Remove(ctx, ref), st.WaitRemoved(ctx, ref))
	}
	ref, err := names.Put(ctx, store.Resource[Name]{Name: name, Spec: Name(name)})
	if err == nil {
		err = names.WaitLive(ctx, ref)
	}
	if err != nil {
		return err
	}
	record, _, err := names.Get(ctx, ref)
	fmt.Println(record.Spec, "is", record.Report.Observed)
	return err
}
