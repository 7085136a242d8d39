package trace

import (
	"cmp"
	"encoding/json"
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

// readResults takes a list of ids or of objects with an id, as JSON or as Python
// prints it, or else ids with separators between them.
func readResults(c table.Cell) ([]string, error) {
	if c.Null() {
		return nil, nil
	}
	ids, ok := match.IDs(c)
	text := strings.TrimSpace(c.String())
	if !ok && strings.IndexAny(text, "[(") == 0 {
		ids, ok = match.IDs(table.JSONCell(fromPython(text)))
	}
	if ok {
		return ids, nil
	}
	if _, err := c.JSON(); err == nil || strings.Contains(text, "{") || strings.Contains(text, "='") {
		return nil, c.Want("a list of ids, or of objects with an id, an address or a text (--field results= leaves it unread)")
	}
	separators := " \t\n"
	if strings.ContainsAny(text, ",;|") {
		separators = ",;|"
	}
	ids = []string{}
	for id := range strings.FieldsFuncSeq(strings.Trim(text, "[]"), func(r rune) bool { return strings.ContainsRune(separators, r) }) {
		ids = append(ids, strings.Trim(id, `'" `))
	}
	return ids, nil
}

var (
	pythonWords   = map[string]string{")": "]", "None": "null", "nan": "null", "True": "true", "False": "false"}
	pythonEscapes = strings.NewReplacer(`\\`, `\`, `\'`, `'`, `\"`, `"`)
)

// fromPython turns into JSON what pandas writes for a cell that holds a list, a tuple or a NumPy
// array, which has no commas. A tuple becomes a list, and so does a call such as np.int64(7).
func fromPython(text string) string {
	var out []byte
	for previous := "["; text != ""; {
		n := max(1, strings.IndexAny(text, "[]{}():, \t\r\n"))
		token := cmp.Or(pythonWords[text[:n]], text[:n])
		if quote := text[0]; quote == '\'' || quote == '"' {
			for n = 1; n < len(text)-1 && text[n] != quote; n++ {
				if text[n] == '\\' && n < len(text)-2 {
					n++
				}
			}
			quoted, _ := json.Marshal(pythonEscapes.Replace(text[1:n])) // any string can be
			token, n = string(quoted), min(n+1, len(text))
		} else if name, _, isCall := strings.Cut(text[:min(n+1, len(text))], "("); isCall && !strings.ContainsAny(name, "[{:") {
			token, n = "[", len(name)+1
		}
		if strings.Trim(previous, "[{:") != "" && strings.Trim(token, "]}:") != "" {
			out = append(out, ',')
		}
		out, previous, text = append(out, token...), token, strings.TrimLeft(text[n:], ", \t\r\n")
	}
	return string(out)
}
