package rules

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/chandler-go/chandler/internal/backend"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store/internal/db"
)

const (
	kindApplication backend.Kind = "application"
	kindSpec        backend.Kind = "spec"
	kindPending     backend.Kind = "pending"
	kindStable      backend.Kind = "stable"
	kindUnit        backend.Kind = "unit"
)

// applicationCodec stores an application as several records, so that a write costs what it
// changes: the main record, the spec of each revision, and each unit.
var applicationCodec = db.Codec[state.UID, Application]{
	Kinds:  []backend.Kind{kindApplication, kindSpec, kindPending, kindStable, kindUnit},
	Encode: encodeApplication,
	NewDecoder: func(table *db.Table[state.UID, Application]) db.Decoder {
		d := &applicationDecoder{table, map[state.UID]*applicationRecords{}}
		return db.Decoder{Decode: d.decodeRecord, Finish: d.putRows}
	},
}

// storedSpec has the secrets beside the spec, because JSON redacts a Secret.
type storedSpec struct {
	Spec              *state.Spec       `json:"spec,omitempty"`
	SecretEnv         map[string]string `json:"secretEnv,omitempty"`
	OperatorSecretEnv map[string]string `json:"operatorSecretEnv,omitempty"`
	SecretFiles       map[string]string `json:"secretFiles,omitempty"`
	PullPassword      string            `json:"pullPassword,omitempty"`
}

// storedApplication is the main record. In format 1 it has the spec.
type storedApplication struct {
	Application
	storedSpec
	// Split says that the spec is a separate record, as are the units unless the report has them.
	Split bool `json:"split,omitempty"`
}

// newStoredSpec returns nil for nil.
func newStoredSpec(from *state.Spec) *storedSpec {
	if from == nil {
		return nil
	}
	spec := *from
	s := &storedSpec{Spec: &spec}
	s.PullPassword, spec.Pull.Password = spec.Pull.Password.Reveal(), state.Secret{}
	s.SecretEnv, spec.SecretEnv = ConvertValues(spec.SecretEnv, state.Secret.Reveal), nil
	s.SecretFiles, spec.SecretFiles = ConvertValues(spec.SecretFiles, state.Secret.Reveal), nil
	if spec.Operator != nil {
		spec.Operator = new(*spec.Operator)
		s.OperatorSecretEnv, spec.Operator.SecretEnv = ConvertValues(spec.Operator.SecretEnv, state.Secret.Reveal), nil
	}
	return s
}

func (s *storedSpec) toSpec() *state.Spec {
	if s == nil || s.Spec == nil {
		return nil
	}
	s.Spec.Pull.Password = state.NewSecret(s.PullPassword)
	s.Spec.SecretEnv = ConvertValues(s.SecretEnv, state.NewSecret)
	s.Spec.SecretFiles = ConvertValues(s.SecretFiles, state.NewSecret)
	if s.Spec.Operator != nil {
		s.Spec.Operator.SecretEnv = ConvertValues(s.OperatorSecretEnv, state.NewSecret)
	}
	return s.Spec
}

// ConvertValues returns nil for an empty map.
func ConvertValues[From, To any](from map[string]From, convert func(From) To) map[string]To {
	if len(from) == 0 {
		return nil
	}
	to := make(map[string]To, len(from))
	for name, value := range from {
		to[name] = convert(value)
	}
	return to
}

// encodeApplication adds the records that differ. It splits a row of format 1.
func encodeApplication(e *db.Encoder, c db.Change[state.UID, Application]) {
	var (
		main               *storedApplication
		oldSpec, newSpec   *state.Spec
		oldUnits, newUnits = c.Previous.listSeparateUnits(), []state.Unit(nil)
	)
	if c.Previous != nil && !c.Previous.isFormat1 {
		oldSpec = c.Previous.Spec
	}
	if c.Next != nil {
		main, newSpec = &storedApplication{Application: *c.Next, Split: true}, c.Next.Spec
		if units := c.Next.LastWorkloadReport().Units; areStoredSeparately(units) {
			newUnits = units
			main.setUnits(nil)
		}
	}
	e.Add(kindApplication, string(c.Key), main)
	if oldSpec != newSpec {
		e.Add(kindSpec, string(c.Key), newStoredSpec(newSpec))
	}
	if spec := c.Next.PendingSpec(); spec != c.Previous.PendingSpec() {
		e.Add(kindPending, string(c.Key), newStoredSpec(spec))
	}
	if spec := c.Next.stableSpec(); spec != c.Previous.stableSpec() {
		e.Add(kindStable, string(c.Key), newStoredSpec(spec))
	}

	for len(oldUnits) > 0 || len(newUnits) > 0 {
		switch {
		case len(newUnits) == 0 || len(oldUnits) > 0 && state.CompareUnits(oldUnits[0], newUnits[0]) < 0:
			e.Add[state.Unit](kindUnit, formatUnitID(c.Key, oldUnits[0]), nil)
			oldUnits = oldUnits[1:]
		case len(oldUnits) > 0 && areEqualWithTimes(&oldUnits[0], &newUnits[0]):
			oldUnits, newUnits = oldUnits[1:], newUnits[1:]
		default:
			e.Add(kindUnit, formatUnitID(c.Key, newUnits[0]), &newUnits[0])
			if len(oldUnits) > 0 && state.CompareUnits(oldUnits[0], newUnits[0]) == 0 {
				oldUnits = oldUnits[1:]
			}
			newUnits = newUnits[1:]
		}
	}
}

// setUnits is for a copy of a row.
func (app *Application) setUnits(units []state.Unit) {
	app.WorkloadReport = new(*app.LastWorkloadReport())
	app.WorkloadReport.Units = units
}

// listSeparateUnits returns the units of app, which may be nil, if they are separate records.
func (app *Application) listSeparateUnits() []state.Unit {
	if app == nil || app.isFormat1 || !areStoredSeparately(app.LastWorkloadReport().Units) {
		return nil
	}
	return app.WorkloadReport.Units
}

// areStoredSeparately requires the documented order, because records have none of their own.
func areStoredSeparately(units []state.Unit) bool {
	const maxInlineUnits = 4 // These are cheaper to write together.
	for i := 1; i < len(units); i++ {
		if state.CompareUnits(units[i-1], units[i]) >= 0 {
			return false
		}
	}
	return len(units) > maxInlineUnits
}

// formatUnitID starts with the application's UID, which has no slash.
func formatUnitID(app state.UID, unit state.Unit) string {
	return string(app) + "/" + strconv.Itoa(unit.Ordinal) + "/" + strconv.Quote(unit.ID) + string(unit.UID)
}

func areEqualWithTimes(a, b *state.Unit) bool {
	return a.Equal(*b) && a.Status.Since.Equal(b.Status.Since) && a.LastExit.Time.Equal(b.LastExit.Time) &&
		slices.EqualFunc(a.Filesystems, b.Filesystems, func(a, b state.UnitFilesystem) bool {
			return a.Status.Since.Equal(b.Status.Since) && a.Volume.Status.Since.Equal(b.Volume.Status.Since)
		})
}

type applicationDecoder struct {
	table   *db.Table[state.UID, Application]
	records map[state.UID]*applicationRecords
}

// applicationRecords are those that changed. The main record is written with any other.
type applicationRecords struct {
	main                  *storedApplication
	hasMain               bool
	spec, pending, stable *state.Spec
	// units is keyed by record ID, and has nil for a deletion.
	units map[string]*state.Unit
}

func (d *applicationDecoder) decodeRecord(r backend.Record) error {
	uid, _, _ := strings.Cut(r.ID, "/")
	records := cmp.Or(d.records[state.UID(uid)], &applicationRecords{units: map[string]*state.Unit{}})
	d.records[state.UID(uid)] = records
	switch r.Kind {
	case kindApplication:
		return db.Decode(r, func(s *storedApplication) { records.main, records.hasMain = s, true })
	case kindSpec:
		return db.Decode(r, func(s *storedSpec) { records.spec = s.toSpec() })
	case kindPending:
		return db.Decode(r, func(s *storedSpec) { records.pending = s.toSpec() })
	case kindStable:
		return db.Decode(r, func(s *storedSpec) { records.stable = s.toSpec() })
	}
	return db.Decode(r, func(unit *state.Unit) { records.units[r.ID] = unit })
}

var errNoApplication = errors.New("its application is not there, or has no such record")

func (d *applicationDecoder) putRows() error {
	for uid, records := range d.records {
		main, previous := cmp.Or(records.main, &storedApplication{}), cmp.Or(d.table.Get(uid), &Application{})
		app := main.Application
		hasSeparateUnits := main.Split && app.LastWorkloadReport().Units == nil
		var units []state.Unit
		if hasSeparateUnits {
			units = slices.DeleteFunc(slices.Clone(previous.listSeparateUnits()), func(unit state.Unit) bool {
				_, changed := records.units[formatUnitID(uid, unit)]
				return changed
			})
		}
		for _, unit := range records.units {
			if unit != nil {
				units = append(units, *unit)
			}
		}
		slices.SortFunc(units, state.CompareUnits)
		switch {
		case records.spec != nil && !main.Split:
			return db.NewCorruptError(kindSpec, uid, errNoApplication)
		case records.pending != nil && app.Pending == nil:
			return db.NewCorruptError(kindPending, uid, errNoApplication)
		case records.stable != nil && app.Stable == nil, app.Stable != nil && cmp.Or(records.stable, previous.stableSpec()) == nil:
			return db.NewCorruptError(kindStable, uid, errors.New("does not match its application"))
		case len(units) > 0 && !(hasSeparateUnits && areStoredSeparately(units)):
			return db.NewCorruptError(kindUnit, uid, errNoApplication)
		case records.main == nil:
			if records.hasMain {
				d.table.Put(uid, nil)
			}
			continue
		}
		app.Spec, app.isFormat1 = main.toSpec(), !main.Split
		if main.Split {
			app.Spec = cmp.Or(records.spec, previous.Spec)
		}
		if app.Pending != nil {
			app.Pending.Spec = cmp.Or(records.pending, previous.PendingSpec())
		}
		if len(units) > 0 {
			app.setUnits(units)
		}
		if app.Stable != nil {
			app.Stable.Spec = cmp.Or(records.stable, previous.stableSpec())
		}
		if app.Revision == 0 {
			app.upgradeFormat2()
		}
		d.table.Put(uid, &app)
	}
	return nil
}
