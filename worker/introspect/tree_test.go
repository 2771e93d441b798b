package introspect_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/chandler-go/chandler/worker/introspect"
)

var firstCell = regexp.MustCompile(`<tr class="\w*"><td class="short">(.*?)</td>`)

// readTree returns the first cell of each row, with a dot for each level of indentation.
func readTree(page http.Handler, target string) (lines []string) {
	_, section, _ := strings.Cut(get(page, target).Body.String(), "<h2>Resources")
	section, _, _ = strings.Cut(section, "</section>")
	for _, match := range firstCell.FindAllStringSubmatch(section, -1) {
		lines = append(lines, strings.ReplaceAll(match[1], `<span class="indent"></span>`, "."))
	}
	return lines
}

func TestTreeStaysWholeWhenItIsSortedFilteredAndCut(t *testing.T) {
	page := newPage(t, over(), introspect.Table{Title: "Resources", Columns: []string{"Name"}, Rows: []introspect.Row{
		{Cells: []string{"acme"}},
		{Cells: []string{"<b>role</b>"}, Depth: 1},
		{Cells: []string{"zenith"}},
		{Cells: []string{"bucket"}, Depth: 1},
		{Cells: []string{"database"}, Depth: 1},
		{Cells: []string{"grant"}, Depth: 1000, Level: introspect.Failing},
		{Cells: []string{"last"}, Depth: -1, Level: introspect.Failing},
	}})
	require.Equal(t, []string{"zenith", ".database", "..grant", ".bucket", "last", "acme", ".&lt;b&gt;role&lt;/b&gt;"}, readTree(page, "/"))
	require.Equal(t, []string{"zenith", ".database", "..grant"}, readTree(page, "/?q=grant"))
	require.Equal(t, []string{"zenith", ".database", "..grant", "last"}, readTree(page, "/?rows=4"))
}
