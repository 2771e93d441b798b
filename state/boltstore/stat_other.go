//go:build !unix

package boltstore

import "io/fs"

// Windows does not delete a file that is open, nor make one sparse unasked.

func isDeleted(fs.FileInfo) bool { return false }
func isSparse(fs.FileInfo) bool  { return false }
