package lm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/hub"
	"github.com/assay/assay/internal/textfile"
)

// weightFiles are a model's open safetensors files.
type weightFiles struct {
	paths   []string
	files   []*checkpoint.File
	tensors map[string]storedTensor
}

type storedTensor struct {
	checkpoint.Tensor
	path string
}

func openWeights(ctx context.Context, repo *hub.Repo) (*weightFiles, error) {
	paths, err := findWeights(ctx, repo)
	if err != nil {
		return nil, err
	}
	w := &weightFiles{paths: paths, tensors: map[string]storedTensor{}}
	for _, path := range paths {
		file, err := checkpoint.Open(path)
		if err != nil {
			return nil, errors.Join(err, w.close())
		}
		w.files = append(w.files, file)
		for _, t := range file.Tensors() {
			if other, ok := w.tensors[t.Name]; ok {
				return nil, errors.Join(fmt.Errorf("%s: tensor %s is also in %s", path, t.Name, other.path), w.close())
			}
			w.tensors[t.Name] = storedTensor{t, path}
		}
	}
	return w, nil
}

// findWeights returns the one file, or the shards that the index lists.
func findWeights(ctx context.Context, repo *hub.Repo) ([]string, error) {
	single, err := repo.File(ctx, "model.safetensors")
	if !errors.Is(err, fs.ErrNotExist) {
		return []string{single}, err
	}
	indexPath, indexErr := repo.File(ctx, "model.safetensors.index.json")
	if errors.Is(indexErr, fs.ErrNotExist) {
		return nil, fmt.Errorf("no safetensors weights, in one file or with an index: %w", err)
	}
	if indexErr != nil {
		return nil, indexErr
	}
	text, err := textfile.Read(indexPath)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal([]byte(text), &index); err != nil {
		return nil, fmt.Errorf("%s: %w", indexPath, err)
	}
	if len(index.Shards) == 0 {
		return nil, fmt.Errorf("%s: weight_map lists no shards", indexPath)
	}
	paths := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for i, shard := range paths {
		if paths[i], err = repo.File(ctx, shard); err != nil {
			return nil, fmt.Errorf("%s lists the shard %s: %w", indexPath, shard, err)
		}
	}
	return paths, nil
}

// buffers matches the constants that older checkpoints store beside the weights.
var buffers = regexp.MustCompile(`\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)$`)

// match checks that the files hold exactly the tensors that the config
// describes, and gives them their names in transformers. Tied embeddings may
// be stored under either name, or both.
func (w *weightFiles) match(c *config) error {
	needs := c.needs()
	embedding, head := needs[0].name, needs[len(needs)-1].name
	left := w.tensors
	w.tensors = map[string]storedTensor{}
	for _, need := range needs {
		t, ok := left[need.name]
		if _, bare, _ := strings.Cut(need.name, "."); !ok { // as a model without its head saves it
			t, ok = left[bare]
		}
		if !ok && c.tied && need.name == embedding {
			t, ok = left[head]
		}
		switch {
		case !ok && c.tied && need.name == head:
			continue
		case !ok:
			return fmt.Errorf("%s: tensor %s is missing", strings.Join(w.paths, ", "), need.name)
		case !slices.Equal(t.Shape, need.shape):
			return fmt.Errorf("%s: tensor %s has shape %v, but config.json makes it %v", t.path, t.Name, t.Shape, need.shape)
		case !slices.Contains([]checkpoint.DType{checkpoint.BF16, checkpoint.F16, checkpoint.F32, checkpoint.F64}, t.DType):
			return fmt.Errorf("%s: tensor %s is %s, and quantised weights are %w", t.path, t.Name, t.DType, errUnsupported)
		}
		w.tensors[need.name] = t
		delete(left, t.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(left)) {
		if !buffers.MatchString(name) {
			return fmt.Errorf("%s: tensor %s has no place in the model that config.json describes", left[name].path, name)
		}
	}
	return nil
}

func (w *weightFiles) close() (err error) {
	for _, f := range w.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
