package host

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
)

// diffReplica returns no line for a host with a state file.
func diffReplica(previous, current Status) (lines []string) {
	switch {
	case current.isUnknown && !previous.isUnknown:
		lines = append(lines, "cannot read the model, and will try again: "+current.NotReady)
	case previous.isUnknown && !current.isUnknown:
		lines = append(lines, "the database answers again")
	}
	switch {
	case current.LeaderName == previous.LeaderName:
	case current.Leader:
		lines = append(lines, "leading, as "+current.LeaderName)
	case current.LeaderName == "":
		lines = append(lines, "no leader is known")
	default:
		lines = append(lines, "following "+current.LeaderName)
	}
	if current.ModelNotice != previous.ModelNotice && current.ModelNotice != "" {
		lines = append(lines, "model file: "+current.ModelNotice)
	}
	return lines
}

// diffStatus returns a line for each status that differs.
func diffStatus(previous, current Status) []string {
	lines := append(diffOperator(previous.Operator, current.Operator), diffFilesystems(previous.Filesystems, current.Filesystems)...)
	for _, name := range slices.Sorted(maps.Keys(previous.Applications)) {
		if _, found := current.Applications[name]; !found {
			lines = append(lines, name+": removed")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current.Applications)) {
		lines = append(lines, diffApplication(name, previous.Applications[name], current.Applications[name])...)
	}
	if current.Converged && !previous.Converged {
		lines = append(lines, "converged")
	}
	return lines
}

func diffApplication(name string, previous, current Application) (lines []string) {
	switch {
	case current.Paused && !previous.Paused:
		lines = append(lines, name+": paused")
	case previous.Paused && !current.Paused:
		lines = append(lines, name+": resumed")
	}
	previousLines := make(map[string]bool, len(previous.Units))
	for _, unit := range previous.Units {
		previousLines[formatUnit(unit)] = true
	}
	// While a unit is replaced, two may have one ID.
	present := make(map[string]bool, len(current.Units))
	for _, unit := range current.Units {
		present[unit.ID] = true
		if line := formatUnit(unit); !previousLines[line] {
			lines = append(lines, line)
		}
	}
	for _, unit := range previous.Units {
		if !present[unit.ID] && !current.Stale {
			present[unit.ID] = true
			lines = append(lines, unit.ID+": gone")
		}
	}

	if current.Operator != previous.Operator && current.Operator.Status != "" {
		lines = append(lines, name+" operator: "+current.Operator.Summary())
	}
	switch {
	case slices.Equal(current.Endpoints, previous.Endpoints), current.Stale:
	case len(current.Endpoints) == 0:
		lines = append(lines, name+": closed")
	default:
		lines = append(lines, name+": exposed at "+strings.Join(current.Endpoints, ", "))
	}
	if current.Condition != previous.Condition {
		lines = append(lines, name+": "+current.Summary())
	}
	return lines
}

func formatUnit(unit Unit) string {
	line := unit.ID + ": " + unit.Summary()
	if unit.Status != state.StatusRunning {
		return line
	}
	if strings.Contains(unit.Address, ":") {
		line += " at " + unit.Address
	}
	for _, key := range slices.Sorted(maps.Keys(unit.Data)) {
		line += ", " + key + " " + unit.Data[key]
	}
	return line
}

// diffFilesystems returns a line for each filesystem that differs. Those that
// have gone come first, since another may have taken the name.
func diffFilesystems(previous, current []Filesystem) []string {
	previousLines := make(map[state.UID]string, len(previous))
	for _, f := range previous {
		previousLines[f.UID] = formatFilesystem(f)
	}
	var gone, changed []string
	for _, f := range current {
		if line := formatFilesystem(f); line != previousLines[f.UID] && !f.Stale {
			changed = append(changed, line)
		}
		delete(previousLines, f.UID)
	}
	for _, f := range previous {
		switch _, missing := previousLines[f.UID]; {
		case !missing, f.Status == StatusReleased, f.Status == StatusOrphaned: // Its importer has a line.
		case f.OnRemove == state.Destroy && f.ID != "":
			gone = append(gone, f.Name+": destroyed")
		default:
			gone = append(gone, f.Name+": gone")
		}
	}
	return slices.Concat(gone, changed)
}

func formatFilesystem(f Filesystem) string {
	line := f.Name + ": " + formatStatusAndPath(f)
	if f.Status == state.StatusAttached {
		line += fmt.Sprintf(", %s of %s", f.Size, f.Provider)
	}
	return line
}

// formatStatusAndPath returns the status, and the path if the data can be found there.
func formatStatusAndPath(f Filesystem) string {
	if f.Status == state.StatusAttached && f.Path != "" {
		return f.Summary() + " at " + f.Path
	}
	return f.Summary()
}
