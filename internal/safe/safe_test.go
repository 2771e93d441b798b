package safe_test

import (
	"errors"
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/internal/safe"
)

func TestCallPassesErrorsOnWithoutAllocating(t *testing.T) {
	var err error
	require.Zero(t, testing.AllocsPerRun(100, func() { err = safe.Call(func() error { return io.EOF }) }))
	require.Equal(t, io.EOF, err)
}

func TestPanicIsOneLineAndKeepsItsStack(t *testing.T) {
	err := safe.Call(func() error { panic(errors.Join(io.EOF, io.ErrShortWrite)) })
	require.EqualError(t, err, "panic: EOF short write")
	require.NotErrorIs(t, err, io.EOF)
	var crash *safe.PanicError
	require.ErrorAs(t, err, &crash)
	require.Contains(t, crash.Stack, t.Name())
}

func TestRecoveredNamesGoexit(t *testing.T) {
	result := make(chan error)
	go func() {
		defer func() { result <- safe.Recovered(recover()) }()
		runtime.Goexit()
	}()
	require.ErrorContains(t, <-result, "runtime.Goexit")
}
