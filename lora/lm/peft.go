package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/internal/tokenizer"
	"github.com/assay/assay/lora"
)

// LoadPEFT opens the folder of a LoRA adapter that PEFT saved, such as a
// trainer's checkpoint, and the model under it. If base is empty, that is the
// model that the adapter names, at its revision: see [lora.ReadInfo]. It also
// takes the file of a two-block adapter.
//
// A tokenizer or a chat template in the folder is the one that the adapter was
// trained with, and is used instead of the model's, unless opts names a tokenizer.
func LoadPEFT(ctx context.Context, path, base string, opts Options) (*Model, *lora.Adapter, error) {
	info, err := lora.ReadInfo(path)
	if err != nil {
		return nil, nil, err
	}
	if base == "" && info.Model == "" {
		return nil, nil, fmt.Errorf("the adapter in %s does not name its base model, so one must be given, as with --model", path)
	}
	load, saved := lora.Load, tokenizer.Folder(nil)
	if ondisk.IsDir(path) {
		load, saved = lora.LoadPEFT, tokenizer.Dir(path)
		if file, err := saved("tokenizer.json"); err == nil && opts.Tokenizer == "" {
			opts.Tokenizer = file
		}
	}
	m, err := Load(ctx, cmp.Or(base, info.Model), opts)
	if err != nil && base == "" {
		err = fmt.Errorf("the base model that %s names: %w", path, err)
	}
	if err != nil {
		return nil, nil, err
	}
	adapter, err := load(path, m.Layers())
	if err == nil {
		err = m.checkEmbeddings(adapter)
	}
	if err == nil && saved != nil && opts.Tokenizer == "" {
		err = m.loadSavedChat(saved)
	}
	if err != nil {
		return nil, nil, errors.Join(err, m.Close())
	}
	adapter.Info.Model = cmp.Or(base, info.Model)
	return m, adapter, nil
}

// loadSavedChat takes the chat template of a folder that has no tokenizer.json.
func (m *Model) loadSavedChat(saved tokenizer.Folder) error {
	for _, name := range []string{"tokenizer.model", "vocab.json"} {
		if path, err := saved(name); err == nil {
			m.warnings = append(m.warnings, fmt.Sprintf("%s has no tokenizer.json beside it, so the base model's tokenizer is used", path))
		}
	}
	config, err := tokenizer.ReadConfig(saved)
	if err != nil {
		return err
	}
	return m.loadChat(saved, config.Templates)
}

// checkEmbeddings reads the model's embeddings at most once for a run of calls with one adapter.
func (m *Model) checkEmbeddings(adapter *lora.Adapter) error {
	if adapter == nil || adapter == m.checked {
		return nil
	}
	if err := adapter.CheckEmbeddings(m.tensor); err != nil {
		return err
	}
	m.checked = adapter
	return nil
}
