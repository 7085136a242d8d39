package tokenizer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func Example() {
	tok, err := Load("../testdata/pinning/llama/model/tokenizer.json")
	if err != nil {
		panic(err)
	}
	ids, err := tok.Encode("def checks():")
	if err != nil {
		panic(err)
	}
	bos, _ := tok.BOS()
	fmt.Println(ids[0] == bos, tok.Decode(ids))
	// Output: true def checks():
}

func TestTokensAreFoundByName(t *testing.T) {
	a := storedAnswers(t)
	tok := a.tokenizer(t, "added tokens")
	for token, want := range map[string]int{"<0x41>": 0x41, "<s>": 256, "Cat": 261} {
		id, ok := tok.ID(token)
		assert.True(t, ok)
		assert.Equal(t, want, id)
	}
	_, ok := tok.ID("<|im_start|>")
	assert.False(t, ok)
	_, ok = tok.BOS()
	assert.False(t, ok)
	assert.Equal(t, 262, tok.Size())
	assert.Equal(t, "A", tok.Decode([]int{-1, 0x41, 262}), "ids that name no token are left out")
}

func TestCuttingKeepsTheSpecialTokens(t *testing.T) {
	tok := storedAnswers(t).tokenizer(t, "RoBERTa")
	const text = "Hello, <s> world"
	all := encode(t, tok, text)
	for limit := 2; limit <= len(all); limit++ {
		ids, err := tok.EncodeAtMost(text, limit)
		require.NoError(t, err)
		assert.Equal(t, all[:limit-1], ids[:len(ids)-1])
		assert.Equal(t, all[len(all)-1], ids[len(ids)-1])
	}
	_, err := tok.EncodeAtMost(text, 1)
	require.ErrorContains(t, err, "no room")
}

func TestInvalidUTF8IsRefused(t *testing.T) {
	_, err := storedAnswers(t).tokenizer(t, "Llama 3").Encode("caf\xe9")
	require.ErrorContains(t, err, "UTF-8")
}

// A quadratic step would take minutes here; BenchmarkLongWord shows the growth.
func TestVeryLongWordsSurviveTheRoundTrip(t *testing.T) {
	a := storedAnswers(t)
	for _, name := range []string{"Llama 2", "Llama 3"} {
		tok := a.tokenizer(t, name)
		for _, unit := range []string{"cat", " ", "\u0323"} {
			text := strings.Repeat(unit, 30_000)
			assert.Equal(t, text, tok.Decode(encode(t, tok, text)))
		}
	}
}

func BenchmarkLongWord(b *testing.B) {
	a := storedAnswers(b)
	for _, name := range []string{"Llama 2", "Llama 3", "BERT", "NFC", "added tokens"} {
		tok := a.tokenizer(b, name)
		for _, unit := range []string{"cat", " ", " \n", "\u0301\u0323"} {
			for _, n := range []int{1e5, 1e6} {
				text := strings.Repeat(unit, n/len(unit))
				b.Run(fmt.Sprintf("%s/%+q/%d", name, unit, n), func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						encode(b, tok, text)
					}
				})
			}
		}
	}
}

func TestGoroutinesShareATokenizer(t *testing.T) {
	a := storedAnswers(t)
	tok := a.tokenizer(t, "Llama 3")
	var group sync.WaitGroup
	for _, text := range a.Texts {
		want := encode(t, tok, text)
		group.Go(func() {
			ids, err := tok.Encode(text)
			if assert.NoError(t, err) {
				assert.Equal(t, want, ids)
			}
		})
	}
	group.Wait()
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	const model = `"model": {"vocab": {"a": 0}, "merges": []}`
	with := func(part string) string { return "{" + model + "," + part + "}" }
	pattern := func(regex string) string {
		return with(fmt.Sprintf(`"pre_tokenizer": {"type": "Split", "pattern": {"Regex": %q}}`, regex))
	}
	for _, c := range []struct{ file, want string }{
		{`version https://git-lfs.github.com/spec/v1`, "Git LFS pointer"},
		{`{"model": {"vocab": {"a"`, "not a tokenizer.json"},
		{`{"tokenizer_class": "GPT2Tokenizer"}`, "no model.vocab"},
		{`{"model": {"vocab": [["a", 0.5]]}}`, "unk_id"},
		{`{"model": {"type": "WordLevel", "vocab": {}}}`, `model "WordLevel"`},
		{`{"model": {"vocab": {}, "merges": [], "dropout": 0.1}}`, "dropout"},
		{`{"model": {"vocab": {"a": -1}, "merges": []}}`, "has the id -1"},
		{`{"model": {"vocab": {"a": 0}, "merges": ["a a"]}}`, `needs "aa"`},
		{`{"model": {"vocab": {"a": 0}, "merges": [["a"]]}}`, "not a pair"},
		{`{"model": {"vocab": {}, "unk_token": "?", "max_input_chars_per_word": 9}}`, "unk_token"},
		{with(`"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}`), "precompiled_charsmap"},
		{with(`"pre_tokenizer": {"type": "UnicodeScripts"}`), `pre-tokenizer "UnicodeScripts"`},
		{with(`"pre_tokenizer": {"type": "Punctuation", "behavior": "Doubled"}`), `behavior "Doubled"`},
		{with(`"post_processor": {"type": "Shuffle"}`), `post-processor "Shuffle"`},
		{with(`"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]}`), `"x" is not among`},
		{with(`"decoder": {"type": "CTC"}`), `decoder "CTC"`},
		{with(`"decoder": {"type": "Replace", "pattern": {"String": "` + strings.Repeat("a", 1<<17) + `"}}`), "longer than the limit"},
		{pattern(`[\p{L}&&[^a]]`), `syntax "&&"`},
		{pattern(`\p{N}{1,3}+`), `syntax "{1,3}+"`},
		{pattern(`\p{Klingon}`), "Klingon"},
		{pattern(`(\p{L}`), "missing closing )"},
	} {
		path := filepath.Join(t.TempDir(), "tokenizer.json")
		require.NoError(t, os.WriteFile(path, []byte(c.file), 0o600))
		_, err := Load(path)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, path)
		assert.Less(t, len(err.Error()), len(path)+200)
	}
}

func FuzzEncode(f *testing.F) {
	a := storedAnswers(f)
	var all []*Tokenizer
	for _, c := range a.Cases {
		all = append(all, a.tokenizer(f, c.Name))
	}
	lossless := a.tokenizer(f, "Llama 3")
	for i, text := range a.Texts {
		f.Add(text, uint8(5*i))
	}
	f.Fuzz(func(t *testing.T, text string, which uint8) {
		tok := all[int(which)%len(all)]
		ids, err := tok.Encode(text)
		require.Equal(t, utf8.ValidString(text), err == nil)
		require.True(t, utf8.ValidString(tok.Decode(ids)))
		if err == nil && !strings.Contains(text, "s>") && !strings.Contains(text, "öße") { // its added tokens
			require.Equal(t, text, lossless.Decode(encode(t, lossless, text)))
		}
	})
}

func FuzzLoad(f *testing.F) {
	a := storedAnswers(f)
	a.Models["transparent"] = []byte(`{"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"], "unk_token": "b"}`)
	for name := range a.Models {
		a.Models[name] = a.Models["transparent"] // short seeds mutate better
	}
	for _, c := range a.Cases {
		f.Add(a.file(f, c.Name))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		tok, _, err := parse(file, nil)
		if err != nil {
			return
		}
		ids := encode(t, tok, "<s> ab é\n")
		for _, id := range ids {
			require.Less(t, id, tok.Size())
		}
		require.True(t, utf8.ValidString(tok.Decode(ids)))
	})
}
