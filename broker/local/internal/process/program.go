//go:build linux || darwin

package process

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Check returns the error that Start would, as far as that can be told without
// running anything.
func Check(c Command) error {
	program, err := findProgram(c)
	if err == nil {
		err = checkFormat(program)
	}
	if err != nil {
		return startError(c, err)
	}
	return nil
}

func startError(c Command, err error) error {
	return fmt.Errorf("cannot start %q: %w", c.Args[0], err)
}

// findProgram returns the path of a command's program. It also checks a script's
// interpreter, since the kernel would blame the script for that one's absence.
func findProgram(c Command) (string, error) {
	if _, err := os.Stat(c.Dir); err != nil {
		return "", fmt.Errorf("working directory %s: %w", c.Dir, errors.Unwrap(err))
	}
	if err := c.reach(c.Dir); err != nil {
		return "", fmt.Errorf("working directory %s: %w", c.Dir, err)
	}
	program, err := c.lookPath(c.Args[0])
	if err != nil {
		return "", err
	}
	if line, isScript := bytes.CutPrefix(firstLine(program), []byte("#!")); isScript {
		return program, c.checkInterpreter(string(line))
	}
	return program, nil
}

// reach names what keeps the command's user from a directory or a program.
func (c Command) reach(path string) error {
	if c.User == nil {
		return nil
	}
	return c.User.Reach(path)
}

// lookPath is exec.LookPath with the command's PATH, directory and user.
func (c Command) lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		program, err := exec.LookPath(c.absolute(name))
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			err = errno // The rest would repeat the name.
		} else if errors.Is(err, fs.ErrPermission) {
			err = fs.ErrPermission
		}
		return program, cmp.Or(err, c.reach(program))
	}
	var path string
	for _, variable := range c.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	var unreachable error
	for _, dir := range filepath.SplitList(path) {
		if program, err := exec.LookPath(c.absolute(filepath.Join(dir, name))); err == nil {
			if err = c.reach(program); err == nil {
				return program, nil
			}
			unreachable = cmp.Or(unreachable, err)
		}
	}
	return "", cmp.Or(unreachable, exec.ErrNotFound)
}

// absolute does not clean the path, in which ".." may follow a symbolic link.
func (c Command) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return c.Dir + "/" + strings.TrimPrefix(path, "./")
}

// checkInterpreter is given what follows "#!".
func (c Command) checkInterpreter(line string) error {
	words := strings.Fields(line)
	if len(words) == 0 {
		return errors.New("its #! line names no interpreter")
	}
	name := filepath.Base(words[0])
	viaEnv := name == "env" && len(words) == 2 && !strings.HasPrefix(words[1], "-") && !strings.Contains(words[1], "=")
	// Some interpreters, such as perl, forgive a carriage return after an option.
	if strings.HasSuffix(line, "\r") && (len(words) == 1 || viaEnv || strings.HasSuffix(name, "sh")) {
		return errors.New("it has Windows (CRLF) line ends; save it with LF")
	}
	needed := []string{c.absolute(words[0])}
	if viaEnv {
		needed = append(needed, words[1])
	}
	for _, interpreter := range needed {
		if _, err := c.lookPath(interpreter); err != nil {
			return fmt.Errorf("its interpreter %q: %w", interpreter, err)
		}
	}
	return nil
}

// checkFormat refuses text that is no script, which the kernel cannot run.
func checkFormat(program string) error {
	line := firstLine(program)
	switch {
	case bytes.HasPrefix(line, []byte("\ufeff#!")):
		return errors.New("it has a byte order mark before its #! line; save it as plain UTF-8")
	case line == nil, bytes.HasPrefix(line, []byte("#!")), bytes.ContainsRune(line, 0):
		return nil
	}
	return errors.New("it is not a program, and has no #! line to name an interpreter")
}

// explain gives the cause of an error from exec, where that has a better name.
func explain(program string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		if cause := checkFormat(program); cause != nil {
			return cause
		}
	case errors.Is(err, syscall.ENOENT):
		if _, missing := os.Stat(program); missing == nil {
			return errors.New("its dynamic loader is missing: it was built for another system")
		}
	}
	return err
}

// firstLine returns as much of it as the kernel reads, or nil if the file cannot be
// read, which a program need not allow.
func firstLine(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	start, err := io.ReadAll(io.LimitReader(file, 256))
	if err != nil {
		return nil
	}
	line, _, _ := bytes.Cut(start, []byte("\n"))
	return line
}
