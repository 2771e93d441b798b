// Package sim has no code but its tests, which run all four provisioners against
// the bundled store and the fakes, in simulated time, with every call between them
// open to faults. CONTRIBUTING.md says what they prove and how to run them.
package sim
