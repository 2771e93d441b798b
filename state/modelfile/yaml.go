package modelfile

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/juju/errors"
	"go.yaml.in/yaml/v3"
)

var (
	// The library refuses a document that declares YAML 1.2. Nothing here
	// depends on the version, since values are read from their text.
	version12 = regexp.MustCompile(`^((?:[ \t]*(?:#.*)?\n)*%YAML[ \t]+1\.)2`)
	// libraryError splits the library's errors, which are only text.
	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
)

// readYAML returns the root of the one document in text that is not empty.
func readYAML(text string) (*yaml.Node, error) {
	if at := strings.IndexFunc(text, isUnprintable); at >= 0 {
		return nil, errorf(lineAt(text, at), `there is a control character; remove it, or write it in double quotes as an escape such as "\u001b"`)
	}
	if strings.Contains(text, "%YAML") {
		text = version12.ReplaceAllString(text, "${1}1")
	}
	input := &lineReader{text: text}
	documents, err := readDocuments(input)
	switch {
	case err != nil:
		return nil, yamlSyntax(text, input.offset, err)
	case len(documents) > 1:
		return nil, errorf(documents[1].Line, "a second document starts here; a model file has one")
	case len(documents) == 0:
		return nil, errorf(1, "the file is empty; %s", removeAll)
	}
	return documents[0].Content[0], nil
}

// isUnprintable is true of what YAML forbids, and of the three characters that
// the library, unlike an editor, takes for line ends.
func isUnprintable(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' || r >= 0x7f && r < 0xa0 ||
		r == '\u2028' || r == '\u2029' || r == 0xfffe || r == 0xffff
}

// readDocuments returns up to two documents that are not empty.
func readDocuments(input io.Reader) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(input); len(documents) < 2; {
		document := new(yaml.Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if !isBlank(document.Content[0]) {
			documents = append(documents, document)
		}
	}
	return documents, nil
}

// lineReader gives out a line at most, so offset shows how far a parser got.
type lineReader struct {
	text   string
	offset int
}

func (r *lineReader) Read(p []byte) (int, error) {
	if r.offset == len(r.text) {
		return 0, io.EOF
	}
	chunk := r.text[r.offset:min(r.offset+len(p), len(r.text))]
	if end := strings.IndexByte(chunk, '\n'); end >= 0 {
		chunk = chunk[:end+1]
	}
	r.offset += len(chunk)
	return copy(p, chunk), nil
}

// yamlSyntax rewrites the library's error, met after reading text[:read].
func yamlSyntax(text string, read int, err error) error {
	cause, line := libraryError.FindStringSubmatch(err.Error())[2], errorLine(text, read, err)
	source := text[lineStart(text, line):]
	source, _, _ = strings.Cut(source, "\n")
	noBreak := strings.Index(text[:read], ":\u00a0")
	fix := "check the indentation, and quote a value that has punctuation"
	switch {
	case strings.HasPrefix(cause, "exceeded max depth"):
		return tooDeep(line)
	case strings.HasPrefix(cause, "unknown anchor"):
		// The message has the name, which may be a secret that starts with *.
		return errorf(line, "an alias has no anchor before it; quote a value that starts with *")
	case cause == "found unexpected end of stream":
		return errorf(cmp.Or(quoteLine(text), line), "a quote is not closed")
	case strings.HasPrefix(source, "```"):
		fix = "remove the Markdown fence"
	case noBreak >= 0:
		fix = fmt.Sprintf("line %d has a no-break space (U+00A0) after a colon, where a plain space is needed", lineAt(text, noBreak))
	case strings.HasPrefix(strings.TrimLeft(source, " "), "\t"):
		fix = "indent with spaces, not tabs"
	case strings.Contains(cause, "escape") || strings.Contains(cause, "hexdecimal"):
		fix = "put text that has backslashes in single quotes"
	case strings.Contains(cause, "expected ','"):
		fix = "check the commas and brackets, and quote a value that has punctuation"
	}
	return errorf(line, "not valid YAML: %s; %s", cause, fix)
}

// errorLine finds the line of a syntax error. The library names the start of
// the enclosing block, or no line. So go back from where it stopped reading,
// for as long as the text above still has the same error.
func errorLine(text string, read int, err error) int {
	start := strings.LastIndexByte(text[:max(read-1, 0)], '\n') + 1
	for budget := 2 << 20; start > 0 && start <= budget; budget -= start {
		if _, again := readDocuments(strings.NewReader(text[:start])); again == nil || again.Error() != err.Error() {
			break
		}
		above := strings.TrimRight(text[:start], " \t\n")
		start = strings.LastIndexByte(above, '\n') + 1
	}
	return lineAt(text, start)
}

// quoteLine returns the line of a quote that is never closed, or 0. The library
// gives it unless it is the first, so the text is moved down by one.
func quoteLine(text string) int {
	_, err := readDocuments(strings.NewReader("\n" + text))
	if err == nil {
		return 0
	}
	line, _ := strconv.Atoi(libraryError.FindStringSubmatch(err.Error())[1])
	return max(line-1, 0)
}

func lineStart(text string, line int) (offset int) {
	for range line - 1 {
		offset += strings.IndexByte(text[offset:], '\n') + 1
	}
	return offset
}
