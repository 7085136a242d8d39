//go:build cgo

package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	ort "github.com/yalue/onnxruntime_go"
)

// starting guards the binding's one environment, which lasts as long as the process.
var starting sync.Mutex

func startRuntime(library string) error {
	starting.Lock()
	defer starting.Unlock()
	if ort.IsInitialized() {
		return nil
	}
	var failures []error
	for _, path := range libraryPaths(library) {
		ort.SetSharedLibraryPath(path)
		err := ort.InitializeEnvironment(ort.WithLogLevelFatal()) // or it prints the errors that it returns
		if err == nil {
			return nil
		}
		failures = append(failures, err)
	}
	return fmt.Errorf("%w: set ORT_DYLIB_PATH to the library, version 1.24 or later: %w", ErrNoRuntime, errors.Join(failures...))
}

func libraryPaths(chosen string) (paths []string) {
	if chosen = cmp.Or(chosen, os.Getenv("ORT_DYLIB_PATH")); chosen != "" {
		return []string{chosen}
	}
	folder, name := "lib", "libonnxruntime.so.1"
	switch runtime.GOOS {
	case "darwin":
		name = "libonnxruntime.dylib"
	case "windows":
		folder, name = `Library\bin`, "onnxruntime.dll"
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		paths = append(paths, filepath.Join(prefix, folder, name))
	}
	return append(paths, name)
}

type session struct {
	ort     *ort.DynamicAdvancedSession
	inputs  []string
	padding int64
}

func openGraph(path string, threads, padding int) (graph, error) {
	options, err := ort.NewSessionOptions()
	if err != nil {
		return nil, err
	}
	defer options.Destroy() //nolint:errcheck // it fails only when called twice
	// Left to itself, the runtime counts the host's cores even in a container.
	if err := options.SetIntraOpNumThreads(cmp.Or(threads, runtime.GOMAXPROCS(0))); err != nil {
		return nil, err
	}
	inputs, outputs, err := ort.GetInputOutputInfoWithOptions(path, options)
	if err != nil {
		return nil, err
	}
	s := &session{padding: int64(padding)}
	for _, input := range inputs {
		if !slices.Contains([]string{"input_ids", "attention_mask", "token_type_ids"}, input.Name) {
			return nil, fmt.Errorf("the input %q is not supported", input.Name)
		}
		s.inputs = append(s.inputs, input.Name)
	}
	if !slices.Contains(s.inputs, "input_ids") || !slices.Contains(s.inputs, "attention_mask") {
		return nil, errors.New("the graph must take input_ids and attention_mask")
	}
	states := slices.IndexFunc(outputs, func(o ort.InputOutputInfo) bool { return len(o.Dimensions) == 3 && o.Name != "logits" })
	if states < 0 {
		return nil, errors.New("the graph has no output of hidden states [batch, tokens, width]")
	}
	s.ort, err = ort.NewDynamicAdvancedSession(path, s.inputs, []string{outputs[states].Name}, options)
	return s, err
}

func (s *session) run(_ context.Context, sequences [][]int) (states [][]float32, err error) {
	batch, length := len(sequences), len(sequences[0])
	ids := slices.Repeat([]int64{s.padding}, batch*length)
	mask := make([]int64, batch*length)
	for i, sequence := range sequences {
		for j, id := range sequence {
			ids[i*length+j] = int64(id)
			mask[i*length+j] = 1
		}
	}
	data := map[string][]int64{"input_ids": ids, "attention_mask": mask, "token_type_ids": make([]int64, batch*length)}

	values := make([]ort.Value, len(s.inputs)+1) // the last is the output
	defer func() {
		for _, value := range values {
			if value != nil {
				err = errors.Join(err, value.Destroy())
			}
		}
	}()
	for i, name := range s.inputs {
		tensor, err := ort.NewTensor(ort.NewShape(int64(batch), int64(length)), data[name])
		if err != nil {
			return nil, err
		}
		values[i] = tensor
	}
	if err := s.ort.Run(values[:len(s.inputs)], values[len(s.inputs):]); err != nil {
		return nil, err
	}
	output, ok := values[len(s.inputs)].(*ort.Tensor[float32])
	if !ok {
		return nil, errors.New("the graph's hidden states are not float32")
	}
	shape := output.GetShape()
	if len(shape) != 3 || shape[0] != int64(batch) || shape[1] != int64(length) || shape[2] == 0 {
		return nil, fmt.Errorf("the graph returned the shape %v for %d texts of %d tokens", shape, batch, length)
	}
	width := int(shape[2])
	for i, sequence := range sequences {
		states = append(states, slices.Clone(output.GetData()[i*length*width:][:len(sequence)*width]))
	}
	return states, nil
}

func (s *session) close() error { return s.ort.Destroy() }
