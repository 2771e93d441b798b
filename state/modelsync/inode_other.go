//go:build !linux && !darwin

package modelsync

// readInode distinguishes no files here, so every edit counts as written in place.
func readInode(string) inode { return inode{} }
