//go:build linux

package process

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// run runs a command to its end.
func run(r *Runner, c Command) error {
	p, err := r.StartBrief(c)
	if err != nil {
		return err
	}
	<-p.Exited()
	return cmp.Or(p.Kill(), p.Err())
}

func TestProgramIsFoundByTheCommandsOwnPathAndDirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sh, err := exec.LookPath("sh")
	require.NoError(t, err)
	require.NoError(t, os.Symlink(sh, filepath.Join(dir, "mine")))
	r := open(t, t.TempDir())
	command := func(name string, env ...string) Command {
		return Command{Args: strings.Fields(name + " -c :"), Env: env, Dir: dir}
	}
	assert.NoError(t, run(r, command("./mine")))
	assert.NoError(t, run(r, command("mine", "PATH=/nowhere", "PATH="+dir)))
	assert.ErrorIs(t, run(r, command("sh", "PATH="+dir)), exec.ErrNotFound)
}

// This is not parallel: a child that another test forks could still have a script
// open for writing when it is run.
func TestProgramThatCannotStartShowsTheTrueCause(t *testing.T) {
	r := open(t, t.TempDir())
	for _, c := range []struct {
		text  string
		mode  os.FileMode
		cause string
	}{
		{"#!/bin/sh\ntrue\n", 0o700, ""},
		{"#! /usr/bin/env sh\ntrue\n", 0o700, ""},
		{"#!/bin/sh\ntrue\n", 0o600, "permission denied"},
		{"#!/bin/sh\r\ntrue\r\n", 0o700, "Windows (CRLF) line ends"},
		{"#!/bin/sh -e\r\ntrue\r\n", 0o700, "Windows (CRLF) line ends"},
		{"#!/usr/bin/env sh\r\ntrue\r\n", 0o700, "Windows (CRLF) line ends"},
		{"\ufeff#!/bin/sh\ntrue\n", 0o700, "byte order mark"},
		{"#!/no/such/shell\n", 0o700, `its interpreter "/no/such/shell": no such file`},
		{"#!/usr/bin/env no-such-shell\n", 0o700, `its interpreter "no-such-shell": executable file not found`},
		{"#!\n", 0o700, "names no interpreter"},
		{"true\n", 0o700, "has no #! line"},
		{"", 0o700, "has no #! line"},
	} {
		command := script("", nil)
		command.Args, command.Dir = []string{"./run"}, t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(command.Dir, "run"), []byte(c.text), c.mode))
		for _, err := range []error{Check(command), run(r, command)} {
			if c.cause == "" {
				assert.NoError(t, err, c.text)
			} else {
				assert.ErrorContains(t, err, `cannot start "./run": `, c.text)
				assert.ErrorContains(t, err, c.cause, c.text)
			}
		}
	}
}

func TestLargestCommandReachesItsProgramWhole(t *testing.T) {
	t.Parallel()
	command := script(`test "${#1}" = 131071 && test "$#" = 12 && test -z "${12}"`, nil)
	for range 11 {
		command.Args = append(command.Args, strings.Repeat("x", 128<<10-1))
	}
	command.Args = append(command.Args, command.Args[3], "")
	assert.NoError(t, run(open(t, t.TempDir()), command))
}
