//go:build linux || darwin

package local

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/broker"
	"github.com/chandler-go/chandler/broker/local/internal/logfile"
	"github.com/chandler-go/chandler/state"
)

// tagsFile says which application a directory of logs is for. The directory has
// only the application's name, which is what a person looks for.
const tagsFile = ".tags"

func (b *Broker) logDir(application string) string {
	return filepath.Join(b.config.Dir, "logs", application)
}

// unitLog is the log of all the units that have had one name. The broker's mutex guards its fields.
type unitLog struct {
	*logfile.File
	// from and to bound the last run that failed, if one has.
	failed   bool
	from, to logfile.Position
}

// writeMessage adds lines of the broker's own. Like the unit's, they are dropped on a full disk.
func (l *unitLog) writeMessage(text string) { _ = l.WriteLines("chandler: " + text) }

// endLine keeps the unfinished last line of a process apart from the next process's first.
func (l *unitLog) endLine() { _ = l.WriteLines("") }

func (b *Broker) newLog(application, unit string) *logfile.File {
	return logfile.New(filepath.Join(b.logDir(application), unit+".log"), int64(b.config.MaxLogSize))
}

// loadLogs returns the logs that an application has on the disk, by the name of their unit.
func (b *Broker) loadLogs(application string) map[string]*unitLog {
	logs := map[string]*unitLog{}
	entries, _ := os.ReadDir(b.logDir(application)) // A new application has no directory.
	for _, entry := range entries {
		if name, isLog := strings.CutSuffix(strings.TrimSuffix(entry.Name(), ".1"), ".log"); isLog {
			logs[name] = &unitLog{File: b.newLog(application, name)}
		}
	}
	return logs
}

// logsAreOthers reports whether the logs under an application's name are tagged
// as a predecessor's.
func (b *Broker) logsAreOthers(app state.Ref) bool {
	var tags map[string]string
	data, _ := os.ReadFile(filepath.Join(b.logDir(app.Name), tagsFile))
	return json.Unmarshal(data, &tags) == nil &&
		(!broker.Owns(b.config.Model, tags) || tags[broker.TagApplication] != string(app.UID))
}

// claimLogs keeps an application's logs from an earlier run of the host, and
// drops those of a predecessor.
func (b *Broker) claimLogs(app state.Ref) error {
	dir := b.logDir(app.Name)
	if b.logsAreOthers(app) {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	tags, err := json.Marshal(broker.Tags(b.config.Model, app.UID, nil))
	if err != nil {
		return err
	}
	// On a full disk, writing them again could leave the file empty.
	if have, _ := os.ReadFile(filepath.Join(dir, tagsFile)); bytes.Equal(have, tags) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, tagsFile), tags, 0o600)
}

func (b *Broker) removeLogs(app state.Ref) error {
	// A name that is not valid was never a directory here, and must not be a path.
	if app.ValidateApplication() != nil || b.applications[app.Name] != nil || b.logsAreOthers(app) {
		return nil
	}
	return errors.Annotate(os.RemoveAll(b.logDir(app.Name)), "removing logs")
}
