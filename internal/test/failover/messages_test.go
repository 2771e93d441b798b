//go:build linux

package failover_test

import (
	"errors"

	"github.com/chandler-go/chandler/state/store"
)

// command is a line of JSON on a replica's input.
type command struct {
	Do order
	// Revoked is a password whose revocation has been acknowledged, and Kept its successor.
	Revoked, Kept string
}

type order string

const (
	resume order = "resume" // write without end
	pause  order = "pause"  // finish the writes under way, and say paused
	logIn  order = "log in" // try both passwords
	settle order = "settle" // wait until all is live, and say settled
)

// event is a line of JSON on a replica's output.
type event struct {
	Is      news
	Write   write   `json:",omitzero"`
	Outcome outcome `json:",omitzero"`
	Term    int64   `json:",omitzero"`
	Counts  counts  `json:",omitzero"`
	Login   command `json:",omitzero"`
	Text    string  `json:",omitzero"`
}

type news string

const (
	opened       news = "opened"
	wrote        news = "wrote"   // Write, Outcome: once before the call, as unknown, and once after
	began        news = "began"   // Term, and the Counts of the terms before it
	revoked      news = "revoked" // Login
	keptAccepted news = "accepted the password that was kept"
	oldRefused   news = "refused a revoked password"
	paused       news = "paused"
	settled      news = "settled" // Text is a digest of the model
	broke        news = "broke"   // Text says which promise
)

// counts has the number in each term's last fenced write, by the name of its record.
type counts map[string]int

// write names one call. No two are equal.
type write struct {
	Kind writeKind
	// Name is a named record's, a term's record's, or for a rotation its process's.
	Name   string
	Number int
}

// writeKind is also the kind of the resources that such writes make.
type writeKind string

const (
	rotation writeKind = "rotation"
	named    writeKind = "named"
	fenced   writeKind = "fenced"
)

type outcome string

const (
	acknowledged outcome = "acknowledged"
	refused      outcome = "refused"
	unknown      outcome = "unknown"
)

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return acknowledged
	case errors.Is(err, store.ErrUnknown):
		return unknown
	}
	return refused
}
