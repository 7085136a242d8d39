package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/ondisk"
)

// addPEFTConfig takes the adapter's config. It is copied as it is, unless base
// names another model, or its own is a relative path, which would break in the frozen folder.
func (c *Checkpoint) addPEFTConfig(dir, base string) error {
	const key = "base_model_name_or_path"
	text, config, err := readObject(filepath.Join(dir, adapterConfig))
	if config == nil {
		return cmp.Or(err, fmt.Errorf("there is no %s beside the adapter's weights", adapterConfig))
	}
	recorded := config.String(key)
	changes := map[string]any{}
	switch folder, found := ondisk.BaseModel(recorded, dir); {
	case ondisk.IsDir(base):
		changes[key] = absolute(base)
		changes["revision"] = nil
	case base != "":
		name, revision, pinned := strings.Cut(base, "@")
		changes[key] = name
		changes["revision"] = nil
		if pinned {
			changes["revision"] = revision
		}
	case found && recorded != "" && !filepath.IsAbs(recorded):
		changes[key] = absolute(folder)
	}
	text, err = withFields(text, changes)
	c.files[adapterConfig] = textChunks(text)
	return err
}

// describeTwoBlockAdapter keeps the metadata, which package lora reads. A model
// that is named relative to the file is named in full.
func (c *Checkpoint) describeTwoBlockAdapter(metadata map[string]string, dir, base string) error {
	c.warnf("this adapter's update is the difference of two products, which rounding to bf16 blurs: keep the original for exact values")
	c.metadata = metadata
	text := []byte(cmp.Or(metadata["cfg"], "{}"))
	cfg, err := jsonl.Parse(text)
	if err != nil {
		return fmt.Errorf("metadata cfg: %w", err)
	}
	recorded := cmp.Or(cfg.String("model"), metadata["model"])
	switch beside := filepath.Join(dir, recorded); {
	case ondisk.IsDir(base):
		base = absolute(base)
	case base == "" && recorded != "" && !filepath.IsAbs(recorded) && ondisk.IsDir(beside):
		base = absolute(beside)
	case base == "":
		return nil
	}
	if text, err = withFields(text, map[string]any{"model": base}); err != nil {
		return fmt.Errorf("metadata cfg: %w", err)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	c.metadata = mapWith(c.metadata, map[string]string{"cfg": compact.String(), "model": base})
	delete(c.metadata, "model_unknown")
	return err
}

// mapWith returns a copy of m, which may be nil, with more in it.
func mapWith[V any](m, more map[string]V) map[string]V {
	both := map[string]V{}
	maps.Copy(both, m)
	maps.Copy(both, more)
	return both
}

// absolute returns a path in full, or as it is if the working directory is not known.
func absolute(path string) string {
	full, _ := filepath.Abs(path)
	return cmp.Or(full, path)
}
