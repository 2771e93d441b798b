// Package safe turns panics in a host's code into errors.
package safe

import (
	"fmt"
	"runtime/debug"
	"strings"
)

// PanicError is a panic, or a call of runtime.Goexit. It does not unwrap to the
// panic's value: a panic is a failure whatever it carries.
type PanicError struct {
	// Stack is the goroutine's stack at the time.
	Stack string

	value string
}

// Error is one line, fit for a status.
func (e *PanicError) Error() string { return "panic: " + e.value }

// Call returns f's error, or a *PanicError if f panics. It cannot stop
// runtime.Goexit: for that, defer a function that calls [Recovered].
func Call(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Recovered(value)
		}
	}()
	return f()
}

// Recovered returns a *PanicError for the result of recover. Call it in the
// deferred function, while the stack still shows the cause, and only when the
// guarded call did not return: a nil value then means runtime.Goexit.
func Recovered(value any) error {
	if value == nil {
		value = "runtime.Goexit was called"
	}
	return &PanicError{
		Stack: string(debug.Stack()),
		value: strings.ReplaceAll(fmt.Sprint(value), "\n", " "),
	}
}
