package modelsync

// Status says whether the store has the source's model.
type Status struct {
	// Current says that the source's present content has been applied or refused. It is
	// false from the moment of an edit, and while the edit waits for a writer, a
	// confirmation, a leader or a retry.
	Current bool
	// Err is why the last attempt applied nothing. It is nil after one that succeeded.
	Err error
	// Notice is why a replica has not applied a valid file. It is empty on an unshared store.
	Notice string
}

// report is the result of the last reconcile.
type report struct {
	// resolved is the snapshot that needs no further attempt, or nil.
	resolved *snapshot
	err      error
	notice   string
}

// Status reads the source, and does not wait for a poll. So a caller that edits the file
// and then asks never gets Current for the previous content.
func (s *Syncer) Status() Status {
	content := s.readContent()
	last := s.report.Load()
	return Status{Current: last.resolved != nil && last.resolved.hasSameContent(content), Err: last.err, Notice: last.notice}
}

func (s *Syncer) readContent() snapshot {
	content, err := s.source.read()
	return snapshot{content: content, err: err}
}

func (s *Syncer) publish(next report) {
	if next.err != nil && next.err.Error() != errorText(s.report.Load().err) {
		s.notify(next.err)
	}
	s.report.Store(&next)
}

// notify reports a write, if err is nil, or a new error.
func (s *Syncer) notify(err error) {
	if err == nil {
		s.config.Logger.Info("applied the model file", "file", s.source.name)
	} else {
		s.config.Logger.Warn("the model file is not applied", "error", err)
	}
	if s.config.OnResult != nil {
		s.config.OnResult(err)
	}
}
