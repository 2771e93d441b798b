package crdstate

import "time"

// SetEventTimeout must be called before any State is used.
func SetEventTimeout(timeout time.Duration) { eventTimeout = timeout }
