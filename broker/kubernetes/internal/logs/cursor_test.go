package logs

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/chandler-go/chandler/broker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func addTimestamp(nanosecond int, text string) string {
	return fmt.Sprintf("2020-01-01T00:00:00.%09dZ %s", nanosecond, text)
}

func TestEachLineIsDeliveredOnceWhereverTheStreamIsInterrupted(t *testing.T) {
	fullFragment := strings.Repeat("x", broker.MaxLogLine)
	log := addTimestamp(1, "a\n") + addTimestamp(2, "\n") + addTimestamp(2, "b c\r\n") +
		addTimestamp(3, fullFragment+"\n") + addTimestamp(4, fullFragment+fullFragment+"d\n") + addTimestamp(5, "no newline")
	for offset := 0; offset < len(log); offset++ {
		var (
			position cursor
			lines    []string
		)
		appendLine := func(text string) error {
			lines = append(lines, strings.ReplaceAll(text, fullFragment, "FULL"))
			return nil
		}
		interrupted := io.MultiReader(strings.NewReader(log[:offset]), iotest.ErrReader(io.ErrUnexpectedEOF))
		require.ErrorIs(t, position.readNewLines(interrupted, appendLine), errInterrupted)
		for range 2 {
			require.NoError(t, position.readNewLines(strings.NewReader(log), appendLine))
		}
		require.Equal(t, []string{"a", "", "b c\r", "FULL", "FULL", "FULL", "d", "no newline"}, lines, "interrupted at offset %d", offset)
		if offset > 150 {
			offset += 9973
		}
	}
}

func TestTextWithoutATimestampIsNotDelivered(t *testing.T) {
	var lines []string
	log := "the rest of an old line\n" + addTimestamp(2, "out\n") + addTimestamp(1, "err\n") + "too many open files"
	err := new(cursor).readNewLines(strings.NewReader(log), func(text string) error {
		lines = append(lines, text)
		return nil
	})
	assert.EqualError(t, err, `kubelet error: "too many open files"`)
	assert.Equal(t, []string{"out", "err"}, lines)
}
