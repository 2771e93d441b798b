//go:build !linux

package mounttest

import "errors"

func runInside(string) (code int, _ error) { return 0, errors.New("the system is not Linux") }
