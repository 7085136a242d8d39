package tokenizer

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var configsFile = flag.String("configs", "testdata/configs.json", "a `file` from testdata/make_configs.py")

// saved writes the files, and returns their folder.
func saved(t *testing.T, files map[string]map[string]any) Folder {
	dir := t.TempDir()
	for name, content := range files {
		if model, ok := content["model"].(string); ok {
			content["model"] = storedAnswers(t).Models[model]
		}
		data, err := json.Marshal(content)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return Dir(dir)
}

// loadFolder is AutoTokenizer.from_pretrained.
func loadFolder(t *testing.T, folder Folder) (_ *Tokenizer, _ *Config, changes string) {
	t.Helper()
	config, err := ReadConfig(folder)
	require.NoError(t, err)
	path, err := folder("tokenizer.json")
	require.NoError(t, err)
	tok, changes, err := LoadWith(path, config)
	require.NoError(t, err)
	return tok, config, changes
}

func TestAutoTokenizerGivesTheSameIDs(t *testing.T) {
	var stored struct {
		Texts []string
		Cases []struct {
			Name      string
			Files     map[string]map[string]any // nil for a model on the Hub
			Named     map[string]string
			Checksums []uint32 // of the ids, and of what they decode to
		}
	}
	readJSON(t, *configsFile, &stored)
	for _, c := range stored.Cases {
		t.Run(c.Name, func(t *testing.T) {
			folder := saved(t, c.Files)
			if c.Files == nil {
				folder = onHub(t, c.Name)
			}
			tok, config, changes := loadFolder(t, folder)
			alone := loadAlone(t, folder)

			assert.Equal(t, c.Named, config.Named())
			assert.Empty(t, config.Warnings)
			differs := false
			for i, text := range stored.Texts {
				ids := encode(t, tok, text)
				differs = differs || !slices.Equal(ids, encode(t, alone, text))
				assert.Equal(t, c.Checksums[i], checksum(ids, tok.Decode(ids)), "%+.60q", text)
			}
			assert.Equal(t, differs, changes != "", "changes are reported exactly if the ids differ")
		})
	}
}

func TestSettingsThatWeDoNotFollowAreNamed(t *testing.T) {
	folder := saved(t, map[string]map[string]any{
		"tokenizer.json":        {"model": "bytes"},
		"tokenizer_config.json": {"tokenizer_class": "OddTokenizer", "split_special_tokens": true},
	})
	_, config, _ := loadFolder(t, folder)
	assert.Regexp(t, "split_special_tokens.*OddTokenizer", strings.Join(config.Warnings, " "))
}

func TestABadConfigIsRefusedWithItsFileAndKey(t *testing.T) {
	for key, value := range map[string]any{
		"added_tokens_decoder": []int{1}, "eos_token": 3, "legacy": "yes", "chat_template": 1, "extra_special_tokens": []int{1},
	} {
		_, err := ReadConfig(saved(t, map[string]map[string]any{"tokenizer_config.json": {key: value}}))
		require.ErrorContains(t, err, "tokenizer_config.json")
		assert.ErrorContains(t, err, key)
	}
}

func TestSmolLM2KeepsTheSplitAtDigitsThatItWasTrainedWith(t *testing.T) {
	steps := json.RawMessage(`[{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]`)
	folder := saved(t, map[string]map[string]any{
		"tokenizer.json": {
			"model": "bytes", "added_tokens": []addedToken{{Content: endOfText}},
			"pre_tokenizer": map[string]any{"type": "Sequence", "pretokenizers": steps},
		},
		"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"},
	})
	_, config, changes := loadFolder(t, folder)
	assert.Empty(t, changes)
	assert.Contains(t, strings.Join(config.Warnings, " "), "transformers 5")
}
