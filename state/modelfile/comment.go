package modelfile

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// YAML takes " #" for the start of a comment, also where it was meant as part of a
// password or a colour. The library moves comments to neighbouring nodes, so they
// are looked up in the text.

// uncut returns free text as it was typed, unless a comment may have taken some of
// it. After a value, "# " with its space is taken for a comment that was meant.
func uncut(v *value) (string, error) {
	text, err := verbatim(v)
	comment := v.node.LineComment
	first, length := utf8.DecodeRuneInString(strings.TrimPrefix(comment, "#"))
	switch {
	case err != nil, comment == "":
		return text, err
	case text == "":
		return "", v.errorf(`has no value, since YAML reads # as the start of a comment; quote a value that starts with #, or write "" for an empty one`)
	case length > 0 && !unicode.IsSpace(first):
		return "", v.errorf(`is cut short, since YAML reads " #" as the start of a comment; quote the value, or put a space after the # of a comment`)
	}
	return text, nil
}

// placeComments sets the LineComment of each scalar in a mapping or a list: to the
// comment that ends it if it is unquoted, and otherwise to nothing.
func (s *source) placeComments(parent *yaml.Node) {
	for i, n := range parent.Content {
		if n.Kind != yaml.ScalarNode {
			continue
		}
		n.LineComment = ""
		switch {
		case n.Column == 0, n.Style&^yaml.TaggedStyle != 0: // JSON, or quoted
		case isBlank(n) && parent.Kind == yaml.MappingNode && i%2 == 1 && parent.Content[i-1].Line < n.Line:
			// Between braces, the library places a blank at what comes next.
			line := restOfLine(s.from(parent.Content[i-1]))
			if at := slices.Index(line, '#'); at >= 0 {
				n.LineComment = string(line[at:])
			}
		default:
			if rest := skipWhile(afterPlain(s.from(n), n.Value), isSpaceInLine); len(rest) > 0 && rest[0] == '#' {
				n.LineComment = string(restOfLine(rest))
			}
		}
	}
}

// afterPlain returns what follows the unquoted value that typed starts with. That
// may have an anchor and a tag, and be folded over several lines.
func afterPlain(typed []rune, value string) []rune {
	for len(typed) > 0 && (typed[0] == '&' || typed[0] == '!') {
		typed = skipWhile(skipWhile(typed, func(r rune) bool { return !isSpace(r) }), isSpaceInLine)
	}
	for _, r := range value {
		if !isSpace(r) {
			typed = skipWhile(typed, isSpace)
			typed = typed[min(1, len(typed)):]
		}
	}
	return typed
}

func isSpaceInLine(r rune) bool { return r == ' ' || r == '\t' }
func isSpace(r rune) bool       { return isSpaceInLine(r) || r == '\n' }

func skipWhile(text []rune, skip func(rune) bool) []rune {
	for len(text) > 0 && skip(text[0]) {
		text = text[1:]
	}
	return text
}

func restOfLine(text []rune) []rune {
	if end := slices.Index(text, '\n'); end >= 0 {
		return text[:end]
	}
	return text
}
