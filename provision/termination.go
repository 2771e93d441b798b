package provision

import (
	"context"

	"github.com/chandler-go/chandler/internal/provisioner"
	"github.com/chandler-go/chandler/worker/backoff"
)

// Terminable is a [State] that can fail permanently, as that of a fenced remote agent does.
// The provisioner then stops with that error, instead of retrying. The bundled provisioners
// look for the same method on their States.
type Terminable interface {
	// TerminationContext returns a context that is cancelled, with the error as its cause, once
	// no call of the State can ever succeed. It is called once, when the provisioner starts.
	TerminationContext() context.Context
}

// stopOnTermination kills p if hostState terminates before p is killed. Wait then returns the cause.
func (p *Provisioner) stopOnTermination(life context.Context, hostState any) {
	termination := provisioner.GetTerminationContext(hostState)
	if termination.Done() == nil {
		return
	}
	stop := context.AfterFunc(termination, func() {
		p.terminalError.Store(new(backoff.Permanent(context.Cause(termination))))
		p.Kill()
	})
	context.AfterFunc(life, func() { stop() })
}
