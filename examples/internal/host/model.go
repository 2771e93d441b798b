package host

import (
	"context"
	"fmt"
	"io"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host/console"
	"github.com/chandler-go/chandler/examples/internal/host/datadir"
	"github.com/chandler-go/chandler/examples/internal/login"
	"github.com/chandler-go/chandler/state/modelsync"
)

func (h *host) newSyncer() (*modelsync.Syncer, error) {
	return modelsync.New(modelsync.Config{
		Store: h.Store, Source: h.Source, Dir: h.Path, Logger: h.logger.With("worker", "model"),
		OnResult: func(err error) {
			if err == nil {
				h.out.Printf("applied %s", h.Source.Name())
			} else {
				h.out.Printf("keeping the last good model: %v", h.addRemedy(err))
			}
		},
	})
}

// addRemedy adds the flag or the command that resolves an error of the syncer.
func (h *host) addRemedy(err error) error {
	if waiting, ok := errors.AsType[*modelsync.ConfirmationError](err); ok {
		return fmt.Errorf("%w with `%s confirm -data %s %s`", err, datadir.QuoteForShell(h.commandName), datadir.QuoteForShell(h.Path), waiting.ID)
	}
	if errors.Is(err, modelsync.ErrOtherModel) {
		return fmt.Errorf("%w, or give the file another -data", err)
	}
	return err
}

const errPlanRefused = errors.ConstError("the host would refuse this file, and apply none of it")

func (h *host) onPlan(ctx context.Context, request login.Request, output io.Writer) error {
	plan, err := h.syncer.Plan(ctx, request.FileName, request.File)
	if err != nil {
		return h.addRemedy(err)
	}
	for i := range plan {
		plan[i].Detail = console.ToOneLine(plan[i].Detail)
	}
	if _, err := io.WriteString(output, plan.String()); err != nil || !plan.Refused() {
		return err
	}
	return errPlanRefused
}

func (h *host) onConfirm(ctx context.Context, request login.Request, output io.Writer) error {
	if status := h.newBaseStatus(); !status.Leader {
		return newNotLeaderError(status.LeaderName, "confirm an edit")
	}
	if err := h.syncer.Confirm(ctx, request.EditID); err != nil {
		return err
	}
	_, err := fmt.Fprintf(output, "applied %s\n", h.Source.Name())
	return err
}

// newNotLeaderError says where to run a command that only the leader can answer.
func newNotLeaderError(leaderName, action string) error {
	if leaderName == "" {
		return fmt.Errorf("only the replica that leads can %s, and none leads at present: try again", action)
	}
	return fmt.Errorf("only the replica that leads can %s: run this command on %s", action, leaderName)
}
