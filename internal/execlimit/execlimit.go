// Package execlimit checks a program's arguments and environment against the total size that
// Linux accepts with its default limits.
package execlimit

import "github.com/chandler-go/chandler/internal/invalid"

const (
	// maxTotalSize leaves free space in 2MiB for a broker's own variables.
	maxTotalSize = 1536 << 10
	// WordOverhead is the bytes of a pointer, a NUL and perhaps an "=".
	WordOverhead = 10
)

// MeasureEnv returns the bytes that the variables count towards the limit.
func MeasureEnv[Secret interface{ Reveal() string }](env map[string]string, secretEnv map[string]Secret) int {
	size := WordOverhead * (len(env) + len(secretEnv))
	for name, value := range env {
		size += len(name) + len(value)
	}
	for name, value := range secretEnv {
		size += len(name) + len(value.Reveal())
	}
	return size
}

// ValidateTotal returns a NotValid error if command and envSize bytes of variables exceed the limit.
func ValidateTotal(command []string, envSize int) error {
	size := envSize + WordOverhead*len(command)
	for _, word := range command {
		size += len(word)
	}
	if size > maxTotalSize {
		return invalid.Errorf("command and env: must be at most 1.5MiB in all, or no program starts")
	}
	return nil
}
