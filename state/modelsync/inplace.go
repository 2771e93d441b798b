package modelsync

import (
	"os"
	"path/filepath"
)

// This file decides whether a model file was written in place or renamed into place.

// fileIdentity changes when a path comes to name another file, and not when a file is
// written. It has no device number, since that can change at a reboot.
type fileIdentity struct {
	// Target is the absolute path, with symbolic links resolved.
	Target string `json:"target"`
	// Inode and BirthTime are zero where the system has none. BirthTime, in Unix
	// nanoseconds, distinguishes files that reuse an inode.
	Inode     uint64 `json:"inode"`
	BirthTime int64  `json:"birthTime"`
}

// inode has zero for what the system does not report. Its times are in Unix nanoseconds.
type inode struct {
	number                uint64
	birthTime, changeTime int64
}

// identifyFile returns zero for a missing file.
func identifyFile(path string) (identity fileIdentity) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return fileIdentity{}
	}
	if identity.Target, err = filepath.Abs(target); err != nil {
		return fileIdentity{}
	}
	node := readInode(target)
	identity.Inode, identity.BirthTime = node.number, node.birthTime
	return identity
}

// writeRecord describes the last stable content of the model file. It is stored, so that
// an edit is classified in the same way after a restart.
type writeRecord struct {
	// Path is absolute, with symbolic links unresolved.
	Path    string       `json:"path"`
	File    fileIdentity `json:"file"`
	Digest  digest       `json:"digest"`
	InPlace bool         `json:"inPlace"`
}

// classifyWrite returns the record that follows previous. Without evidence of a
// replacement, a file counts as written in place.
func classifyWrite(previous writeRecord, path string, current snapshot) writeRecord {
	next := writeRecord{Path: path, File: current.file, Digest: computeDigest(current.content)}
	switch {
	case previous.Path != path:
		next.InPlace = true
	case previous.File == next.File:
		next.InPlace = previous.InPlace || previous.Digest != next.Digest
	case previous.File.Target != next.File.Target:
		// A symbolic link was replaced, as Kubernetes does for a ConfigMap.
		next.InPlace = current.isWriteObserved
	default:
		// The new file was either renamed here, or created here and then written.
		next.InPlace = current.isWriteObserved || !current.isRenameObserved && inferWriteInPlace(next.File.Target)
	}
	return next
}

// inferWriteInPlace decides from timestamps, for a new file whose arrival was not observed.
// A rename sets the file's change time and the directory's modification time.
func inferWriteInPlace(path string) bool {
	file, fileErr := os.Stat(path)
	directory, directoryErr := os.Stat(filepath.Dir(path))
	if fileErr != nil || directoryErr != nil {
		return true
	}
	return isWrittenInPlace(readInode(path), file.ModTime().UnixNano(), directory.ModTime().UnixNano())
}

func isWrittenInPlace(file inode, writeTime, directoryTime int64) bool {
	switch {
	case writeTime > directoryTime:
		return true
	case file.changeTime > writeTime, file.changeTime == directoryTime:
		return false
	}
	// The directory has changed again, so a rename in the same clock tick as the last write
	// has left no trace. That is assumed only of a file that was also created in that tick.
	return file.birthTime != writeTime
}
