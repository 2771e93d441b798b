// Package failover has no code but its test, in which three processes share a model on
// real PostgreSQL servers while they are killed, frozen and cut off, the primary is restarted,
// and its synchronous standby is promoted. To run more rounds, or others:
//
//	go test ./internal/test/failover -v -rounds 100 -seed 2
//
// One of the three goes through PgBouncer. The seed picks the faults, their victims and
// all waits. How they fall together is up to the machine.
package failover
