//go:build linux || darwin

// Command compose is the smallest host that runs all four provisioners. host.go
// composes them, this file gives them a state file and this machine as a cloud,
// and host_test.go tests the same composition on the fakes.
//
//	go run ./examples/compose -data DIRECTORY
package main

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/chandler-go/chandler/broker/local"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/boltstore"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
	"github.com/chandler-go/chandler/storage/rootfs"
	"github.com/chandler-go/chandler/worker"
)

func main() {
	dir := flag.String("data", "", "the `directory` for the state file and storage (required)")
	unit := flag.Bool("unit", false, "be a unit: answer HTTP on $PORT")
	flag.Parse()
	switch {
	case *unit:
		log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("PORT"), http.HandlerFunc(greet)))
	case *dir == "":
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *dir); err != nil {
		log.Fatal(err)
	}
}

func greet(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, "hello from the unit with", os.Getenv("STORAGE_DATA"))
}

func run(ctx context.Context, dir string) (err error) {
	self, err := os.Executable()
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	records, err := boltstore.Open(filepath.Join(dir, "state.db"), store.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, records.Close()) }()

	port, err := freePort()
	if err != nil {
		return err
	}
	// A unit stands in for the agent here. That of examples/local logs in.
	command := []string{self, "-unit"}
	err = errors.Join(
		records.SetOperatorInfo(ctx, state.OperatorInfo{APIAddresses: []string{"host.invalid:17070"}, Version: "1.0.0"}),
		records.SetApplications(ctx, []store.Application{{
			Name: "web", Scale: 3, Exposure: &state.Exposure{Ports: []state.ExposedPort{{Number: port}}},
			Spec: &state.Spec{
				Command: command, Ports: []state.Port{{Number: 80}},
				Storage: map[string]state.StorageSpec{"data": {Provider: rootfs.Name, Size: state.MiB}},
			},
		}}),
	)
	if err != nil {
		return err
	}
	caCert, err := newCA()
	if err != nil {
		return err
	}

	directories, err := rootfs.New(rootfs.Config{Model: records.Model(), Dir: filepath.Join(dir, "storage")})
	if err != nil {
		return err
	}
	machine, err := local.New(local.Config{Model: records.Model(), Dir: filepath.Join(dir, "broker")})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Stop(machine)) }()
	supervisor, err := start(records, machine, storage.Registry{rootfs.Name: directories}, caCert, command...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Stop(supervisor)) }()

	web, _, err := records.FindApplication(ctx, "web")
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := records.WaitLive(patience, web); err != nil {
		return err
	}
	log.Printf("open http://127.0.0.1:%d/; Ctrl-C stops", port)
	<-ctx.Done()
	return nil
}

func freePort() (uint16, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), listener.Close()
}

// newCA stands in for the certificate of the host's own API.
func newCA() (string, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), err
}
