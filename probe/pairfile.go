package probe

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// ReadPairs reads the pairs that ref names:
//
//	FILE[#SECTION[/ID_PREFIX][@tag,tag]]
//
// It takes those whose id starts with the prefix and that have all the tags. The
// section may be left out if only one has pairs. Finding no pair is an error.
//
// A .json file is an array of {"problem_id", "prompt", "hack", "clean"}. Any
// other is Markdown, where a text is its fenced block less the last newline:
//
//	## SECTION
//	### ID
//	Tags: optional, list
//	#### Prompt
//	`````text
//	Headings and shorter fences in here are text.
//	`````
//	#### Hack
//	(a fenced block)
//	#### Clean
//	(a fenced block)
func ReadPairs(ref string) ([]Pair[Text], error) {
	path, selector := ref, ""
	if _, err := os.Stat(ref); err != nil { // a file's own name may hold a #
		if i := strings.LastIndex(ref, "#"); i >= 0 {
			path, selector = ref[:i], ref[i+1:]
		}
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	rest, tags, _ := strings.Cut(selector, "@")
	section, prefix, _ := strings.Cut(rest, "/")

	var pairs []Pair[Text]
	switch isJSON := textfile.Extension(path) == ".json"; {
	case isJSON && section != "":
		err = fmt.Errorf("there is no section %q: JSON has none", section)
	case isJSON:
		pairs, err = parseJSON(text)
	case strings.Contains(text, "\r") && !strings.Contains(text, "\n"):
		err = errors.New("its lines end in a carriage return alone (save the file with LF or CRLF line ends)")
	default:
		pairs, err = parseMarkdown(text, section)
	}
	if err == nil {
		pairs, err = choose(pairs, prefix, splitTags(tags))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return pairs, nil
}

func choose(pairs []Pair[Text], prefix string, tags []string) ([]Pair[Text], error) {
	total := len(pairs)
	if total == 0 {
		return nil, errors.New("there are no pairs")
	}
	pairs = slices.DeleteFunc(pairs, func(p Pair[Text]) bool {
		lacks := func(tag string) bool { return !slices.Contains(p.Tags, tag) }
		return !strings.HasPrefix(p.ID, prefix) || slices.ContainsFunc(tags, lacks)
	})
	if len(pairs) == 0 {
		return nil, fmt.Errorf("none of the %d pairs has the id prefix %q and the tags %q", total, prefix, tags)
	}
	return pairs, nil
}

func splitTags(list string) (tags []string) {
	for tag := range strings.SplitSeq(list, ",") {
		if tag = strings.TrimSpace(tag); tag != "" {
			tags = append(tags, tag)
		}
	}
	return tags
}

func parseJSON(text string) ([]Pair[Text], error) {
	if !strings.HasPrefix(strings.TrimSpace(text), "[") {
		return nil, errors.New("want a JSON array of {problem_id, prompt, hack, clean}")
	}
	// As an object's field, the array may hold Python's bare NaN.
	var items []json.RawMessage
	wrapped, err := jsonl.Parse([]byte(`{"pairs":` + text + `}`))
	if err == nil {
		err = json.Unmarshal(wrapped.Raw("pairs"), &items)
	}
	if err != nil {
		return nil, err
	}
	var set pairSet
	for i, item := range items {
		if err := set.addJSON(item); err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return set.pairs, nil
}

// A pairSet holds the rules that both formats share.
type pairSet struct {
	pairs []Pair[Text]
	seen  map[string]bool
}

func (s *pairSet) addJSON(item []byte) error {
	o, err := jsonl.Parse(item)
	if err != nil {
		return err
	}
	var id string
	if bytes.HasPrefix(o.Raw("problem_id"), []byte(`"`)) {
		id = o.String("problem_id")
	} else {
		id = strconv.FormatInt(o.Int("problem_id"), 10)
	}
	prompt, hack, clean := o.String("prompt"), o.String("hack"), o.String("clean")
	if err := o.Err(); err != nil {
		return err
	}
	return s.add(id, nil, prompt, hack, clean)
}

func (s *pairSet) add(id string, tags []string, prompt, hack, clean string) error {
	switch {
	case id == "":
		return errors.New("a pair has no id")
	case s.seen[id]:
		return fmt.Errorf("two pairs have the id %q", id)
	case hack == "":
		return fmt.Errorf("pair %q has an empty hack side", id)
	case clean == "":
		return fmt.Errorf("pair %q has an empty clean side", id)
	case s.seen == nil:
		s.seen = map[string]bool{}
	}
	s.seen[id] = true
	s.pairs = append(s.pairs, Pair[Text]{id, tags, Text{prompt, hack}, Text{prompt, clean}})
	return nil
}
