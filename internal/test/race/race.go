// Package race tells a test whether it was built with the race detector.
package race

import (
	"runtime/debug"
	"slices"
)

// IsEnabled reports whether this program was built with -race.
func IsEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Choose returns withRace under the race detector, which makes a simulation about ten times slower.
func Choose[T any](withRace, withoutRace T) T {
	if IsEnabled() {
		return withRace
	}
	return withoutRace
}
