package worker

// Abort is Kill without the order: every child's context ends at once, also while
// those that need it still run. It is for a process that has lost the right to act,
// where one slow child must not keep the others working.
//
// A supervisor among the children is killed, and stops its own in order.
func (s *Supervisor) Abort() {
	s.Kill()
	s.lock()
	defer s.unlock()
	for _, c := range s.list {
		if c.attempt != nil {
			s.kills = append(s.kills, c.attempt.cancel)
		}
	}
}
