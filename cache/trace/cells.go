package trace

import (
	"strconv"
	"strings"

	"github.com/assay/assay/cache/internal/match"
	"github.com/assay/assay/internal/table"
)

// readNumber allows for a number that was logged as a string.
func readNumber(c table.Cell) table.Cell {
	if strings.HasPrefix(c.Raw(), `"`) {
		return table.JSONCell(c.String())
	}
	return c
}

// readCluster returns 0 only for no label.
func readCluster(c table.Cell) (uint64, error) {
	if c.Null() {
		return 0, nil
	}
	label := strings.TrimSpace(c.String())
	if id, err := strconv.ParseUint(label, 10, 64); err == nil && id != 0 { // "7" and 7 are one cluster
		return id, nil
	}
	id, err := c.Int()
	if _, textErr := c.Text(); err != nil && textErr == nil && label != "" {
		return clusterOf(label), nil
	}
	if id == 0 {
		return clusterOf("0"), err
	}
	return uint64(id), err
}

func readFilter(c table.Cell) string {
	text := strings.TrimSpace(c.String())
	if strings.HasPrefix(text, "{") {
		if canonical, err := match.Filter([]byte(text)); err == nil {
			return string(canonical)
		}
	}
	return text
}

// readResults takes a list of ids or of objects with an id, or else ids with
// separators between them, as Python or a spreadsheet writes a list.
func readResults(c table.Cell) ([]string, error) {
	const want = "a list of ids, or of JSON objects with an id, an address or a text (--field results= leaves it unread)"
	if c.Null() {
		return nil, nil
	}
	ids, ok := match.IDs(c)
	if ok {
		return ids, nil
	}
	if list, err := c.JSON(); err == nil && list[0] == '[' {
		return nil, c.Want(want)
	}
	ids = []string{}
	text := strings.Trim(c.String(), "[] ")
	if strings.Contains(text, "{") {
		return nil, c.Want(want)
	}
	separators := " \t\n"
	if strings.ContainsAny(text, ",;|") {
		separators = ",;|"
	}
	for id := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		ids = append(ids, strings.Trim(id, `'" `))
	}
	return ids, nil
}
