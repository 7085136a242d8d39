package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// A Folder returns the path of one of a model's files, or an [fs.ErrNotExist].
type Folder func(name string) (string, error)

// Dir is the Folder of a directory.
func Dir(dir string) Folder {
	return func(name string) (string, error) {
		path := filepath.Join(dir, filepath.FromSlash(name))
		_, err := os.Stat(path)
		return path, err
	}
}

// Read returns a file's text, which is "" if there is no such file.
func (f Folder) Read(name string) (text, path string, err error) {
	if path, err = f(name); errors.Is(err, fs.ErrNotExist) {
		return "", "", nil
	}
	if err == nil {
		text, err = textfile.Read(path)
	}
	return text, path, err
}

// object hands a JSON file, if there is one, to read, and names it in any error.
func (f Folder) object(name string, read func(*jsonl.Object) error) error {
	text, path, err := f.Read(name)
	if err != nil || path == "" {
		return err
	}
	o, err := jsonl.Parse([]byte(text))
	if err == nil {
		err = cmp.Or(read(o), o.Err())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// A Config is what transformers reads beside a tokenizer.json:
// tokenizer_config.json, and the files that came before it.
type Config struct {
	// Templates are the chat templates in tokenizer_config.json, by name. A lone one is "default".
	Templates map[string]string

	// Warnings name the settings that transformers acts on and we do not.
	Warnings []string

	modelType, declaredClass string
	named                    map[string]*addedToken // such as eos_token; nil if the file unsets it
	extra                    []*addedToken          // special tokens that have no name
	added                    map[int]*addedToken
	listsAdded               bool // added_tokens_decoder is there, and is the whole list
	legacy                   bool
	prefixSpace              *bool
}

// standardNames are the special tokens of every class, in the order in which they are added.
var standardNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// ReadConfig reads the files that the folder has. It needs none.
func ReadConfig(folder Folder) (*Config, error) {
	c := &Config{Templates: map[string]string{}, named: map[string]*addedToken{}, added: map[int]*addedToken{}}
	err := folder.object("config.json", func(o *jsonl.Object) error {
		c.modelType = optionalString(o, "model_type")
		c.declaredClass = optionalString(o, "tokenizer_class")
		return nil
	})
	if err == nil {
		err = folder.object("tokenizer_config.json", c.read)
	}
	if err == nil && !c.listsAdded {
		err = folder.object("special_tokens_map.json", c.readSpecialTokens)
	}
	if err == nil && !c.listsAdded {
		err = folder.object("added_tokens.json", c.readAddedTokens)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func optionalString(o *jsonl.Object, key string) string {
	if !o.Has(key) {
		return ""
	}
	return o.String(key)
}

func (c *Config) read(o *jsonl.Object) error {
	c.declaredClass = cmp.Or(optionalString(o, "tokenizer_class"), c.declaredClass)
	c.legacy = o.Has("legacy") && o.Bool("legacy")
	if o.Has("add_prefix_space") {
		c.prefixSpace = new(o.Bool("add_prefix_space"))
	}
	for _, key := range []string{"split_special_tokens", "sanitize_control_tokens", "fix_mistral_regex"} {
		if o.Has(key) && o.Bool(key) {
			c.Warnings = append(c.Warnings, fmt.Sprintf("tokenizer_config.json sets %s, which is not implemented, so some ids may differ from transformers'", key))
		}
	}
	c.listsAdded = o.Has("added_tokens_decoder")
	if c.listsAdded {
		if err := c.readTokensByID(o.Raw("added_tokens_decoder")); err != nil {
			return fmt.Errorf("added_tokens_decoder: %w", err)
		}
	}
	return cmp.Or(c.readTemplates(o), c.readSpecialTokens(o))
}

func (c *Config) readTemplates(o *jsonl.Object) error {
	var one string
	var several []struct{ Name, Template string }
	switch raw := o.Raw("chat_template"); {
	case !o.Has("chat_template"):
	case json.Unmarshal(raw, &one) == nil:
		c.Templates["default"] = one
	case json.Unmarshal(raw, &several) == nil:
		for _, t := range several {
			c.Templates[t.Name] = t.Template
		}
	default:
		return errors.New("chat_template: want a string, or a list of names and templates")
	}
	return nil
}

func (c *Config) readSpecialTokens(o *jsonl.Object) error {
	for _, key := range o.Names() {
		token, err := parseToken(o.Raw(key), true)
		switch standard := slices.Contains(standardNames, key); {
		case standard && err != nil:
			return fmt.Errorf("%s: %w", key, err)
		case standard, strings.HasSuffix(key, "_token") && token != nil:
			c.named[key] = token
		}
	}
	for _, key := range []string{"additional_special_tokens", "extra_special_tokens"} {
		var list []json.RawMessage
		var named map[string]json.RawMessage
		if o.Has(key) && json.Unmarshal(o.Raw(key), &list) != nil && json.Unmarshal(o.Raw(key), &named) != nil {
			return fmt.Errorf("%s: want a list of tokens", key)
		}
		for _, raw := range list {
			token, err := parseToken(raw, true)
			if err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			c.extra = append(c.extra, token)
		}
		for name, raw := range named {
			var err error
			if c.named[name], err = parseToken(raw, true); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
}

func (c *Config) readAddedTokens(o *jsonl.Object) error {
	for _, content := range o.Names() {
		special := slices.ContainsFunc(c.specialTokens(), func(t *addedToken) bool { return t.Content == content })
		c.added[int(o.Int(content))] = &addedToken{Content: content, Special: special, Normalized: !special}
	}
	return nil
}

func (c *Config) readTokensByID(data json.RawMessage) error {
	var byID map[int]json.RawMessage
	if err := json.Unmarshal(data, &byID); err != nil {
		return err
	}
	for id, raw := range byID {
		token, err := parseToken(raw, false)
		if err != nil {
			return err
		}
		if token != nil {
			c.added[id] = token
		}
	}
	return nil
}

// parseToken reads a token's text, its settings, or null.
func parseToken(raw json.RawMessage, special bool) (*addedToken, error) {
	var token struct {
		addedToken
		Normalized *bool `json:"normalized"`
	}
	if json.Unmarshal(raw, &token.Content) != nil && json.Unmarshal(raw, &token) != nil {
		return nil, fmt.Errorf("%.40s is not a token", raw)
	}
	if token.Content == "" {
		return nil, nil
	}
	token.Special = token.Special || special
	token.addedToken.Normalized = !token.Special
	if token.Normalized != nil {
		token.addedToken.Normalized = *token.Normalized
	}
	return &token.addedToken, nil
}

// specialTokens lists the special tokens in the order in which transformers adds them.
func (c *Config) specialTokens() (tokens []*addedToken) {
	for _, name := range standardNames {
		tokens = append(tokens, c.named[name])
	}
	for _, name := range slices.Sorted(maps.Keys(c.named)) {
		if !slices.Contains(standardNames, name) {
			tokens = append(tokens, c.named[name])
		}
	}
	return slices.DeleteFunc(append(tokens, c.extra...), func(t *addedToken) bool { return t == nil })
}

// Named returns the special tokens by name, such as eos_token, as a chat template sees them.
func (c *Config) Named() map[string]string {
	named := map[string]string{}
	for name, token := range c.named {
		if token != nil {
			named[name] = token.Content
		}
	}
	return named
}
