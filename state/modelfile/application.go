package modelfile

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/store"
)

func (c Config) applicationKeys(app *store.Application) []field {
	s := app.Spec
	return []field{
		key("image", &s.Image, plain(image)),
		key("pull", &s.Pull, mapping(credentialKeys)).
			then(func(v *value) error { return v.check(state.Spec{Pull: s.Pull}) }),
		key("ports", &s.Ports, list(ports, state.Port.String)).printedAfter("secret-env"),
		key("command", &s.Command, plain(command)).
			then(func(v *value) error { return v.check(state.Spec{Ports: s.Ports, Command: s.Command}) }),
		key("args", &s.Args, plain(parseArgs)).
			then(func(v *value) error { return v.check(state.Spec{Ports: s.Ports, Command: s.Command, Args: s.Args}) }),
		key("job", &s.Job, plain(boolean)),
		key("scale", &app.Scale, plain(wholeUpTo(state.MaxScale))).alwaysPrinted().
			then(func(v *value) error { return v.blame(s.ValidateWith(app.Scale, false)) }),
		key("storage", &s.Storage, codec[map[string]state.StorageSpec]{c.storage, c.printStorage}).printedAfter("operator"),
		key("needs", &s.Needs, plain(needs)).
			then(func(v *value) error { return v.check(state.Spec{Storage: storageNames(s), Needs: s.Needs}) }),
		key("user", &s.User, codec[*state.User]{user, printUser}),
		key("init", &s.Init, plain(initCommands)).
			then(func(v *value) error { return v.check(state.Spec{Init: s.Init}) }),
		key("files", &s.Files, plain(files)).
			then(func(v *value) error { return v.check(state.Spec{Files: s.Files}) }),
		key("secret-files", &s.SecretFiles, plain(secretFiles)).
			then(func(v *value) error { return v.check(state.Spec{Files: s.Files, SecretFiles: s.SecretFiles}) }),
		key("env", &s.Env, plain(textMap)).
			then(func(v *value) error { return checkEnv(v, s) }),
		key("secret-env", &s.SecretEnv, secretEnv(&s.Env)).
			then(func(v *value) error { return checkSecretEnv(v, s) }),
		group("resources", key("requests", &s.Requests, mapping(resourceKeys)), key("limits", &s.Limits, mapping(resourceKeys))).
			then(func(v *value) error { return v.check(state.Spec{Requests: s.Requests, Limits: s.Limits}) }),
		key("readiness", &s.Readiness, optional(mapping(probeKeys))).
			then(func(v *value) error { return v.check(state.Spec{Ports: s.Ports, Job: s.Job, Readiness: s.Readiness}) }),
		key("liveness", &s.Liveness, optional(mapping(probeKeys))).
			then(func(v *value) error { return v.check(state.Spec{Ports: s.Ports, Liveness: s.Liveness}) }),
		key("stop", &s.Stop, mapping(stopKeys)),
		key("update", &s.Update, plain(updateOrder)).
			then(func(v *value) error {
				return v.check(state.Spec{Job: s.Job, Storage: storageNames(s), Update: s.Update})
			}),
		key("min-ready", &s.MinReady, stringer(duration)).
			then(func(v *value) error { return v.check(state.Spec{Job: s.Job, MinReady: s.MinReady}) }),
		key("operator", &s.Operator, optional(mapping(operatorKeys))).
			then(func(v *value) error { return v.check(state.Spec{Operator: s.Operator}) }),
		key("expose", &app.Exposure, codec[*state.Exposure]{exposure, printExposure}).alwaysPrinted().
			then(func(v *value) error { return v.blame(s.ValidateWith(app.Scale, app.Exposure != nil)) }),
	}
}

func credentialKeys(c *state.Credentials) []field {
	return []field{
		key("username", &c.Username, plain(unlessNull(uncut))),
		key("password", &c.Password, plain(unlessNull(secret))),
	}
}

func resourceKeys(r *state.Resources) []field {
	return []field{
		key("cpu", &r.MilliCPU, codec[int64]{milliCPU, printMilliCPU}),
		key("memory", &r.Memory, stringer(size)),
	}
}

func probeKeys(p *state.Probe) []field {
	return []field{
		key("command", &p.Command, plain(command)),
		key("path", &p.Path, plain(setting)),
		key("port", &p.Port, plain(plainPort)),
		key("delay", &p.Delay, stringer(duration)),
		key("period", &p.Period, stringer(duration)),
		key("timeout", &p.Timeout, stringer(duration)),
		key("failures", &p.Failures, plain(wholeUpTo(math.MaxInt32))),
	}
}

func stopKeys(s *state.Stop) []field {
	return checkEach(func(v *value) error { return v.check(state.Spec{Stop: *s}) },
		key("signal", &s.Signal, plain(signal)),
		key("grace", &s.Grace, stringer(grace)),
	)
}

func operatorKeys(o *state.OperatorSpec) []field {
	return []field{
		key("image", &o.Image, plain(image)),
		key("command", &o.Command, plain(command)),
		key("args", &o.Args, plain(parseArgs)),
		key("env", &o.Env, plain(textMap)),
		key("secret-env", &o.SecretEnv, secretEnv(&o.Env)).
			then(func(v *value) error { return checkSecretEnv(v, &state.Spec{SecretEnv: o.SecretEnv}) }),
	}
}

func (c Config) application(v *value) (store.Application, error) {
	app := store.Application{Name: v.key, Spec: new(state.Spec), Scale: 1}
	if err := v.fields(c.applicationKeys(&app)); err != nil {
		return app, err
	}
	return app, v.blame(app.Spec.Validate())
}

// check validates part of a spec, and blames v for what is wrong with it.
//
// The rules for a spec are package state's, whose errors have no line. So each
// part is validated as it is read, in a spec that holds only that part and what
// it depends on.
func (v *value) check(part state.Spec) error { return v.blame(validatePart(part)) }

func validatePart(part state.Spec) error {
	part.Image = cmp.Or(part.Image, "any")
	return part.Validate()
}

func image(v *value) (string, error) {
	name, err := setting(v)
	if err != nil {
		return "", err
	}
	return name, v.check(state.Spec{Image: name})
}

func ports(v *value) ([]state.Port, error) {
	return portList(v, port, func(p state.Port) state.Port { return p })
}

// signal reads a name as kill does: INT, SIGINT or sigint.
func signal(v *value) (state.Signal, error) {
	text, err := token(v)
	if name := strings.TrimPrefix(text, "sig"); name != "" {
		text = name
	}
	return state.Signal(strings.ToUpper(text)), err
}

// grace refuses zero, which in a spec means the default and not "at once".
func grace(v *value) (time.Duration, error) {
	d, err := duration(v)
	if err == nil && d == 0 {
		return 0, v.mustBe("above zero")
	}
	return d, err
}
