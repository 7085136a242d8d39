package lora

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/ondisk"
)

// SavePEFT writes the adapter into a folder that Hugging Face's PEFT can load,
// with the same output. Neither file takes its name until both are on disk.
//
// PEFT has no frozen term, so the export holds the factors of (B − B0) A + B0 (A − A0),
// in which a block of rank r has rank 2r. Components that are zero are left
// out: an ablated adapter has rank 2r rather than 4r, and one from [LoadPEFT]
// has its own rank again. The blocks cannot be told apart afterwards.
func (a *Adapter) SavePEFT(dir string) error {
	if err := a.validate(); err != nil {
		return err
	}
	var tensors []checkpoint.Tensor
	ranks := make([]int, len(a.Layers))
	for i, f := range a.Layers {
		down, up := f.compactUpdate()
		if !finite.All(down) || !finite.All(up) {
			return fmt.Errorf("layer %s holds NaN or infinity", f.Name)
		}
		ranks[i] = len(down) / f.In
		tensors = append(tensors,
			checkpoint.NewTensor(peftPrefix+f.Name+".lora_A.weight", []int{ranks[i], f.In}, down),
			checkpoint.NewTensor(peftPrefix+f.Name+".lora_B.weight", []int{f.Out, ranks[i]}, up))
	}

	var files atomicfile.Set
	defer files.Discard()
	if err := files.Add(filepath.Join(dir, peftWeightsFile), func(w io.Writer) error {
		return checkpoint.Write(w, tensors, map[string]string{"format": "pt"})
	}); err != nil {
		return err
	}
	if err := files.Add(filepath.Join(dir, peftConfigFile), func(w io.Writer) error {
		return a.writePEFTConfig(w, ranks)
	}); err != nil {
		return err
	}
	return files.Commit()
}

// compactUpdate is [Factors.update] without the components, each a row of down
// and a column of up, whose product is zero.
func (f *Factors) compactUpdate() (down, up []float32) {
	allDown, allUp := f.update()
	width := 4 * f.Rank
	var kept []int
	for k := range width {
		writes := false
		for at := k; at < len(allUp) && !writes; at += width {
			writes = allUp[at] != 0
		}
		if writes && !allZero(allDown[k*f.In:][:f.In]) {
			kept = append(kept, k)
		}
	}
	if kept == nil {
		kept = []int{0} // PEFT has no rank 0
	}
	for _, k := range kept {
		down = append(down, allDown[k*f.In:][:f.In]...)
	}
	for row := range slices.Chunk(allUp, width) {
		for _, k := range kept {
			up = append(up, row[k])
		}
	}
	return down, up
}

// writePEFTConfig makes each layer's alpha equal to its rank, so that its scale is 1.
func (a *Adapter) writePEFTConfig(w io.Writer, ranks []int) error {
	rank := slices.Max(ranks)
	others := map[string]int{}
	var targets []string
	for i, f := range a.Layers {
		targets = append(targets, f.Name)
		if ranks[i] != rank {
			others["^"+regexp.QuoteMeta(f.Name)] = ranks[i]
		}
	}
	config := map[string]any{
		"peft_type":               "LORA",
		"task_type":               "CAUSAL_LM",
		"base_model_name_or_path": a.Info.Model,
		"target_modules":          targets,
		"fan_in_fan_out":          gpt2Layer.MatchString(targets[0]),
		"r":                       rank,
		"lora_alpha":              rank,
		"rank_pattern":            others,
		"alpha_pattern":           others,
	}
	if name, revision, ok := strings.Cut(a.Info.Model, "@"); ok && !filepath.IsAbs(name) && !ondisk.IsDir(a.Info.Model) {
		config["base_model_name_or_path"] = name
		config["revision"] = revision
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(config)
}
