package state

import (
	"path"
	"strconv"
	"strings"
)

// This file names what every broker gives a unit, so that one spec runs the same on each.

// FirstPortVariable holds the first of a spec's ports.
const FirstPortVariable = "PORT"

// PortVariable returns the variable that holds the port to listen on for a declared one.
func PortVariable(declared uint16) string {
	return FirstPortVariable + "_" + strconv.Itoa(int(declared))
}

// StorageVariable returns the variable that holds the path of a unit's filesystem.
func StorageVariable(name string) string { return "STORAGE_" + upperSnake(name) }

// FilesVariable holds the directory of a unit's files.
const FilesVariable = "FILES"

// NeedHostVariable returns the variable that holds the host at which a need is reached.
func NeedHostVariable(need string) string { return upperSnake(need) + "_HOST" }

// NeedPortVariable returns the variable that holds the port there.
func NeedPortVariable(need string) string { return upperSnake(need) + "_PORT" }

func upperSnake(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }

// MountPath returns where a container sees the storage of this name.
func (s StorageSpec) MountPath(name string) string {
	if s.Path == "" {
		return "/storage/" + name
	}
	return path.Clean(s.Path)
}
