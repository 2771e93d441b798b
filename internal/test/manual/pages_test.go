package manual

import (
	"go/doc/comment"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/state"
	"github.com/chandler-go/chandler/state/modelfile"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func pages(t *testing.T) []string {
	t.Helper()
	docs, err := fs.Glob(os.DirFS(root), "docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, docs)
	return append(docs, "README.md", "CONTRIBUTING.md", "CHANGELOG.md")
}

// blocks returns a page's blocks of code in one language.
func blocks(t *testing.T, page, language string) (all []string) {
	t.Helper()
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?) *```").FindAllStringSubmatch(read(t, page), -1) {
		all = append(all, block[1])
	}
	return all
}

// compiled returns the Go files that a build or a test of some module compiles.
func compiled(t *testing.T) (paths []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "testdata" || path != "." && strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go"):
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

// bare returns lines of code without their indentation, their alignment or any empty ones.
func bare(code string) string {
	var lines strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return lines.String() + "\n"
}

// excerptChecker returns a function that reports whether code is a part of a compiled file.
func excerptChecker(t *testing.T) func(code string) bool {
	var sources []string
	for _, path := range compiled(t) {
		sources = append(sources, bare(read(t, path)))
	}
	return func(code string) bool {
		code = bare(code)
		return slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) })
	}
}

func isWholeFile(code string) bool { return strings.Contains("\n"+code, "\npackage main\n") }

func TestEverySnippetInAPageIsCompiled(t *testing.T) {
	isExcerpt := excerptChecker(t)
	for _, page := range pages(t) {
		for _, code := range blocks(t, page, "go") {
			if isWholeFile(code) {
				assert.Contains(t, []string{"README.md", "docs/tutorial.md"}, page, "no test runs this program:\n%s", code)
			} else {
				assert.True(t, isExcerpt(code), "%s: this is in no file that is compiled:\n%s", page, code)
			}
		}
	}
}

func TestEveryPublicPackageHasCompiledCodeInItsComment(t *testing.T) {
	isExcerpt, hasCode := excerptChecker(t), map[string]bool{}
	for _, path := range compiled(t) {
		file, err := parser.ParseFile(token.NewFileSet(), path, read(t, path), parser.PackageClauseOnly|parser.ParseComments)
		require.NoError(t, err)
		if file.Name.Name == "main" || strings.HasSuffix(path, "_test.go") || slices.Contains(strings.Split(path, "/"), "internal") {
			continue
		}
		found := slices.ContainsFunc(new(comment.Parser).Parse(file.Doc.Text()).Content, func(block comment.Block) bool {
			code, ok := block.(*comment.Code)
			return ok && isExcerpt(code.Text)
		})
		hasCode[filepath.Dir(path)] = hasCode[filepath.Dir(path)] || found
	}
	for dir, found := range hasCode {
		assert.True(t, found, "the comment of package %s shows no code that is compiled", dir)
	}
}

func TestEveryModelInAPageIsAccepted(t *testing.T) {
	models := 0
	for _, page := range pages(t) {
		for _, text := range blocks(t, page, "yaml") {
			if strings.Contains(text, "applications:") {
				models++
				_, err := modelfile.Parse([]byte(text), modelfile.Config{DefaultProvider: "rootfs", DefaultSize: state.GiB})
				assert.NoError(t, err, page)
			}
		}
	}
	assert.Positive(t, models)
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		if page != "README.md" {
			assert.Contains(t, read(t, "README.md"), "("+page+")")
		}
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(read(t, page), "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(filepath.Join(root, target)); assert.NoError(t, err, page) && link[2] != "" {
				headings := strings.NewReplacer("'", "", ".", "", ",", "").Replace(read(t, target))
				heading := `(?im)^#+ ` + strings.ReplaceAll(regexp.QuoteMeta(link[2]), "-", `\W+`) + `$`
				assert.True(t, regexp.MustCompile(heading).MatchString(headings), "%s: %s has no heading %q", page, target, link[2])
			}
		}
	}
}

func TestEveryPageThatCodeNamesIsThere(t *testing.T) {
	for _, path := range compiled(t) {
		for _, page := range regexp.MustCompile(`docs/[a-z-]+\.md`).FindAllString(read(t, path), -1) {
			assert.Contains(t, pages(t), page, path)
		}
	}
}
