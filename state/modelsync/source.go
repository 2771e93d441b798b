package modelsync

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/state/modelfile"
	"github.com/chandler-go/chandler/worker/backoff"
)

// A partly written file may be a valid model with fewer applications. So a file must have
// no writer and, since not every writer is visible, stay unchanged for a second. Polls are
// counted instead of timed, because a suspended machine observes nothing.
const (
	pollInterval    = 200 * time.Millisecond
	stablePollCount = 5
)

// Source is where a model comes from. It serves one [Syncer].
type Source struct {
	name     string
	defaults modelfile.Config
	read     func() ([]byte, error)
	// writers is nil unless the source is a file, whose path is name.
	writers *modelfile.Writers

	// The remaining fields belong to the goroutine that polls.

	// latest is the result of the last repeatCount polls.
	latest      snapshot
	repeatCount int
	// stable is the last snapshot that was unchanged for long enough and had no writer.
	// It is nil before the first.
	stable *snapshot
	// writerErr names a writer that has the file open since stable was read.
	writerErr error
}

// WatchFile returns the source for a model file, which need not exist yet.
func WatchFile(path string, defaults modelfile.Config) *Source {
	return &Source{
		name: path, defaults: defaults, writers: modelfile.WatchWriters(path),
		read: func() ([]byte, error) { return modelfile.ReadFile(path) },
	}
}

// WatchFunc returns a source for a model that the program itself provides. read is called
// several times a second, also concurrently, and must return a complete document, which is
// applied with no delay or confirmation. Errors refer to the source as name.
func WatchFunc(name string, defaults modelfile.Config, read func() ([]byte, error)) *Source {
	return &Source{name: name, defaults: defaults, read: read}
}

// Name returns the path or name that the source was given.
func (s *Source) Name() string { return s.name }

// Close releases the source's file descriptors.
func (s *Source) Close() {
	if s.isFile() {
		s.writers.Close()
	}
}

// Load waits until the source is stable and has no writer, and parses it. Call it before
// [New] if you need the model's name to create the store. onWait, unless it is nil, is
// called once for each writer that Load waits for.
func (s *Source) Load(ctx context.Context, onWait func(error)) (modelfile.Model, error) {
	var reported error
	for s.poll(); s.stable == nil || s.writerErr != nil; s.poll() {
		if onWait != nil && errorText(s.writerErr) != errorText(reported) {
			reported = s.writerErr
			onWait(reported)
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return modelfile.Model{}, ctx.Err()
		}
	}
	return s.parse(*s.stable)
}

func (s *Source) isFile() bool { return s.writers != nil }

// poll reads the source, and updates s.stable and s.writerErr.
func (s *Source) poll() {
	if !s.sample() || s.stable != nil && s.writerErr == nil && s.stable.equal(s.latest) {
		return
	}
	if s.isFile() {
		if err := s.writers.Check(); err != nil {
			s.writerErr, s.repeatCount = err, 0 // Resetting the count spaces the expensive checks.
			return
		}
		// The writer may have finished during the check.
		if !s.sample() {
			return
		}
		s.latest.isWriteObserved, s.latest.isRenameObserved = s.writers.ObservedWrite(), s.writers.ObservedRename()
	}
	s.stable, s.writerErr = new(s.latest), nil
}

// sample updates s.latest, and reports whether it has been unchanged for long enough.
func (s *Source) sample() (isStable bool) {
	var next snapshot
	if s.isFile() {
		s.writers.Poll()
		// The identity is read first. If the file is replaced in between, the next poll
		// finds another identity.
		next.file = identifyFile(s.name)
	}
	if next.content, next.err = s.read(); !next.equal(s.latest) {
		s.latest, s.repeatCount = next, 0
	}
	s.repeatCount++
	return !s.isFile() || s.repeatCount > stablePollCount
}

func (s *Source) parse(from snapshot) (modelfile.Model, error) {
	if from.err != nil {
		return modelfile.Model{}, from.err
	}
	return s.parseContent(s.name, from.content)
}

func (s *Source) parseContent(name string, content []byte) (modelfile.Model, error) {
	model, err := modelfile.Parse(content, s.defaults)
	if err != nil {
		return modelfile.Model{}, fmt.Errorf("%s: %w", name, err)
	}
	return model, nil
}

// snapshot is the result of one read of a source.
type snapshot struct {
	content []byte
	err     error
	file    fileIdentity
	// These are what [modelfile.Writers] had observed when the snapshot became stable.
	isWriteObserved, isRenameObserved bool
}

// hasSameContent compares no size or time, since each can stay the same across an edit.
func (s snapshot) hasSameContent(other snapshot) bool {
	return bytes.Equal(s.content, other.content) && errorText(s.err) == errorText(other.err)
}

func (s snapshot) equal(other snapshot) bool { return s.file == other.file && s.hasSameContent(other) }

// digest is the SHA-256 of a model file's content, in hexadecimal.
type digest string

func computeDigest(content []byte) digest { return digest(fmt.Sprintf("%x", sha256.Sum256(content))) }

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
