// Package embedder opens an [embed.Embedder] by name, for the example programs'
// --embedder flag.
package embedder

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/embed/bert"
	"github.com/assay/assay/embed/onnx"
)

// Options name an embedder. The zero value names the synthetic one.
type Options struct {
	// Kind is "synthetic" ([trace.WordCounts]), "local" (package bert), "onnx" or "api".
	Kind string

	// Model is a folder or a name on the Hub, or the provider's name for it.
	// Each kind has a default.
	Model     string
	MaxTokens int

	// For "api", Provider is "openai" (the default), "cohere", "huggingface" or
	// "mock", which serves the synthetic vectors in OpenAI's format on a loopback port.
	Provider    string
	URL         string // another server that speaks the provider's format
	KeyVariable string // the environment variable that holds the key

	// Progress, if set, is called as a file downloads, with counts of bytes.
	Progress func(done, total int)
}

// AddFlags defines a flag for each option.
func (o *Options) AddFlags(f *pflag.FlagSet) {
	f.StringVar(&o.Kind, "embedder", o.Kind, "synthetic, local, onnx or api")
	f.StringVar(&o.Model, "embed-model", o.Model, "a model's folder or name (default MiniLM, or the provider's)")
	f.IntVar(&o.MaxTokens, "embed-max-tokens", 0, "where the model cuts a text (default its own setting, or a guess for a service)")
	f.StringVar(&o.Provider, "embed-provider", cmp.Or(o.Provider, "openai"), "openai, cohere, huggingface or mock")
	f.StringVar(&o.KeyVariable, "embed-api-key-var", o.KeyVariable, "environment `variable` with the key (default the provider's usual one, for its own service only)")
	f.StringVar(&o.URL, "embed-url", o.URL, "`URL` of another server with the provider's format")
}

// Given returns those of the flags that were given, as arguments for another
// program, and always the kind, since a threshold holds for one embedder alone. A URL may hold a key, so a placeholder stands for it.
func Given(f *pflag.FlagSet) (args []string) {
	for _, name := range []string{"embedder", "embed-model", "embed-max-tokens", "embed-provider", "embed-api-key-var"} {
		if f.Changed(name) || name == "embedder" {
			args = append(args, "--"+name, f.Lookup(name).Value.String())
		}
	}
	if f.Changed("embed-url") {
		args = append(args, "--embed-url", "URL")
	}
	return args
}

// Open returns the embedder, and a function that releases it.
func Open(ctx context.Context, opts Options) (e embed.Embedder, release func(), err error) {
	release = func() {}
	service := embed.ServiceOptions{Model: opts.Model, URL: opts.URL, KeyVariable: opts.KeyVariable, MaxTokens: opts.MaxTokens}
	switch {
	case opts.Kind == "" || opts.Kind == "synthetic":
		e = trace.WordCounts{}
	case opts.Kind == "local":
		e, err = bert.Load(ctx, opts.Model, bert.Options{MaxTokens: opts.MaxTokens, Progress: opts.Progress})
	case opts.Kind == "onnx":
		var model *onnx.Model
		model, err = onnx.Load(ctx, opts.Model, onnx.Options{MaxTokens: opts.MaxTokens, Progress: opts.Progress})
		e = model
		release = func() { _ = model.Close() } // its work is done
	case opts.Kind != "api":
		err = fmt.Errorf("embedder is %q, want synthetic, local, onnx or api", opts.Kind)
	case opts.Provider == "" || opts.Provider == "openai":
		e, err = embed.NewOpenAI(service)
	case opts.Provider == "cohere":
		e, err = embed.NewCohere(service)
	case opts.Provider == "huggingface":
		e, err = embed.NewHuggingFace(service)
	case opts.Provider == "mock":
		e, release, err = startMock()
	default:
		err = fmt.Errorf("embed-provider is %q, want openai, cohere, huggingface or mock", opts.Provider)
	}
	if err != nil {
		return nil, nil, err
	}
	return e, release, nil
}

func startMock() (embed.Embedder, func(), error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	service, err := embed.NewOpenAI(embed.ServiceOptions{URL: "http://" + listener.Addr().String(), Key: "mock", MaxTokens: math.MaxInt})
	if err != nil {
		_ = listener.Close()
		return nil, nil, err
	}
	server := &http.Server{Handler: http.HandlerFunc(serveMock), ReadTimeout: 30 * time.Second}
	go func() { _ = server.Serve(listener) }() // a failure shows as the client's error
	return service, func() { _ = server.Close() }, nil
}

func serveMock(w http.ResponseWriter, r *http.Request) {
	var request struct{ Input []string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64<<20)).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	vectors, _ := trace.WordCounts{}.Embed(r.Context(), request.Input) // it never fails
	data := make([]map[string]any, len(vectors))
	for i, vector := range vectors {
		data[i] = map[string]any{"object": "embedding", "index": i, "embedding": vector}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"object": "list", "data": data}) // the client has gone
}
