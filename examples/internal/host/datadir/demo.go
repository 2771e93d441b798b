package datadir

import (
	"context"
	"fmt"
	"sync"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/store"
)

const (
	// DemoName is the name that Config.Demo must give its model.
	DemoName = "demo"
	// demoController marks the demo's state files. A name could not, since a
	// user's model may have any.
	demoController state.UID = "00000000-0000-4000-8000-00000000de30"
)

// IsDemo reports whether m is the demo's model.
func IsDemo(m state.Model) bool { return m.ControllerUUID == demoController }

func (c Config) openDemo(dir string) (Directory, error) {
	model, err := c.Demo()
	if err != nil {
		return Directory{}, err
	}
	s, err := c.openOrCreateStore(dir, func() (state.Model, error) {
		return state.Model{Name: DemoName, ControllerUUID: demoController}, nil
	})
	if err != nil {
		return Directory{}, err
	}
	if !IsDemo(s.Model()) {
		_ = s.Close()
		return Directory{}, fmt.Errorf("data directory %s holds model %q, which the demo would replace: give its file with -model, or the demo another -data",
			dir, s.Model().Name)
	}
	d := &demoModel{records: s, generate: c.Demo, model: model}
	return Directory{Path: dir, Store: s, Source: modelsync.WatchFunc(DemoName, ModelDefaults, d.read)}, nil
}

// demoModel regenerates the demo when its port was taken between being chosen and
// being opened, as when two copies start together.
type demoModel struct {
	records  *store.Store
	generate func() ([]byte, error)

	mu    sync.Mutex
	model []byte
	// failed is the generation of the last exposure that failed.
	failed state.Generation
}

func (d *demoModel) read() ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	apps, err := d.records.Applications(context.Background())
	if err != nil {
		return nil, err
	}
	for _, app := range apps {
		if report := app.Firewall.Report; report.Status.Value == state.StatusError && report.Generation > d.failed {
			model, err := d.generate()
			if err != nil {
				return nil, err
			}
			d.model, d.failed = model, report.Generation
		}
	}
	return d.model, nil
}
