package modelfile

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// JSON has a reader of its own, because the YAML library refuses some of it:
// tabs, surrogate pairs, long keys, a colon on the line after its key.

var jsonStart = regexp.MustCompile(`^\s*\{\s*["}]`)

// asJSON returns text with comments and trailing commas turned into spaces, and
// whether the result starts as a JSON object does.
func asJSON(text string) ([]byte, bool) {
	out := []byte(text)
	last, comma := byte(0), -1 // the last byte that counts; where it is, if a comma after a value
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == ' ' || c == '\t' || c == '\n' {
			continue
		}
		if length := commentLength(text[i:]); length > 0 {
			for j := i; j < i+length; j++ {
				if out[j] != '\n' {
					out[j] = ' '
				}
			}
			i += length - 1
			continue
		}
		switch {
		case last == 0 && c != '{':
			return nil, false
		case c == '"':
			i += stringLength(text[i:]) - 1
		case (c == '}' || c == ']') && comma >= 0:
			out[comma] = ' '
		}
		if comma = -1; c == ',' && last != '{' && last != '[' {
			comma = i
		}
		last = c
	}
	return out, jsonStart.Match(out)
}

// commentLength returns the length of the comment that s starts with, or 0.
func commentLength(s string) int {
	if s[0] == '#' || strings.HasPrefix(s, "//") {
		comment, _, _ := strings.Cut(s, "\n")
		return len(comment)
	}
	if body, ok := strings.CutPrefix(s, "/*"); ok {
		comment, _, _ := strings.Cut(body, "*/")
		return min(len(s), len(comment)+len("/**/"))
	}
	return 0
}

// stringLength returns the length, with both quotes, of the string that s
// starts with.
func stringLength(s string) int {
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(s)
}

// jsonReader turns JSON into the tree that the same YAML would give.
type jsonReader struct {
	data       []byte
	decoder    *jsontext.Decoder
	offset     int // the end of the last token
	line       int // the line that contains offset
	entryCount int
}

// readJSON returns the tree of data. isSyntaxError is true if data is not JSON, and
// false if it exceeds a limit.
func readJSON(data []byte) (root *yaml.Node, isSyntaxError bool, err error) {
	// checkKeys reports a duplicate name, with the lines of both occurrences.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	r := &jsonReader{data: data, decoder: decoder, line: 1}
	root, err = r.readNode(1)
	text := bytes.TrimRight(data, " \t\n")
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := lineAt(string(text), min(int(syntax.ByteOffset), len(text)))
		return nil, true, errorf(line, "not valid JSON: %s", describeJSONError(syntax.Err))
	} else if err != nil {
		return nil, false, err
	}
	if rest := bytes.TrimLeft(text[r.offset:], " \t\n"); len(rest) > 0 {
		return nil, true, errorf(lineAt(string(text), len(text)-len(rest)), "not valid JSON: unexpected text after top-level value")
	}
	return root, false, nil
}

// jsonErrorCauses maps a phrase in an error of package jsontext to the cause to report.
var jsonErrorCauses = []struct{ phrase, cause string }{
	{"surrogate pair", `a \u escape is half of a surrogate pair; write both halves, or the character itself`},
	{"escape sequence", `invalid character in string escape code; write a backslash as \\`},
	{"non-control character", `a string has a line break or another control character; close the quote, or write an escape such as \n`},
	{"after object name", "expected ':' after a key"},
	{"after object value", "expected ',' or '}' after a value"},
	{"after array element", "expected ',' or ']' after a list item"},
	{"in number", "expected a digit in a number"},
	{"must be a string", "expected a key in double quotes"},
}

// describeJSONError returns a constant. The text of err is never passed on, because it
// quotes the input, which may be part of a secret.
func describeJSONError(err error) string {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "unexpected end of the file; close every quote and bracket"
	}
	for _, known := range jsonErrorCauses {
		if strings.Contains(err.Error(), known.phrase) {
			return known.cause
		}
	}
	return "expected a key or a value; put text in double quotes"
}

// readToken returns the next token, and advances r.line to it. No token spans lines.
func (r *jsonReader) readToken() (jsontext.Token, error) {
	token, err := r.decoder.ReadToken()
	end := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.data[r.offset:end], []byte("\n"))
	r.offset = end
	return token, err
}

func (r *jsonReader) readNode(depth int) (*yaml.Node, error) {
	token, err := r.readToken()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch token.Kind() {
	case jsontext.KindBeginObject:
		n.Kind = yaml.MappingNode
		return n, r.readChildren(n, depth, jsontext.KindEndObject)
	case jsontext.KindBeginArray:
		n.Kind = yaml.SequenceNode
		return n, r.readChildren(n, depth, jsontext.KindEndArray)
	case jsontext.KindString:
		n.Style = yaml.DoubleQuotedStyle
	case jsontext.KindNull:
		n.Tag = nullTag
	}
	n.Value = token.String()
	return n, nil
}

// readChildren reads the content of parent, up to and including the token of kind end.
func (r *jsonReader) readChildren(parent *yaml.Node, depth int, end jsontext.Kind) error {
	if depth > maxDepth {
		return tooDeep(r.line)
	}
	for r.decoder.PeekKind() != end {
		child, err := r.readNode(depth + 1)
		if err != nil {
			return err
		}
		if parent.Kind == yaml.SequenceNode || len(parent.Content)%2 == 0 {
			if r.entryCount++; r.entryCount > maxEntries {
				return tooManyEntries(child.Line)
			}
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := r.readToken()
	return err
}
