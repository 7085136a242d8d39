package checkpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/ondisk"
)

// A score also depends on what lies outside its step's folder: the data, an
// adapter's base model, and the evaluator's files.

// A namedFile is one of an evaluator's.
type namedFile struct {
	Name   string `json:"name"` // as its command has it
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

// A memo has the digests of files that many steps share, for as long as their size and time stay.
type memo struct{ sums sync.Map }

// sha256 returns "" for what is no regular file.
func (m *memo) sha256(ctx context.Context, path string) (string, error) {
	info, absent := os.Stat(path)
	if absent != nil || !info.Mode().IsRegular() {
		return "", nil //nolint:nilerr // what is not there has no digest
	}
	key := fmt.Sprint(absolute(path), info.Size(), info.ModTime().UnixNano())
	if sum, known := m.sums.Load(key); known {
		return sum.(string), nil
	}
	sum, err := digest.File(ctx, path)
	if err == nil && info.Size() > 1<<20 { // a small file can change twice within its clock's tick
		m.sums.Store(key, sum)
	}
	return sum, err
}

// baseOf returns the model that a frozen adapter names, and "" for whole weights.
func baseOf(weights string) string {
	if text, config, _ := readObject(filepath.Join(filepath.Dir(weights), adapterConfig)); config != nil {
		return peftBase(text)
	}
	file, err := Open(weights)
	if err != nil {
		return ""
	}
	defer file.Close()
	if !isTwoBlock(file.tensors) {
		return ""
	}
	if cfg, err := jsonl.Parse([]byte(file.metadata["cfg"])); err == nil && cfg.Has("model") {
		return cfg.String("model")
	}
	return file.metadata["model"]
}

// base returns a digest of a model's files, or its commit on the Hub. It is "" if the model is not on this machine.
func (m *memo) base(ctx context.Context, model string) (string, error) {
	dir := baseFolder(model)
	if dir == "" {
		return "", nil
	}
	if dir != model {
		return filepath.Base(dir), nil
	}
	names := slices.Concat(matching(dir, "model*.safetensors*", "pytorch_model*.bin*"), modelFilesIn(dir))
	all := sha256.New()
	for _, name := range names {
		sum, err := m.sha256(ctx, filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		fmt.Fprintln(all, sum, name)
	}
	return fmt.Sprintf("%x", all.Sum(nil)), nil
}

// checkInputs reports one that has changed since s was scored. One that has gone, as when a run is moved, is passed over.
// If rerun is set, the evaluator's files are those that its command would find from here.
func (s *Selection) checkInputs(ctx context.Context, m *memo, rerun bool) error {
	stale := func(what string) error {
		return fmt.Errorf("%s has changed since step %d was scored: remove each %s in %s, to score the steps again",
			what, s.Step, filepath.Join(stepPrefix+"N", selectionFile), filepath.Dir(filepath.Dir(s.Checkpoint)))
	}
	if model := baseOf(s.Checkpoint); s.record.Base != "" {
		if now, err := m.base(ctx, model); err != nil || cmp.Or(now, s.record.Base) != s.record.Base {
			return cmp.Or(err, stale("the base model "+model))
		}
	}
	for _, f := range s.record.EvaluatorFiles {
		if rerun && ondisk.IsFile(f.Name) {
			f.Path = f.Name
		}
		if now, err := m.sha256(ctx, f.Path); err != nil || cmp.Or(now, f.SHA256) != f.SHA256 {
			return cmp.Or(err, stale("the evaluator's file "+f.Path))
		}
	}
	if s.record.Data == "" || rerun {
		return nil
	}
	if now, absent := OpenData(s.record.Data); absent == nil && differing(s.record.DataSHA256, now.sha256) != "" {
		return stale("the data in " + s.record.Data)
	}
	return nil
}

// otherEvaluatorFile returns a file that both steps' evaluators name, and that differed.
func (s *Selection) otherEvaluatorFile(other *Selection) string {
	for _, f := range s.record.EvaluatorFiles {
		if slices.ContainsFunc(other.record.EvaluatorFiles, func(g namedFile) bool { return f.Name == g.Name && f.SHA256 != g.SHA256 }) {
			return f.Name
		}
	}
	return ""
}
