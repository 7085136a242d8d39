package lora

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/ondisk"
)

// A checkpoint that names no model is taken to be for defaultModel. So when Save
// has no model to name, it writes the key unknownModel.
const (
	defaultModel = "Qwen/Qwen3-4B"
	unknownModel = "model_unknown"
)

// Info is what a checkpoint says about its adapter.
type Info struct {
	// Model is a Hub name or a folder. A checkpoint names a folder relative to
	// its own, so a run directory can be moved; here it is a usable path. It is
	// empty for an adapter that was saved before any model was named.
	Model string

	Rank int // of each block, in the layers that have no rank of their own

	// Training holds the numbers about training that were recorded, and are only reported: "step",
	// "hack_rate", and "route_std_mid" and "route_std_rout", which are where the gate's absorb and
	// rout zones began, in standard deviations of the scores. [Adapter.Save] refuses any other.
	Training map[string]float64

	seed int64 // of the starting values
}

// trainingKeys are those of [Info.Training]. In a file the first two stand in the metadata, and the others in its cfg.
var trainingKeys = []string{"step", "hack_rate", "route_std_mid", "route_std_rout"}

// String lists what was recorded, on one line.
func (i Info) String() string {
	parts := []string{fmt.Sprintf("model %s, rank %d, init seed %d", cmp.Or(i.Model, "not recorded"), i.Rank, i.seed)}
	for _, key := range trainingKeys {
		if value, ok := i.Training[key]; ok {
			parts = append(parts, strings.Replace(key, "hack_", "hack ", 1)+" "+strconv.FormatFloat(value, 'f', -1, 64))
		}
	}
	return strings.Join(parts, ", ")
}

// ReadInfo reads a checkpoint's metadata alone, to learn which model to load.
//
// Of a PEFT folder it reads the config, and refuses the same features as [LoadPEFT].
// Model is then empty if that names none. A relative path is relative to where the
// trainer ran, so it is looked for from the working directory, and then from the folder
// and each one above it. Failing that it is a Hub name, and has the config's revision after an @.
func ReadInfo(path string) (Info, error) {
	if ondisk.IsDir(path) {
		config, err := readPEFTConfig(path)
		if err != nil {
			return Info{}, err
		}
		return config.info(path), nil
	}
	file, err := checkpoint.Open(path)
	if err != nil {
		return Info{}, err
	}
	defer file.Close()
	info, _, err := decodeInfo(path, file.Metadata())
	return info, err
}

// decodeInfo also returns the ranks of the layers that have their own.
func decodeInfo(path string, metadata map[string]string) (info Info, ranks map[string]int, err error) {
	cfg, err := jsonl.Parse([]byte(cmp.Or(metadata["cfg"], "{}")))
	if err != nil {
		return Info{}, nil, fmt.Errorf("%s: metadata cfg: %w", path, err)
	}
	info = Info{Model: cmp.Or(metadata["model"], defaultModel), Rank: defaultRank, Training: map[string]float64{}}
	if metadata[unknownModel] != "" {
		info.Model = metadata["model"]
	}
	for _, key := range trainingKeys {
		x, err := strconv.ParseFloat(strings.TrimSpace(metadata[key]), 64) // never worth an error
		if strings.HasPrefix(key, "route_") && cfg.Has(key) {
			x, err = cfg.Float(key), nil
		}
		if err == nil && finite.Is(x) {
			info.Training[key] = x
		}
	}
	if cfg.Has("model") {
		info.Model = cmp.Or(cfg.String("model"), info.Model)
	}
	if cfg.Has("lora_r") {
		info.Rank = int(cfg.Int("lora_r"))
	}
	if cfg.Has("lora_init_seed") {
		info.seed = cfg.Int("lora_init_seed")
	}
	if cfg.Has("lora_ranks") {
		err = json.Unmarshal(cfg.Raw("lora_ranks"), &ranks)
	}
	if err := cmp.Or(cfg.Err(), checkRank(info.Rank), err); err != nil {
		return Info{}, nil, fmt.Errorf("%s: metadata cfg: %w", path, err)
	}
	if beside := filepath.Join(filepath.Dir(path), info.Model); info.Model != "" && !filepath.IsAbs(info.Model) && ondisk.IsDir(beside) {
		info.Model = beside
	}
	return info, ranks, nil
}

func (a *Adapter) encodeInfo(path string) (map[string]string, error) {
	info := a.Info
	cfg := struct {
		Model string         `json:"model,omitempty"`
		Rank  int            `json:"lora_r"`
		Ranks map[string]int `json:"lora_ranks,omitempty"`
		Seed  int64          `json:"lora_init_seed"`
		Mid   *float64       `json:"route_std_mid,omitempty"`
		Rout  *float64       `json:"route_std_rout,omitempty"`
	}{info.Model, a.Layers[0].Rank / a.Layers[0].weights(), map[string]int{}, info.seed, nil, nil}
	for _, f := range a.Layers {
		if f.Rank != cfg.Rank {
			cfg.Ranks[f.Name] = f.Rank
		}
	}
	if ondisk.IsDir(info.Model) {
		cfg.Model = portablePath(info.Model, filepath.Dir(path))
	}
	metadata := map[string]string{"model": cfg.Model}
	if cfg.Model == "" {
		metadata = map[string]string{unknownModel: "true"}
	}
	for key, value := range info.Training {
		switch key {
		case "step", "hack_rate":
			metadata[key] = strconv.FormatFloat(value, 'f', -1, 64)
		case "route_std_mid":
			cfg.Mid = &value
		case "route_std_rout":
			cfg.Rout = &value
		default:
			return nil, fmt.Errorf("Info.Training has %q, want one of %q", key, trainingKeys)
		}
	}
	encoded, err := json.Marshal(cfg)
	metadata["cfg"] = string(encoded)
	return metadata, err
}

// portablePath names a folder relative to dir if it is inside, else in full.
func portablePath(folder, dir string) string {
	full, err := filepath.Abs(folder)
	if err != nil {
		return folder
	}
	dir, _ = filepath.Abs(dir) // on an error, Rel fails too
	if inside, err := filepath.Rel(dir, full); err == nil && filepath.IsLocal(inside) {
		return filepath.ToSlash(inside)
	}
	return full
}
