//go:build linux

// Command chandler-owner is an owner of units' processes, for a host that cannot
// be its own. See Owner in local.Config.
package main

import (
	"log"

	_ "github.com/chandler-go/chandler/broker/local/internal/owner" // Its init function is the program.
)

func main() {
	log.Fatal("chandler-owner is run by a local broker: give its path as local.Config.Owner")
}
