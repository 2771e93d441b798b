package modelfile

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns data as UTF-8, with LF line ends and no byte-order mark.
func decodeText(data []byte) (string, error) {
	if len(data) > maxFileSize {
		line := 1 + bytes.Count(data[:maxFileSize], []byte("\n"))
		return "", errorf(line, "the file must be at most %d MiB", maxFileSize>>20)
	}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", errorf(1, "the file cannot be read as text: %v", err)
	}
	text := lineEnds.Replace(strings.TrimLeft(string(decoded), "\ufeff"))
	if at := strings.IndexByte(text, 0); at >= 0 {
		return "", errorf(lineAt(text, at),
			"the file is not valid UTF-8 text: it has a zero byte, as UTF-32 and UTF-16 without a byte-order mark do; save it as UTF-8")
	}
	// The decoder turns bad UTF-16 into U+FFFD, so only UTF-8 may have that character.
	if at := strings.IndexRune(text, utf8.RuneError); at >= 0 && !utf8.Valid(data) {
		return "", errorf(lineAt(text, at), "the file is not valid UTF-8 text, and not valid UTF-16 with a byte-order mark; save it as UTF-8")
	}
	return text, nil
}
