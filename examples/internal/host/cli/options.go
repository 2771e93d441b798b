package cli

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/juju/errors"

	"github.com/chandler-go/chandler/examples/internal/host"
	"github.com/chandler-go/chandler/state/store"
)

// options are the flags that every host has. An empty one was not given.
type options struct {
	model, data, listen string
	state               string // It may have a password.
	keys                []store.Key
	repin               bool
	check, verbose      bool
	login               netip.AddrPort
	advertise           []string
	hostnames           []string
}

func (p Program) newFlagSet(o *options) *flag.FlagSet {
	set := flag.NewFlagSet(p.getCommandName(), flag.ContinueOnError)
	set.SetOutput(io.Discard)
	modelUsage := "the model: a YAML or JSON `file`, read again when it changes"
	if p.Demo != nil {
		modelUsage += " (default: a demo)"
	}
	set.Func("model", modelUsage, NonEmpty(&o.model))
	set.Func("data", "the `directory` for the state file (default: one for each model file, printed at the start)", NonEmpty(&o.data))
	set.Func("listen", "the `address` of the status page (default "+defaultListenAddress+", or a free port if that is taken)", NonEmpty(&o.listen))
	set.Func("allow-host", "the `hostnames`, with commas between, under which a proxy on this machine serves the status page", o.addHostnames)
	set.BoolVar(&o.check, "check", false, "print the model as normalised JSON, and exit")
	set.BoolVar(&o.verbose, "verbose", false, "log what the workers do, to standard error")
	p.addStateFlag(set, o)
	addKeyFileFlag(set, o)
	if p.Database != nil {
		set.BoolVar(&o.repin, "repin", false, "with -state, take this cloud for the one that the model has run in, as after its CA has changed")
	}
	if p.Agent != nil {
		set.Func("login", "the `address` of the API where the agent logs in (port 0, the default, is a free one: the same as last time if possible)", o.setLogin)
		set.Func("advertise", "the `addresses`, with commas between, at which the agent reaches the login API; the port is optional", o.setAdvertise)
	}
	if p.LocationFlags != nil {
		p.LocationFlags(set)
	}
	if p.Flags != nil {
		p.Flags(set)
	}
	return set
}

func (o *options) setLogin(text string) (err error) {
	if o.login, err = netip.ParseAddrPort(text); err != nil {
		return errors.New("must be an IP address and a port, like 127.0.0.1:17070")
	}
	return nil
}

func (o *options) setAdvertise(text string) error {
	o.advertise = strings.Split(text, ",")
	return host.ValidateAddresses(o.advertise)
}

// NonEmpty sets a flag, and keeps an unset shell variable from choosing the default.
func NonEmpty(into *string) func(string) error {
	return func(value string) error {
		if value == "" {
			return errors.New("must not be empty")
		}
		*into = value
		return nil
	}
}

// parse returns flag.ErrHelp if help was asked for.
func (p Program) parse(args []string) (options, error) {
	var o options
	set := p.newFlagSet(&o)
	switch err := set.Parse(args); {
	case err != nil:
		return o, err
	case slices.ContainsFunc(set.Args(), isURL):
		return o, errUnexpectedURL
	case set.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: a model file goes after -model", set.Arg(0))
	case o.model == "" && p.Demo == nil:
		return o, fmt.Errorf("-model is required, and nothing was changed: try -model %s", cmp.Or(p.Sample, "FILE"))
	case p.CheckFlags != nil:
		if err := p.CheckFlags(LoginFlags{Listen: o.login, Advertise: o.advertise}); err != nil {
			return o, err
		}
	}
	if p.ListWarnings != nil {
		for _, warning := range p.ListWarnings(o.model) {
			fmt.Fprintln(os.Stderr, warning)
		}
	}
	return o, p.checkState(o)
}

func (p Program) printHelp(w io.Writer) {
	fmt.Fprintf(w, "%s\n\nUsage:\n  %s [flags]\n", p.Summary, p.getCommandName())
	for _, c := range p.listCommands() {
		fmt.Fprintf(w, "  %s %s\n    \t%s\n", p.getCommandName(), c.formatSynopsis(), c.Summary)
	}
	fmt.Fprint(w, "\nFlags:\n")
	set := p.newFlagSet(new(options))
	set.SetOutput(w)
	set.PrintDefaults()
}

// addHostFlags declares the flags that choose a data directory.
func (p Program) addHostFlags(set *flag.FlagSet, o *options) {
	set.Func("model", "the host's model `file`", NonEmpty(&o.model))
	set.Func("data", "the host's data `directory`, if it is given one", NonEmpty(&o.data))
	if p.LocationFlags != nil {
		p.LocationFlags(set)
	}
}

// addStateFlag accepts any URL, since package flag would print one that was refused.
func (p Program) addStateFlag(set *flag.FlagSet, o *options) {
	usage := "the `URL` of a PostgreSQL database that replicas share, in place of the state file; give its password in $PGPASSWORD or $PGPASSFILE"
	if p.Database == nil {
		usage = "refused: this host cannot share its State with others at a `URL`"
	}
	set.Func("state", usage, NonEmpty(&o.state))
}

func addKeyFileFlag(set *flag.FlagSet, o *options) {
	usage := "a `file` of keys, the first of which encrypts the State and its backups; \"openssl rand -base64 32\" prints a key"
	set.Func("key-file", usage, func(path string) (err error) {
		o.keys, err = store.ReadKeyFile(path)
		return err
	})
}

func (p Program) checkState(o options) error {
	switch {
	case o.state == "":
	case p.Database == nil:
		return errors.New("-state is refused: this host's units and storage belong to one machine, so no replica could take them over")
	case o.login.IsValid() && o.advertise == nil:
		return errors.New("with -state, -login needs -advertise, the same on every replica: the addresses of them all, or one that leads to any")
	case o.login.Port() == 0 && !slices.Equal(host.AddDefaultPort(o.advertise, 0), o.advertise):
		return errors.New("with -state, give a port to -login or to each address of -advertise, so that the replicas agree on it")
	}
	return nil
}

// errUnexpectedURL does not repeat the argument, which may have a password.
const errUnexpectedURL = errors.ConstError("unexpected URL: a database's goes after -state")

func isURL(arg string) bool {
	return strings.Contains(arg, "://") || strings.Contains(arg, "password=")
}
