package page

import (
	"fmt"
	"strconv"
	"strings"
)

// A Table is rows of text, of which the first is the header.
type Table [][]string

// Markdown aligns the first column left, as it does one named text or window, and the rest right.
func (t Table) Markdown() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], len([]rune(escapeMarkdown(cell))))
		}
	}
	var b, rule strings.Builder
	for r, row := range t {
		for i, cell := range row {
			format, dashes := "| %*s ", "|%s:"
			if i == 0 || t[0][i] == "text" || t[0][i] == "window" {
				format, dashes = "| %-*s ", "|:%s"
			}
			fmt.Fprintf(&b, format, widths[i], escapeMarkdown(cell))
			if r == 0 {
				fmt.Fprintf(&rule, dashes, strings.Repeat("-", widths[i]+1))
			}
		}
		b.WriteString("|\n")
		if r == 0 {
			b.WriteString(rule.String() + "|\n")
		}
	}
	return b.String()
}

// escapeMarkdown keeps a user's text from being read as markup, or as a terminal's
// control code. An underscore inside a word, as in grad_cos, is plain already.
func escapeMarkdown(s string) string {
	var b strings.Builder
	for i, r := range s {
		switch {
		case !strconv.IsGraphic(r):
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		case strings.ContainsRune("\\|`*<[]&~$", r), r == '_' && (i == 0 || i == len(s)-1):
			b.WriteString(`\` + string(r))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}
