// Package embedtest holds the local embedders to the vectors that
// sentence-transformers gave, in testdata/make_models.py. Its paths are
// relative to embed/bert and embed/onnx.
package embedtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/vec"
)

// A Case is a tiny model with some of its files replaced, and what it gives.
type Case struct {
	Name, Model string
	Files       map[string]json.RawMessage
	Texts       []string
	Vectors     [][]float32
}

// Cases returns those of the tiny models. The first is plain "bert".
func Cases(t *testing.T) []Case { return read(t, "expected.json") }

// MiniLMs returns the cases of the real English and multilingual models, or
// skips the test if it may not download.
func MiniLMs(t *testing.T) []Case {
	if os.Getenv("ASSAY_TEST_DOWNLOAD") != "1" {
		t.Skip("set ASSAY_TEST_DOWNLOAD=1 to download")
	}
	return read(t, "minilm.json")
}

func read(t *testing.T, name string) []Case {
	data, err := os.ReadFile(filepath.Join("..", "testdata", name))
	require.NoError(t, err)
	var file struct {
		Texts []string
		Cases []Case
	}
	require.NoError(t, json.Unmarshal(data, &file))
	for i := range file.Cases {
		file.Cases[i].Texts = file.Texts
	}
	return file.Cases
}

// Folder returns a copy of the case's model that the test may change.
func (c Case) Folder(t *testing.T) string {
	folder := filepath.Join(t.TempDir(), "my modèl")
	require.NoError(t, os.CopyFS(folder, os.DirFS(filepath.Join("..", "testdata", c.Model))))
	for name, data := range c.Files {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), data, 0o600))
	}
	return folder
}

// Check wants each unit vector within 1e-5 of Python's, which is a cosine
// within 1e-10 of 1.
func (c Case) Check(t *testing.T, e embed.Embedder) {
	t.Helper()
	vectors, err := e.Embed(t.Context(), c.Texts)
	require.NoError(t, err)
	require.Len(t, vectors, len(c.Texts))
	for i, want := range c.Vectors {
		assert.Less(t, vec.RelativeError(want, vectors[i]), 1e-5, "%.30q", c.Texts[i])
	}
}
