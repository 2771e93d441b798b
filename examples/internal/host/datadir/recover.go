package datadir

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelsync"
	"github.com/chandler-go/chandler/state/statuspage"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/storage"
)

// listTimeout bounds the wait for a cloud that does not answer.
const listTimeout = 30 * time.Second

// listLostStorage returns what may be the storage of a directory that has no state file.
func (c Config) listLostStorage(ctx context.Context, location Location, dir, name string) ([]storage.Stored, error) {
	if hasLocation(dir) {
		if err := location.pin(dir); err != nil {
			return nil, err
		}
	}
	if c.ListStorage == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	all, err := c.ListStorage(ctx, dir)
	if err != nil {
		return nil, fmt.Errorf("data directory %s has no %s, and may have storage: %w", dir, stateFile, err)
	}
	// This machine's storage is in the directory. A cloud has other models' too.
	origin, _ := modelsync.ReadOrigin(dir) // An error concerns only SharedModel.
	shared, uuid := location != localMachine, origin.ModelUUID
	return slices.DeleteFunc(all, func(item storage.Stored) bool {
		switch {
		case !shared || item.Model.UUID == "":
			return false
		case uuid != "":
			return item.Model.UUID != uuid
		}
		return item.Model.Name != name
	}), nil
}

func hasLocation(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, locationFile))
	return err == nil
}

// collectModels returns the models that own any of the storage.
func collectModels(all []storage.Stored) (models []state.Model) {
	for _, item := range all {
		model := state.Model{UUID: item.Model.UUID, ControllerUUID: item.Model.ControllerUUID}
		if model.UUID != "" && !slices.Contains(models, model) {
			models = append(models, model)
		}
	}
	return models
}

// checkNoStorage refuses to make a state file to replace one that had storage. The
// new model would start empty, and could not import what is tagged as another's.
// file is empty for the demo.
func (c Config) checkNoStorage(ctx context.Context, location Location, dir, file, name string) error {
	if location != localMachine && !hasLocation(dir) {
		return nil // It is a first start, for which the cloud need not be reachable.
	}
	all, err := c.listLostStorage(ctx, location, dir, name)
	if err != nil || len(all) == 0 {
		return err
	}
	remedy := "restore the file from a backup"
	if models := collectModels(all); !slices.ContainsFunc(models, IsDemo) {
		command := fmt.Sprintf("%s recover -model %s -data %s", QuoteForShell(c.CommandName), QuoteForShell(cmp.Or(file, "FILE")), QuoteForShell(dir))
		var commands []string
		for _, model := range models {
			commands = append(commands, command+" "+string(model.UUID))
		}
		if len(commands) == 0 {
			commands = []string{command}
		}
		remedy += ", or run `" + strings.Join(commands, "` or `") + "`"
		if location != localMachine {
			remedy += " for " + location.Name
		}
	}
	return fmt.Errorf("data directory %s has storage, such as %s, but no %s: to get the data back, %s; to start afresh without it, delete the directory",
		dir, statuspage.DescribeStored(all[0]).Name, stateFile, remedy)
}

// QuoteForShell returns a path as one word for a shell.
func QuoteForShell(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"`\\$&|;<>()[]{}*?!#~") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

// Recover makes an empty state file for the model that the storage is tagged
// with. It starts no unit, so that the imports can be written first.
func (c Config) Recover(ctx context.Context, uuid state.UID) error {
	location, err := c.locate()
	if err != nil {
		return err
	}
	dir, err := c.resolvePath(location)
	if err != nil {
		return err
	}
	if hasState(dir) {
		return fmt.Errorf("%s exists, and is left as it is: if it is damaged, move it away first", filepath.Join(dir, stateFile))
	}
	model, err := ReadModel(c.ModelPath)
	if err != nil {
		return err
	}
	all, err := c.listLostStorage(ctx, location, dir, model.Name)
	if err != nil {
		return err
	}
	if len(all) == 0 {
		return fmt.Errorf("data directory %s has no storage to recover", dir)
	}
	identity, err := chooseModel(collectModels(all), uuid)
	if err != nil {
		return err
	}
	identity.Name = model.Name
	s, err := c.openStore(dir, store.Config{Model: identity})
	if err != nil {
		return err
	}
	if err := cmp.Or(s.RenewStateIdentity(ctx), s.Close()); err != nil {
		return err
	}
	for _, item := range all {
		if item.Model.UUID == "" || item.Model.UUID == identity.UUID {
			shown := statuspage.DescribeStored(item)
			fmt.Printf("%s: %s\n", shown.Name, shown.ImportAdvice())
		}
	}
	fmt.Printf("made %s; write these imports in %s, and then start the host\n", filepath.Join(dir, stateFile), c.ModelPath)
	return nil
}

// chooseModel never guesses, since in a cloud even a lone model may be someone else's.
// Released storage needs no model, and gets the zero one.
func chooseModel(models []state.Model, uuid state.UID) (state.Model, error) {
	var uuids []state.UID
	for _, model := range models {
		if model.UUID == uuid {
			return model, nil
		}
		uuids = append(uuids, model.UUID)
	}
	switch {
	case len(models) > 0:
		return state.Model{}, fmt.Errorf("give the UUID of the model whose storage this is, which is one of %s", uuids)
	case uuid != "":
		return state.Model{}, errors.New("all the storage is released, and is no model's: give no UUID")
	}
	return state.Model{}, nil
}
