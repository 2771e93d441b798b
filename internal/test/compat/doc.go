// Package compat tests that what users stored with a release still opens whole.
// Its testdata was written by those releases, and is never changed.
package compat
