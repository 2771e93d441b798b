// Package growth tests that what the store and its provisioners allocate follows the
// size of a change.
package growth
