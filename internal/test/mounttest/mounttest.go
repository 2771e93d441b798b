// Package mounttest runs tests that mount things in a mount namespace of their
// own, so that the machine's mounts are never touched.
package mounttest

import (
	"fmt"
	"os"
	"testing"
)

const insideVariable = "CHANDLER_TEST_MOUNT_NAMESPACE"

// unfit is why this process has no private namespace, or empty if it has.
var unfit = "TestMain must call mounttest.Enter"

// Enter is called first in TestMain. Where it can, it runs the whole test binary
// again in a private mount namespace, and exits with the result.
func Enter() {
	if os.Getenv(insideVariable) == fmt.Sprint(os.Getppid()) {
		unfit = ""
		return
	}
	code, err := runInside(fmt.Sprint(insideVariable, "=", os.Getpid()))
	if err == nil {
		os.Exit(code)
	}
	unfit = err.Error()
}

// Require skips a test that has no private mount namespace.
func Require(t testing.TB) {
	t.Helper()
	if unfit != "" {
		Skip(t, "needs a private mount namespace: "+unfit)
	}
}

// Skip skips a test with a reason, or fails it where CHANDLER_NO_SKIP is set, as
// the project's CI does.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CHANDLER_NO_SKIP") != "" {
		t.Fatal("must not be skipped, but " + reason)
	}
	t.Skip(reason)
}
