//go:build linux || darwin

package local

import (
	"encoding/json/v2"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/atomicfile"
)

// routeHistory records which ports of a service each exposure has led to, in one file for each
// exposure. After a restart during a rollout, nothing else says which ports of the stable
// revision were public. Without a record they count as private. The broker's mutex guards it.
type routeHistory struct {
	dir    string
	logger *slog.Logger
	// byExposure is keyed by the name of the exposed application.
	byExposure map[string][]routeRecord
}

// portTargets maps the number of an open port to the declared port that it leads to.
type portTargets map[uint16]uint16

// routeRecord is what an exposure led to while its service declared Ports.
type routeRecord struct {
	Service state.UID    `json:"service"`
	Ports   []state.Port `json:"ports"`
	Targets portTargets  `json:"targets"`
	// IsSuperseded is set once the service declares other ports. The record then stays as it
	// is, even if the exposure closes, until no revision in use has Ports.
	IsSuperseded bool `json:"superseded,omitzero"`
}

func (r routeRecord) equal(other routeRecord) bool {
	return r.Service == other.Service && r.IsSuperseded == other.IsSuperseded && slices.Equal(r.Ports, other.Ports) && maps.Equal(r.Targets, other.Targets)
}

func (h *routeHistory) load(config Config) {
	h.dir, h.logger, h.byExposure = filepath.Join(config.Dir, "routes"), config.Logger, map[string][]routeRecord{}
	entries, err := os.ReadDir(h.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	for _, entry := range entries {
		if exposure, isRecord := strings.CutSuffix(entry.Name(), ".json"); isRecord {
			err = errors.Join(err, h.loadFile(exposure))
		}
	}
	if err != nil {
		h.logger.Warn("cannot read the route history, so an exposure may not reach stable units whose ports have changed", "dir", h.dir, "error", err)
	}
}

func (h *routeHistory) loadFile(exposure string) error {
	data, err := os.ReadFile(h.getPath(exposure))
	if err != nil {
		return err
	}
	var records []routeRecord
	if err := json.Unmarshal(data, &records); err != nil {
		return err
	}
	h.byExposure[exposure] = records
	return nil
}

func (h *routeHistory) getPath(exposure string) string { return filepath.Join(h.dir, exposure+".json") }

// setOpen replaces the record of what exposure leads to now. An open with no Targets removes it.
func (h *routeHistory) setOpen(exposure string, open routeRecord) {
	records := slices.DeleteFunc(slices.Clone(h.byExposure[exposure]), func(r routeRecord) bool { return !r.IsSuperseded })
	if len(open.Targets) > 0 {
		records = append(records, open)
	}
	h.save(exposure, records)
}

// supersede marks the records of service that are not for currentPorts, and removes those
// whose ports are no longer in use or have become current again.
func (h *routeHistory) supersede(service state.Ref, currentPorts []state.Port, isInUse func([]state.Port) bool) {
	for exposure, records := range h.byExposure {
		if !slices.ContainsFunc(records, func(r routeRecord) bool { return r.Service == service.UID }) {
			continue
		}
		var kept []routeRecord
		for _, r := range records {
			isCurrent := slices.Equal(r.Ports, currentPorts)
			switch {
			case r.Service != service.UID:
			case !isInUse(r.Ports), isCurrent && r.IsSuperseded:
				continue
			default:
				r.IsSuperseded = !isCurrent
			}
			kept = append(kept, r)
		}
		h.save(exposure, kept)
	}
}

// removeService removes every record of service.
func (h *routeHistory) removeService(service state.Ref) {
	h.supersede(service, nil, func([]state.Port) bool { return false })
}

// findSuperseded returns, by exposure, the targets that service had when it last declared ports.
func (h *routeHistory) findSuperseded(service state.Ref, ports []state.Port) map[string]portTargets {
	targets := map[string]portTargets{}
	for exposure, records := range h.byExposure {
		for _, r := range records {
			if r.Service == service.UID && slices.Equal(r.Ports, ports) {
				targets[exposure] = r.Targets
			}
		}
	}
	return targets
}

// save returns no error, because exposures must work on a full disk.
func (h *routeHistory) save(exposure string, records []routeRecord) {
	if slices.EqualFunc(records, h.byExposure[exposure], routeRecord.equal) {
		return
	}
	var err error
	if len(records) == 0 {
		delete(h.byExposure, exposure)
	} else {
		h.byExposure[exposure] = records
		err = h.writeFile(exposure, records)
	}
	if len(records) == 0 || err != nil {
		// An outdated file could name a port that has since been closed.
		err = errors.Join(err, os.RemoveAll(h.getPath(exposure)))
	}
	if err != nil {
		h.logger.Warn("cannot write the route history", "application", exposure, "error", err)
	}
}

func (h *routeHistory) writeFile(exposure string, records []routeRecord) error {
	data, err := json.Marshal(records)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return err
	}
	return atomicfile.WriteAlone(h.getPath(exposure), data)
}
