package statuspage

import (
	"net"
	"strconv"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

// Application is the status of one application.
type Application struct {
	Condition
	// Job says that it runs until it succeeds. It is then active, with no unit.
	Job   bool     `json:"job,omitempty"`
	Needs []string `json:"needs,omitempty"`
	// Pending says that an edit has not reached its units yet. Message says why.
	Pending bool `json:"pending,omitempty"`
	Paused  bool `json:"paused,omitempty"`

	Scale int `json:"scale"`
	// Endpoints and Units are never nil.
	Endpoints []string `json:"endpoints"`
	Units     []Unit   `json:"units"`
	// Operator is zero if the application never had one.
	Operator Condition `json:"operator,omitzero"`

	// Resources are those that the application owns.
	Resources []Resource `json:"resources,omitempty"`

	// Stale says that Endpoints and Units are empty because this run has not confirmed them.
	Stale bool `json:"-"`
}

// Unit is the status of one unit.
type Unit struct {
	ID string `json:"id"`
	Condition
	// Address includes the unit's first port, if it has one.
	Address string `json:"address"`
	// Data has the broker's further details, such as a process ID.
	Data map[string]string `json:"data,omitempty"`
	// Restarts counts the times that its program has ended and been due to start again.
	// LastExit is zero before the first.
	Restarts    int              `json:"restarts"`
	LastExit    state.Exit       `json:"lastExit,omitzero"`
	Filesystems []UnitFilesystem `json:"filesystems"`
}

// UnitFilesystem is a filesystem as the broker reports it for a unit.
type UnitFilesystem struct {
	Storage  string           `json:"storage"`
	ID       state.ProviderID `json:"id"`
	Size     state.Size       `json:"size"`
	Path     string           `json:"path"`
	ReadOnly bool             `json:"readOnly"`
	Condition
}

func describeApplication(record store.ApplicationStatus, resources []Resource) Application {
	app := Application{
		Condition: NewCondition(record.Summary), Pending: record.Pending, Paused: record.Workload.Paused,
		Scale: record.Workload.Scale, Endpoints: []string{}, Units: []Unit{}, Resources: resources,
		Stale: record.Workload.Report.Stale || record.Firewall.Report.Stale,
	}
	if spec := record.Workload.Spec; spec != nil {
		app.Job, app.Needs = spec.Job, spec.Needs
	}
	if app.Stale {
		return app
	}
	app.Operator = NewCondition(record.Workload.Report.Operator)
	for _, endpoint := range record.Firewall.Report.Endpoints {
		app.Endpoints = append(app.Endpoints, endpoint.String())
	}
	for _, unit := range record.Workload.Report.Units {
		app.Units = append(app.Units, describeUnit(unit))
	}
	return app
}

func describeUnit(report state.Unit) Unit {
	unit := Unit{
		ID: report.ID, Condition: NewCondition(report.Status), Address: report.Address, Data: report.Status.Data,
		Restarts: report.Restarts, LastExit: report.LastExit, Filesystems: make([]UnitFilesystem, len(report.Filesystems)),
	}
	if report.Address != "" && len(report.Ports) > 0 {
		unit.Address = net.JoinHostPort(report.Address, strconv.Itoa(int(report.Ports[0].Number)))
	}
	for i, f := range report.Filesystems {
		unit.Filesystems[i] = UnitFilesystem{
			Storage: f.Storage, ID: f.ProviderID, Size: f.Size, Path: f.Path, ReadOnly: f.ReadOnly, Condition: NewCondition(f.Status),
		}
	}
	return unit
}
