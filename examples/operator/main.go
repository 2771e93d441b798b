// Command operator is a Kubernetes operator. It keeps a file in a directory for each Account,
// and gives the Account's password to pods through a Secret:
//
//	kubectl apply --filename crd.yaml --filename account.yaml
//	go run . -directory /tmp/accounts
//	kubectl wait --for=condition=Ready account/alice
//
// In a pod it needs only the role in rbac.yaml. docs/custom-resources.md is the guide.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/state/crdstate"
)

func main() {
	directory := flag.String("directory", "accounts", "the `path` of the directory for the accounts' files")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := runOperator(ctx, accountFiles(*directory)); err != nil {
		log.Fatal(err)
	}
}

func runOperator(ctx context.Context, driver accountFiles) error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	config.QPS = -1 // The provisioner limits its own concurrency and retries.
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	resource := schema.GroupVersionResource{Group: "chandler.example", Version: "v1", Resource: "accounts"}
	accounts, err := crdstate.New[Account, Login](crdstate.Config{Client: client, Resource: resource})
	if err != nil {
		return err
	}
	return provision.Run(ctx, provision.Config[Account, Login]{Name: "account", State: accounts, Driver: driver, Idempotent: true})
}
