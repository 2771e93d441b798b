package modelsync

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTimestampsDistinguishARecreatedFileFromARenamedOne(t *testing.T) {
	for name, c := range map[string]struct {
		birthTime, writeTime, changeTime, directoryTime int64
		expected                                        bool
	}{
		"created and written":                           {1, 2, 2, 1, true},
		"created, written and its mode changed":         {1, 2, 3, 1, true},
		"created and written before a directory change": {1, 2, 2, 3, true},
		"the same, with no birth time":                  {0, 2, 2, 3, true},
		"renamed":                                       {1, 2, 3, 3, false},
		"renamed before a directory change":             {1, 2, 3, 4, false},
		"renamed in the tick of its last write":         {1, 2, 2, 2, false},
		"created, written and renamed in one tick":      {1, 1, 1, 4, false},
	} {
		assert.Equal(t, c.expected, isWrittenInPlace(inode{birthTime: c.birthTime, changeTime: c.changeTime}, c.writeTime, c.directoryTime), name)
	}
}
