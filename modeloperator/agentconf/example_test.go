package agentconf_test

import (
	"fmt"
	"log"
	"os"

	"github.com/chandler-go/chandler/modeloperator/agentconf"
)

// An agent starts by reading the file that its broker has given it.
func ExampleRead() {
	conf, err := agentconf.Read(os.Getenv(agentconf.PathVariable))
	if err != nil {
		log.Fatal(err)
	}
	// Log in with conf.Password().Reveal(), and trust conf.CACert.
	fmt.Println("logging in to", conf.APIAddresses[0], "as", conf.Tag)
}
