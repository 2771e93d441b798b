package worker

// Steps returns how much work s has done.
func (s *Supervisor) Steps() int {
	s.mu.Lock()
	defer s.unlock()
	return s.steps
}
