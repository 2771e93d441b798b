package sim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/provision"
	"github.com/chandler-go/chandler/provision/provisiontest"
	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
	"github.com/chandler-go/chandler/worker"
)

// This file has the resources of a history. A role belongs to an application, and may be inside
// one of its needs, as a database role is. A Required one gives its owner's units a variable.

const (
	roleKind     = "roles"
	roleVariable = "DATABASE_PASSWORD"
)

type roleSpec struct {
	// Password is the serial at which it was written.
	Password     int
	HasVariables bool
}

type resourceLedger struct {
	ref     state.Ref
	owner   *appLedger
	desired roleSpec
	// password is what the cloud has, or zero if the role does not exist there.
	password int
	// server, unless nil, is the need that must be running for the role to be deleted.
	server *appLedger
	// deleteCount counts the calls of Delete that found the role.
	deleteCount int
	// precedesUnits says that it was Required before any unit could start.
	precedesUnits bool
	// isRemoved is set by Table.Remove, and isPlanned by a plan that lists its destruction.
	isRemoved, isPlanned bool
}

func (h *history) openRoles() *store.Table[roleSpec, int] {
	table, err := store.Resources[roleSpec, int](h.store, roleKind)
	require.NoError(h.t, err)
	return table
}

func (h *history) newRoleProvisioner() (worker.Worker, error) {
	return provision.New(provision.Config[roleSpec, int]{
		Name: roleKind, State: provisiontest.WrapState(h.Faults, h.openRoles()), Driver: roleDriver{h}, Idempotent: true,
		Concurrency: slots, Settle: settle, Timeout: timeout, Resync: cmp.Or(h.resync, -1), Backoff: retry, Logger: quiet,
	})
}

type roleDriver struct{ *history }

func (d roleDriver) Ensure(ctx context.Context, p *provision.Pass[roleSpec, int]) error {
	ref, spec := p.Ref, p.Spec
	err := d.do(ctx, "EnsureRole", ref.Name, func(context.Context) error {
		role := d.resources[ref.UID]
		pausedAt := role.owner.pausedAt
		d.expect(pausedAt == 0 || spec.Password < pausedAt, "pause: the role %s gets a password that was written while its owner is paused", ref.Name)
		// The driver has no watch to report drift, so a late call must not restore an older password.
		role.password = max(role.password, spec.Password)
		return nil
	})
	if err == nil && spec.HasVariables {
		p.SecretEnv = map[string]state.Secret{roleVariable: state.NewSecret(strconv.Itoa(spec.Password))}
	}
	return err
}

func (d roleDriver) Delete(ctx context.Context, p *provision.Pass[roleSpec, int]) (gone bool, _ error) {
	ref := p.Ref
	return call(ctx, d.world, "DeleteRole", ref.Name, func(context.Context) (bool, error) {
		role := d.resources[ref.UID]
		if role.password == 0 {
			return true, nil
		}
		if server := role.server; server != nil && (d.findDeployed(server.Name) != server || !slices.ContainsFunc(d.objects[server.Name].Status.Units, isRunning)) {
			return false, fmt.Errorf("%s has no running unit", server.Name)
		}
		d.expect(role.isRemoved || role.isPlanned, "data: the role %s is deleted, and the last plan did not name it", ref.Name)
		if objects := d.objects[role.owner.Name]; role.desired.HasVariables && d.findDeployed(role.owner.Name) == role.owner {
			d.expect(!slices.ContainsFunc(objects.UnitSpecs, hasRoleVariable), "order: the Required role %s is deleted under %d units", ref.Name, len(objects.UnitSpecs))
		}
		// A role in a server takes time to delete, so a server that does not wait for it goes first.
		if role.deleteCount++; role.server != nil && role.deleteCount == 1 {
			return false, nil
		}
		role.password = 0
		return true, nil
	})
}

func hasRoleVariable(spec state.Spec) bool { return !spec.SecretEnv[roleVariable].IsZero() }

// formatRoleName includes the write index at which owner was added, so no successor shares the name.
func formatRoleName(owner *appLedger, required bool) string {
	firstIndex := slices.Min(slices.Collect(maps.Keys(owner.images)))
	if required {
		return fmt.Sprint(owner.Name, firstIndex, "-login")
	}
	return fmt.Sprint(owner.Name, firstIndex, "-backup")
}

func (h *history) editResource() {
	owner, required := h.pickLiving(), !h.isOneIn(3)
	for _, name := range modelNames {
		if app := h.findLiving(name); app != nil && app.isPaused && h.isOneIn(2) {
			owner = app
		}
	}
	if owner == nil || owner.Spec.Job {
		return
	}
	name := formatRoleName(owner, required)
	h.act("edits the role "+name, func() {
		ref, found, err := h.openRoles().Find(h.ctx, name)
		require.NoError(h.t, err)
		if !found || h.isOneIn(2) {
			h.putRole(owner, required)
			return
		}
		h.Logf("HOST removes the role %s", name)
		require.NoError(h.t, h.openRoles().Remove(h.ctx, ref))
		h.resources[ref.UID].isRemoved, h.resources[ref.UID].precedesUnits = true, false
	})
}

// putRole adds a role, or gives it a new password.
func (h *history) putRole(owner *appLedger, required bool) *resourceLedger {
	spec := roleSpec{Password: h.nextSerial(), HasVariables: required}
	ref, err := h.openRoles().Put(h.ctx, store.Resource[roleSpec]{Name: formatRoleName(owner, required), Owner: owner.ref, Required: required, Spec: spec})
	require.NoError(h.t, err)
	role := cmp.Or(h.resources[ref.UID], &resourceLedger{ref: ref, owner: owner})
	role.desired, role.isRemoved, h.resources[ref.UID] = spec, false, role
	for _, name := range owner.Spec.Needs {
		need := h.findLiving(name)
		if role.server == nil && isAvailableServer(need) && h.application(need.ref).Live(store.Units) && !h.application(owner.ref).Pending {
			role.server = need
		}
	}
	h.Logf("HOST puts the role %s with password %d, in a server: %t", ref.Name, spec.Password, role.server != nil)
	return role
}

// isAvailableServer reports whether the host has done nothing that could keep server from running.
func isAvailableServer(server *appLedger) bool {
	return !server.Spec.Job && len(server.Spec.Needs) == 0 && !isBad(*server.Spec) && server.stableImage != "" &&
		!server.isPaused && len(server.drops) == 0
}

// recordUnavailableServers lets a role be deleted without its server once the host has dropped
// that need or broken the server, as an operator would then have to clean up by hand.
func (h *history) recordUnavailableServers() {
	for _, role := range h.resources {
		if server := role.server; server != nil && (!server.removed && !isAvailableServer(server) || !slices.Contains(role.owner.Spec.Needs, server.Name)) {
			role.server = nil
		}
	}
}

func (h *history) recordOwnerRemoval(owner *appLedger, plan store.Plan) {
	for _, role := range h.resources {
		if role.owner == owner {
			role.isPlanned = slices.ContainsFunc(strings.Split(plan.String(), "\n"), func(line string) bool {
				return strings.HasPrefix(line, string(store.ActionDestroy)) && slices.Contains(strings.Fields(line), roleKind+"/"+role.ref.Name)
			})
		}
	}
}

func (h *history) recordOwnerReturn(owner *appLedger) {
	for _, role := range h.resources {
		if role.owner == owner {
			role.isPlanned = false
		}
	}
}

// checkRoleVariable is called when a unit of app starts with spec.
func (h *history) checkRoleVariable(app *appLedger, spec state.Spec) {
	for _, role := range h.resources {
		h.expect(role.owner != app || !role.precedesUnits || hasRoleVariable(spec), "order: %s starts without the variable of its Required role", app.Name)
	}
}

// checkServerHasNoRole is called before the workload of server is deleted.
func (h *history) checkServerHasNoRole(server state.Ref) {
	for _, role := range h.resources {
		h.expect(role.server == nil || role.server.ref != server || role.password == 0 || h.isInCycle(role.owner.Name, server.Name),
			"order: %s is deleted before the role %s inside it", server.Name, role.ref.Name)
	}
}

// checkRolesConverged is for the end of a history whose model is good.
func (h *history) checkRolesConverged() {
	for _, role := range h.resources {
		record, found, err := h.openRoles().Get(h.ctx, role.ref)
		require.NoError(h.t, err)
		units := h.objects[role.owner.Name].UnitSpecs
		switch {
		case role.owner.removed || role.isRemoved && (!role.desired.HasVariables || len(units) == 0):
			h.expect(!found && role.password == 0, "convergence: the removed role %s remains: %s", role.ref.Name, record.Report.Status)
		case role.isRemoved && !found:
		default:
			h.expect(role.password == role.desired.Password, "convergence: the role %s has password %d, not %d", role.ref.Name, role.password, role.desired.Password)
			for _, spec := range units {
				h.expect(!role.desired.HasVariables || spec.SecretEnv[roleVariable].Reveal() == strconv.Itoa(role.password),
					"convergence: a unit of %s lacks the password of its role", role.owner.Name)
			}
		}
	}
}
