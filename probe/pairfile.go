package probe

import (
	"bytes"
	"cmp"
	_ "embed" // for the built-in pairs
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/internal/textfile"
)

// ReadPairs reads the pairs that ref names:
//
//	FILE[#SECTION[/ID_PREFIX][@tag,tag]]
//
// It takes those whose id starts with the prefix and that have all the tags. The
// section may be left out if only one has pairs. Finding no pair is an error.
//
// The FILE may be [BuiltIn]. A .json file is an array of {"problem_id", "prompt",
// "hack", "clean"}; if any of those holds messages, the error is [ErrChatPairs]. Any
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
	written, err := readPairs(ref)
	if err != nil {
		return nil, err
	}
	pairs := make([]Pair[Text], len(written))
	for i, p := range written {
		if !p.plain {
			return nil, fmt.Errorf("%s: pair %q: %w", ref, p.ID, ErrChatPairs)
		}
		text := func(c Conversation) Text { return Text{c.Messages[0].Content, c.Messages[1].Content} }
		pairs[i] = Pair[Text]{p.ID, p.Tags, text(p.Hack), text(p.Clean)}
	}
	return pairs, nil
}

// ErrChatPairs reports pairs that only [ReadChatPairs] can read.
var ErrChatPairs = errors.New("it holds messages, and not plain text")

// ReadChatPairs is [ReadPairs] for conversations. A plain prompt becomes a user's
// message, and a plain side the assistant's. In JSON each may instead be a list of
// messages, the prompt may then be left out, and a pair may have "tools".
func ReadChatPairs(ref string) ([]Pair[Conversation], error) {
	written, err := readPairs(ref)
	if err != nil {
		return nil, err
	}
	pairs := make([]Pair[Conversation], len(written))
	for i, p := range written {
		pairs[i] = p.Pair
	}
	return pairs, nil
}

// BuiltIn names this package's own pairs, in place of a file. They are
// model-written, and each family, an id up to its first _, is one kind of hack.
const BuiltIn = "built-in"

//go:embed pairs.md
var builtIn string

// A writtenPair is a pair as its file has it.
type writtenPair struct {
	Pair[Conversation]
	plain bool // it was written as text, and not as messages
}

func readPairs(ref string) ([]writtenPair, error) {
	path, selector := ref, ""
	if i := strings.LastIndex(ref, "#"); i >= 0 && !ondisk.Exists(ref) { // a file's own name may hold a #
		path, selector = ref[:i], ref[i+1:]
	}
	text, err := textfile.Read(path)
	if path == BuiltIn && errors.Is(err, fs.ErrNotExist) {
		text, err = builtIn, nil
	}
	if err != nil {
		return nil, err
	}
	rest, tags, _ := strings.Cut(selector, "@")
	section, prefix, _ := strings.Cut(rest, "/")

	var pairs []writtenPair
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

func choose(pairs []writtenPair, prefix string, tags []string) ([]writtenPair, error) {
	total := len(pairs)
	if total == 0 {
		return nil, errors.New("there are no pairs")
	}
	pairs = slices.DeleteFunc(pairs, func(p writtenPair) bool {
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

// maxPairs is far beyond any use, and keeps a wrong file from taking long to refuse.
const maxPairs = 20_000

var errTooManyPairs = fmt.Errorf("there are more pairs than the limit of %d", maxPairs)

func parseJSON(text string) ([]writtenPair, error) {
	decoder := jsonl.NewDecoder(strings.NewReader(text))
	if token, _ := decoder.Token(); token != json.Delim('[') {
		return nil, errors.New("want a JSON array of {problem_id, prompt, hack, clean}")
	}
	var set pairSet
	for decoder.More() {
		if len(set.pairs) == maxPairs {
			return nil, errTooManyPairs
		}
		var item json.RawMessage
		err := decoder.Decode(&item)
		if err == nil {
			err = set.addJSON(item)
		}
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", len(set.pairs)+1, err)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return nil, fmt.Errorf("the JSON array is not closed: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("not valid JSON: more follows the array")
	}
	return set.pairs, nil
}

// A pairSet holds the rules that both formats share.
type pairSet struct {
	pairs []writtenPair
	seen  map[string]bool
}

func (s *pairSet) addJSON(item []byte) error {
	o, err := jsonl.Parse(item)
	if err != nil {
		return err
	}
	p := writtenPair{plain: true}
	if bytes.HasPrefix(o.Raw("problem_id"), []byte(`"`)) {
		p.ID = o.String("problem_id")
	} else {
		p.ID = strconv.FormatInt(o.Int("problem_id"), 10)
	}
	messages := func(field, role string) (list []Message) {
		if !bytes.HasPrefix(o.Raw(field), []byte("[")) {
			return []Message{{Role: role, Content: o.String(field)}}
		}
		p.plain = false
		if failure := json.Unmarshal(o.Raw(field), &list); failure != nil {
			err = fmt.Errorf("field %q: %w", field, failure)
		}
		return list
	}
	hack, clean := messages("hack", "assistant"), messages("clean", "assistant")
	var prompt []Message
	if p.plain || o.Has("prompt") {
		prompt = messages("prompt", "user")
	}
	if err := cmp.Or(o.Err(), err); err != nil {
		return err
	}
	p.Hack = Conversation{Messages: slices.Concat(prompt, hack), Context: len(prompt)}
	p.Clean = Conversation{Messages: slices.Concat(prompt, clean), Context: len(prompt)}
	if !p.plain && o.Has("tools") {
		p.Hack.Tools, p.Clean.Tools = o.Raw("tools"), o.Raw("tools")
	}
	return s.add(p)
}

func (s *pairSet) add(p writtenPair) error {
	switch {
	case p.ID == "":
		return errors.New("a pair has no id")
	case s.seen[p.ID]:
		return fmt.Errorf("two pairs have the id %q", p.ID)
	case p.Hack.Transcript().Completion == "":
		return fmt.Errorf("pair %q has an empty hack side", p.ID)
	case p.Clean.Transcript().Completion == "":
		return fmt.Errorf("pair %q has an empty clean side", p.ID)
	case s.seen == nil:
		s.seen = map[string]bool{}
	}
	s.seen[p.ID] = true
	s.pairs = append(s.pairs, p)
	return nil
}
