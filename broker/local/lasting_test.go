//go:build linux || darwin

package local

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNeedsPortsAreClearOfTheKernelsRange(t *testing.T) {
	for ephemeral, want := range map[[2]int][2]int{
		{32768, 60999}: {61000, 65535},
		{49152, 65535}: {44152, 49151},
		{2000, 65500}:  {1024, 1999},
		{1024, 65535}:  {60535, 65535},
	} {
		first, last := lastingPorts(ephemeral[0], ephemeral[1])
		assert.Equal(t, want, [2]int{first, last})
	}
}
