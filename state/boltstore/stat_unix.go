//go:build unix

package boltstore

import (
	"io/fs"
	"syscall"
)

func isDeleted(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink == 0 }

// isSparse reports whether the disk has given a file fewer bytes than its size.
func isSparse(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Blocks*512 < info.Size() }
