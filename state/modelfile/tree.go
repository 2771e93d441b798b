package modelfile

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"
)

// readTree returns the document in text and its expanded size. It is within the limits, with no cycle, and
// with keys that are text and are not repeated.
func readTree(text string) (*yaml.Node, extent, error) {
	root, err := readSyntax(text)
	if err != nil {
		return nil, extent{}, err
	}
	size, err := (extents{}).measure(root)
	if err != nil {
		return nil, extent{}, err
	}
	return root, size, (&source{text: text}).check(root)
}

func readSyntax(text string) (*yaml.Node, error) {
	var notJSON error
	if data, ok := asJSON(text); ok {
		root, isSyntaxError, err := readJSON(data)
		if !isSyntaxError {
			return root, err
		}
		notJSON = err
	}
	if err := screen(text); err != nil {
		return nil, err
	}
	// What starts as JSON may still be YAML. If it is neither, JSON was meant.
	root, err := readYAML(text)
	if err != nil && notJSON != nil {
		return nil, notJSON
	}
	return root, err
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// isBlank reports whether nothing at all was typed for n's value.
func isBlank(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.Style == 0 && n.Value == ""
}

// source is the text of a tree, for what the tree does not tell.
type source struct {
	text  string
	runes []rune // made on first use: columns count runes
	lines []int  // where in runes each line starts
}

// from returns the text from the start of n, a node of the YAML library.
func (s *source) from(n *yaml.Node) []rune {
	if s.runes == nil {
		s.runes, s.lines = []rune(s.text), []int{0}
		for i, r := range s.runes {
			if r == '\n' {
				s.lines = append(s.lines, i+1)
			}
		}
	}
	return s.runes[min(s.lines[min(n.Line, len(s.lines))-1]+n.Column-1, len(s.runes)):]
}

// check refuses valid YAML that would silently lose some of what was typed, and
// places the comments that may have.
func (s *source) check(root *yaml.Node) error {
	mayHaveTags, mayHaveComments := strings.Contains(s.text, "!"), strings.Contains(s.text, "#")
	var walk func(*yaml.Node) error
	walk = func(n *yaml.Node) error {
		switch {
		case mayHaveTags && s.hasOddTag(n):
			return errorf(n.Line, "YAML tags are not supported; quote a value that starts with !")
		case isBlank(n) && n.Anchor != "":
			return errorf(n.Line, "an anchor has no value; quote a value that starts with &")
		case n.Kind == yaml.MappingNode:
			if err := s.checkKeys(n); err != nil {
				return err
			}
		}
		if mayHaveComments {
			s.placeComments(n)
		}
		for _, child := range n.Content {
			if err := walk(child); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(root)
}

func (s *source) hasOddTag(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle != 0 {
		switch n.Tag {
		case "!!str", "!!int", "!!float", "!!bool", "!!map", "!!seq", nullTag, mergeTag:
			return false
		}
		return true
	}
	if n.Kind != yaml.ScalarNode || n.Column == 0 {
		return false
	}
	// The library drops a lone "!" without a trace.
	typed := s.from(n)
	return len(typed) > 0 && typed[0] == '!'
}

func (s *source) checkKeys(mapping *yaml.Node) error {
	seen := make(map[string]int, len(mapping.Content)/2)
	for i := 0; i < len(mapping.Content); i += 2 {
		key, line := resolve(mapping.Content[i]), mapping.Content[i].Line
		first, _ := utf8.DecodeRuneInString(key.Value)
		switch {
		case key.Kind != yaml.ScalarNode:
			return errorf(line, "a key must be text; quote a value that starts with { or [")
		case key.Style == 0 && (unicode.IsSpace(first) || first == '\ufeff'):
			return errorf(line, "a key starts with the invisible character %U; indent with plain spaces", first)
		case isBlank(mapping.Content[i+1]) && !s.hasColon(key):
			return errorf(line, `an entry is not "key: value"; put a space after the colon, and quote a value that has a comma`)
		case seen[key.Value] > 0 && key.Tag == mergeTag:
			return errorf(line, `key "<<" is repeated from line %d; write "<<: [*first, *second]"`, seen[key.Value])
		case seen[key.Value] > 0:
			return errorf(line, "key %q is repeated from line %d; keep one", showKey(key.Value), seen[key.Value])
		}
		seen[key.Value] = line
	}
	return nil
}

// hasColon tells {A: x, B: } from {A: x,B}, where "x,B" was meant as one value.
func (s *source) hasColon(key *yaml.Node) bool {
	if key.Style != 0 || key.Anchor != "" {
		return true
	}
	typed := s.from(key)
	for _, r := range typed[min(utf8.RuneCountInString(key.Value), len(typed)):] {
		if r != ' ' && r != '\t' {
			return r == ':'
		}
	}
	return false
}
