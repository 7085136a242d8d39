package tokenizer

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"hash/crc32"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/hub"
)

// answers is a file that testdata/make_cases.py wrote.
type answers struct {
	Texts  []string
	Models map[string]json.RawMessage
	Cases  []struct {
		Name      string
		File      map[string]any // a tokenizer.json, whose model may name one of Models; nil for the Hub's
		IDs       [][]int
		Checksums []uint32 // of the ids
		Decoded   []string
		Reversed  []string // decoded from the ids in reverse, which breaks characters up
	}
}

func storedAnswers(t testing.TB) (a answers) {
	readJSON(t, "testdata/cases.json", &a)
	return a
}

func (a answers) file(t testing.TB, name string) []byte {
	t.Helper()
	for _, c := range a.Cases {
		if c.Name == name {
			if model, ok := c.File["model"].(string); ok {
				c.File["model"] = a.Models[model]
			}
			data, err := json.Marshal(c.File)
			require.NoError(t, err)
			return data
		}
	}
	require.FailNow(t, "no such case", name)
	return nil
}

func (a answers) tokenizer(t testing.TB, name string) *Tokenizer {
	t.Helper()
	tok, _, err := parse(a.file(t, name), nil)
	require.NoError(t, err)
	return tok
}

func TestEveryComponentAgreesWithPython(t *testing.T) {
	a := storedAnswers(t)
	for _, c := range a.Cases {
		t.Run(c.Name, func(t *testing.T) {
			tok := a.tokenizer(t, c.Name)
			for i, text := range a.Texts {
				ids := encode(t, tok, text)
				assert.Equal(t, c.Decoded[i], tok.Decode(ids), "%+q", text)
				if c.IDs != nil {
					assert.Equal(t, c.IDs[i], ids, "%+q", text)
					slices.Reverse(ids)
					assert.Equal(t, c.Reversed[i], tok.Decode(ids), "%+q", text)
				}
			}
		})
	}
}

var sweepFile = flag.String("sweep", "testdata/hub.json", "a `file` from testdata/make_cases.py")

func TestPublishedTokenizersAgreeWithPython(t *testing.T) {
	if os.Getenv("ASSAY_TEST_DOWNLOAD") != "1" {
		t.Skip("set ASSAY_TEST_DOWNLOAD=1 to download")
	}
	var a answers
	readJSON(t, *sweepFile, &a)
	for _, c := range a.Cases {
		t.Run(c.Name, func(t *testing.T) {
			var tok *Tokenizer
			if c.File == nil {
				tok = loadAlone(t, onHub(t, c.Name))
			} else {
				tok = a.tokenizer(t, c.Name)
			}
			for i, text := range a.Texts {
				assert.Equal(t, c.Checksums[i], checksum(encode(t, tok, text), ""), "text %d: %+.40q", i, text)
			}
		})
	}
}

func checksum(ids []int, text string) uint32 {
	var data []byte
	for _, id := range ids {
		data = binary.LittleEndian.AppendUint32(data, uint32(id))
	}
	return crc32.ChecksumIEEE(append(data, text...))
}

func onHub(t *testing.T, name string) Folder {
	repo, err := hub.Open(name, hub.Options{})
	require.NoError(t, err)
	return func(file string) (string, error) { return repo.File(t.Context(), file) }
}

// loadAlone is Tokenizer.from_file.
func loadAlone(t *testing.T, folder Folder) *Tokenizer {
	t.Helper()
	path, err := folder("tokenizer.json")
	require.NoError(t, err)
	tok, err := Load(path)
	require.NoError(t, err)
	return tok
}

func encode(t testing.TB, tok *Tokenizer, text string) []int {
	t.Helper()
	ids, err := tok.Encode(text)
	require.NoError(t, err)
	return ids
}

func readJSON(t testing.TB, path string, into any) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, into))
}
