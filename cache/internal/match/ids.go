package match

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/table"
)

var (
	idName     = regexp.MustCompile(`(?i:[ _.-]u?u?id)$|[a-z]I[dD]$|^(?i:docid|docno|uuid|pid)$`)
	notOfAHit  = regexp.MustCompile(`(?i)request|trace|span|query|search|session|upstream`)
	otherNames = []string{"url", "uri", "link", "key", "sku", "text", "content", "page_content", "path", "source", "title", "name"}
)

// IDs reads a JSON list of results, which are ids or objects. An object is known by
// its id; else by all of its fields such as chunk_id, joined by slashes; else by its
// address or its text. Each may be in an object inside it, or in a pair before its score.
func IDs(list table.Cell) (ids []string, ok bool) {
	if raw, err := list.JSON(); err != nil || raw[0] != '[' {
		return nil, false
	}
	ids = []string{}
	for _, item := range list.Inside().Cells {
		if strings.HasPrefix(item.Raw(), "[") {
			if pair := item.Inside().Cells; len(pair) == 1 || len(pair) == 2 {
				item = pair[0]
			}
		}
		id := item.String()
		if item.IsObject() {
			id = cmp.Or(find(item.Inside(), ownID), find(item.Inside(), otherName))
		}
		if id == "" {
			return nil, false
		}
		ids = append(ids, id)
	}
	return ids, true
}

// find tries an object, and then those inside it.
func find(object table.Row, name func(table.Row) string) string {
	id := name(object)
	for _, c := range object.Cells {
		if id == "" && c.IsObject() {
			id = name(c.Inside())
		}
	}
	return id
}

func ownID(object table.Row) string {
	if id := object.Get("id"); !id.Null() {
		return id.String()
	}
	var parts []string
	for _, name := range slices.Sorted(slices.Values(object.Names)) {
		if c := object.Get(name); idName.MatchString(name) && !notOfAHit.MatchString(name) && !c.Null() {
			parts = append(parts, c.String())
		}
	}
	return strings.Join(parts, "/")
}

func otherName(object table.Row) string {
	for _, name := range otherNames {
		if c := object.Get(name); !c.Null() {
			return c.String()
		}
	}
	return ""
}
