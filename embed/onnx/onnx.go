// Package onnx runs a sentence model on ONNX Runtime.
//
// It takes models that embed/bert does not, such as MPNet, but it needs cgo and
// ONNX Runtime 1.24 or later as a shared library, which is loaded at run time.
// The vectors are those of sentence-transformers, scaled to unit length.
// Downloads share Python's cache.
package onnx

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/assay/assay/embed/internal/sentence"
)

// ErrNoRuntime reports that ONNX Runtime cannot be used: the library was not
// found or is too old, or the program was built without cgo.
var ErrNoRuntime = errors.New("ONNX Runtime is not available")

// Options configure [Load]. The zero value is ready to use.
type Options struct {
	// Library is the path of libonnxruntime.so, libonnxruntime.dylib or
	// onnxruntime.dll. It defaults to $ORT_DYLIB_PATH, and then to the library
	// of the active conda environment or of the system. A process loads the
	// runtime once, so only the first model's choice counts.
	Library string

	Threads   int // 0 means all cores
	MaxTokens int // a longer text is cut; 0 means the model's own setting, 256 for MiniLM

	// Progress, if set, is told of each download, in bytes.
	Progress func(done, total int)
}

// A Model is an embed.Embedder. It is safe for concurrent use.
type Model struct {
	pipeline *sentence.Pipeline

	mu    sync.RWMutex
	graph graph // nil once closed
}

// A graph is a model file that the runtime has loaded.
type graph interface {
	run(ctx context.Context, sequences [][]int) (states [][]float32, err error)
	close() error
}

// Load reads a model from a folder, or else from the Hub, and runs its
// model.onnx or onnx/model.onnx. A name without an owner is one of
// sentence-transformers', and "" is all-MiniLM-L6-v2, for which Xenova's export
// is fetched. Close the model to release the runtime's memory.
func Load(ctx context.Context, nameOrFolder string, opts Options) (*Model, error) {
	const maxThreads = 4096
	if opts.Threads < 0 || opts.Threads > maxThreads {
		return nil, fmt.Errorf("%d threads: want 1 to %d, or 0 for all cores", opts.Threads, maxThreads)
	}
	if err := startRuntime(opts.Library); err != nil {
		return nil, err
	}
	name := sentence.FullName(nameOrFolder)
	if name == sentence.MiniLM {
		name = "Xenova/all-MiniLM-L6-v2"
	}
	pipeline, err := sentence.Open(ctx, name, opts.MaxTokens, opts.Progress)
	if err != nil {
		return nil, err
	}
	path, err := pipeline.File(ctx, "model.onnx")
	if errors.Is(err, fs.ErrNotExist) {
		path, err = pipeline.File(ctx, "onnx/model.onnx")
	}
	if err != nil {
		return nil, err
	}
	g, err := openGraph(path, opts.Threads, pipeline.Config.Padding)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Model{pipeline: pipeline, graph: g}, nil
}

// Embed returns a unit vector for each text.
func (m *Model) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.graph == nil {
		return nil, errors.New("onnx: the model is closed")
	}
	// One more run costs about as much as this padding does.
	return m.pipeline.Embed(ctx, texts, sentence.Limits{Tokens: 1024, Padding: 24}, m.graph.run)
}

// Close waits for the calls in progress, and releases the model.
func (m *Model) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.graph == nil {
		return nil
	}
	defer func() { m.graph = nil }()
	return m.graph.close()
}

// CheckText serves [embed.CheckText].
func (m *Model) CheckText(text string) error { return m.pipeline.CheckText(text) }

// Fingerprint is a digest of the model's files, which it reads again, and of MaxTokens.
func (m *Model) Fingerprint() (string, error) { return m.pipeline.Fingerprint() }
