package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// contents is what one file of weights holds, in either format.
type contents struct {
	tensors  []Tensor
	keys     []string                   // beside the weights, for a message
	fields   map[string]json.RawMessage // stepKey and the countKeys
	stepKey  string                     // "" if there is no step
	config   json.RawMessage
	files    map[string]chunks // settings that get a file of their own
	metadata map[string]string // of a safetensors file
	warnings []string

	lightning bool // whether PyTorch Lightning saved it
	columns   map[columnsKey]*columns
}

// stepKeys are the names that trainers give the step, in our order of preference.
func stepKeys() []string { return []string{"step", "global_step", "iter_num"} }

// countKeys are the fields that checkpoint-info.json takes from a file, beside the step.
func countKeys() []string {
	return []string{"processed_tokens", "response_tokens", "training_seconds", "random_initialization"}
}

func (c *Checkpoint) readWeights(weights location) (*contents, error) {
	if weights.join != nil {
		saved, err := weights.join(c, weights.path, weights.entry)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", weights.path, err)
		}
		return saved, nil
	}
	if strings.HasSuffix(weights.path, indexSuffix) {
		return c.readShards(weights)
	}
	saved, err := c.readFile(weights.path, weights.entry)
	if err == nil && saved.isSlice() {
		return nil, fmt.Errorf("%s: %w", weights.path, errSlice)
	}
	return saved, err
}

func (c *Checkpoint) readFile(path, entry string) (*contents, error) {
	file, size, err := c.open(path)
	if err != nil {
		return nil, err
	}
	saved, err := readContents(file, path, size, entry)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.columns = slices.AppendSeq(c.columns, maps.Values(saved.columns))
	return saved, nil
}

// readShards joins the files that an index lists. The step, the config and the metadata are the first shard's.
func (c *Checkpoint) readShards(weights location) (all *contents, err error) {
	text, err := textfile.Read(weights.path)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"` // of each tensor
	}
	if err := json.Unmarshal([]byte(text), &index); err != nil {
		return nil, fmt.Errorf("%s: %w", weights.path, err)
	}
	if len(index.Shards) == 0 {
		return nil, fmt.Errorf("%s: weight_map lists no shards", weights.path)
	}
	missing := maps.Clone(index.Shards)
	for _, name := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s lists the shard %q, which is outside its folder", weights.path, name)
		}
		shard, err := c.readFile(filepath.Join(filepath.Dir(weights.path), name), weights.entry)
		if err != nil {
			return nil, fmt.Errorf("a shard that %s lists: %w", filepath.Base(weights.path), err)
		}
		for _, t := range shard.tensors {
			delete(missing, t.Name)
		}
		if all == nil {
			all = shard
			continue
		}
		all.tensors = append(all.tensors, shard.tensors...)
		all.warnings = append(all.warnings, shard.warnings...)
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("%s lists tensors that no shard holds: %s", weights.path, someOf(slices.Sorted(maps.Keys(missing))))
	}
	return all, nil
}

// legacyMagic is the pickled number that begins a file from before PyTorch 1.6.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// readContents tells the format by a file's first bytes. The entry is that of [LoadOptions.Weights].
func readContents(r io.ReaderAt, path string, size int64, entry string) (*contents, error) {
	head := make([]byte, min(size, 32))
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, size), head); err != nil {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return readTorch(r, path, size, entry)
	case bytes.Contains(head, []byte(legacyMagic)):
		return nil, errors.New("this is the format from before PyTorch 1.6: load it in PyTorch, and save it again with torch.save's defaults")
	}
	tensors, metadata, err := readSafetensors(r, path, size)
	switch {
	case errors.Is(err, errNotSafetensors):
		return nil, fmt.Errorf("not a torch.save zip file, and %w", err)
	case err != nil:
		return nil, err
	case entry != "":
		return nil, fmt.Errorf("a safetensors file holds one set of weights, and no entry %q", entry)
	}
	s := &contents{tensors: tensors, keys: slices.Sorted(maps.Keys(metadata)), metadata: metadata}
	if s.config, err = s.metadataField("config"); err != nil {
		return nil, err
	}
	return s, s.readFields(s.metadataField)
}

// metadataField returns the JSON of a field, or nil if it is missing or null.
func (s *contents) metadataField(name string) (json.RawMessage, error) {
	text, ok := s.metadata[name]
	switch text { // as Python's str writes them
	case "True", "False":
		text = strings.ToLower(text)
	case "None", "nan", "inf":
		text = "null"
	}
	switch value := nullNonFinite([]byte(text)); {
	case !ok || string(value) == "null":
		return nil, nil
	case json.Valid(value):
		return value, nil
	}
	return nil, fmt.Errorf("in the metadata, %q is %.40q, want JSON", name, text)
}

// readFields takes the step and the counts from get, which gives nil for what is not there.
func (s *contents) readFields(get func(name string) (json.RawMessage, error)) (err error) {
	s.fields = map[string]json.RawMessage{}
	for _, name := range countKeys() {
		if s.fields[name], err = get(name); err != nil {
			return err
		}
	}
	for _, name := range stepKeys() {
		if s.fields[name], err = get(name); err != nil || s.fields[name] != nil {
			s.stepKey = name
			return err
		}
	}
	return nil
}

func (s *contents) info() (info Info, rest counts, _ error) {
	text, errText := json.Marshal(s.fields)
	o, err := jsonl.Parse(text)
	if err := cmp.Or(errText, err); err != nil {
		return info, rest, err
	}
	info.ProcessedTokens = optional(o, "processed_tokens", o.Int)
	rest = counts{optional(o, "response_tokens", o.Int), optional(o, "training_seconds", o.Float), optional(o, "random_initialization", o.Bool)}
	if s.stepKey != "" {
		info.Step = o.Int(s.stepKey)
	}
	return info, rest, o.Err()
}
