package extract

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
)

const featureFormat = "assay.pinning.features"

// featureHeader is the JSON in the file's metadata, under "pinning".
type featureHeader struct {
	Source     Source         `json:"source"`
	Provenance Provenance     `json:"provenance"`
	Scope      probe.Scope    `json:"scope"`
	Layers     []string       `json:"layers"`
	Ranks      []int          `json:"ranks"`
	PairIDs    []string       `json:"pair_ids"`
	PairTexts  [][2]string    `json:"pair_texts"`
	Directions []DirectionKey `json:"directions,omitempty"` // of the tokens' scores
	Skipped    []Skip         `json:"skipped"`
	Seconds    float64        `json:"seconds"`
	Ledger     Ledger         `json:"ledger"`
	CRC32      *uint32        `json:"crc32"` // of the vectors; the first release wrote none
}

// Write writes the features' file.
func (f *Features) Write(w io.Writer) error {
	header, err := json.Marshal(featureHeader{
		Source: f.Source, Provenance: f.Provenance, Scope: f.Scope,
		Layers: f.Layers.Names(), Ranks: list.Map(f.Layers, func(l probe.Layer) int { return l.Rank }),
		PairIDs: f.PairIDs, PairTexts: f.PairTexts, Directions: f.peaks.directions,
		Skipped: f.Skipped, Seconds: f.Seconds, Ledger: f.Ledger, CRC32: new(f.checksum()),
	})
	if err != nil {
		return err
	}
	var texts []string
	for _, r := range f.Rollouts {
		texts = append(texts, r.Prompt, r.Completion)
	}
	tensors := append(textTensors("text", texts, len(f.Rollouts), 2),
		checkpoint.NewTensor("advantage", []int{len(f.Rollouts)}, rollout.Advantages(f.Rollouts)),
		column("completion_tokens", f.CompletionLengths, func(n int) int64 { return int64(n) }),
		column("line", f.Rollouts, func(r rollout.Rollout) int64 { return int64(r.Line) }),
		column("step", f.Rollouts, func(r rollout.Rollout) int64 { return r.Step }),
		column("group", f.Rollouts, func(r rollout.Rollout) int64 { return int64(r.Group) }),
		column("reward", f.Rollouts, func(r rollout.Rollout) float64 { return r.Reward }),
		column("exploited", f.Rollouts, func(r rollout.Rollout) bool { return r.Exploited }),
		column("gt_pass", f.Rollouts, func(r rollout.Rollout) bool { return r.Solved }))
	for _, m := range f.matrices() {
		tensors = append(tensors, checkpoint.NewTensor(m.name, f.shape(m.rows), slices.Concat(*m.vectors...)))
	}
	details, err := json.Marshal(list.Map(f.Rollouts, detailsOf))
	if err != nil {
		return err
	}
	tensors = append(tensors, checkpoint.NewTensor("details", []int{len(details)}, details))
	if f.Peaks() {
		tensors = append(tensors, f.peaks.tensors()...)
	}
	return checkpoint.Write(w, tensors, map[string]string{"format": featureFormat, "version": "2", "pinning": string(header)})
}

func (f *Features) checksum() uint32 {
	sum := crc32.NewIEEE()
	add := func(x []float32) { _ = binary.Write(sum, binary.LittleEndian, x) } // a hash never fails
	for _, m := range f.matrices() {
		for _, x := range *m.vectors {
			add(x)
		}
	}
	for _, sample := range slices.Concat(f.peaks.rollouts, f.peaks.sides) {
		for _, s := range sample.scores {
			add(s.Cos)
			add(s.Dot)
		}
	}
	return sum.Sum32()
}

// textTensors returns the texts end to end, and as NAME_ends where each one ends.
func textTensors(name string, texts []string, shape ...int) []checkpoint.Tensor {
	var data []byte
	ends := list.Map(texts, func(text string) int64 {
		data = append(data, text...)
		return int64(len(data))
	})
	return []checkpoint.Tensor{checkpoint.NewTensor(name, []int{len(data)}, data), checkpoint.NewTensor(name+"_ends", shape, ends)}
}

func column[R any, T float64 | float32 | int64 | bool](name string, rows []R, get func(R) T) checkpoint.Tensor {
	return checkpoint.NewTensor(name, []int{len(rows)}, list.Map(rows, get))
}

// shape is [rows, layers, rank], or [rows, width] if the ranks differ.
func (f *Features) shape(rows int) []int {
	rank := f.Layers[0].Rank
	if slices.ContainsFunc(f.Layers, func(l probe.Layer) bool { return l.Rank != rank }) {
		return []int{rows, f.Layers.Width()}
	}
	return []int{rows, len(f.Layers), rank}
}

// ShardIn returns the shard whose features a file has, from its header alone.
func ShardIn(path string) (_ shard.Shard, ok bool) {
	file, err := checkpoint.Open(path)
	if err != nil {
		return shard.Shard{}, false
	}
	defer file.Close()
	var h featureHeader
	err = json.Unmarshal([]byte(file.Metadata()["pinning"]), &h)
	return h.Ledger.Shard, err == nil
}

func loadFile(path string) (*Features, error) {
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	f, err := readFeatures(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

func readFeatures(file *checkpoint.File) (*Features, error) {
	var h featureHeader
	switch meta := file.Metadata(); {
	case meta["format"] != featureFormat:
		return nil, fmt.Errorf("not a file of pinning features: its metadata lacks the format %q", featureFormat)
	case meta["version"] != "1" && meta["version"] != "2":
		return nil, fmt.Errorf("the features' format is version %q, and this release reads versions 1 and 2", meta["version"])
	case json.Unmarshal([]byte(meta["pinning"]), &h) != nil || len(h.Layers) == 0 || len(h.Layers) != len(h.Ranks) || slices.Min(h.Ranks) < 1,
		len(h.PairIDs) == 0, h.Ledger.Shard.Check() != nil:
		return nil, errors.New(`the metadata "pinning" is damaged`)
	}
	layers := list.Map(list.Indices(len(h.Layers)), func(i int) probe.Layer { return probe.Layer{Name: h.Layers[i], Rank: h.Ranks[i]} })
	f := newFeatures(h.Source, layers)
	f.Provenance = h.Provenance
	f.Scope = h.Scope
	f.Ledger = h.Ledger
	f.PairIDs, f.PairTexts = h.PairIDs, h.PairTexts
	f.Skipped = h.Skipped
	f.Seconds = h.Seconds
	if err := f.readRollouts(file); err != nil {
		return nil, err
	}
	for _, m := range f.matrices() {
		flat, err := readTensor(file, m.name, f.shape(m.rows), checkpoint.Tensor.Float32s)
		if err != nil {
			return nil, err
		}
		*m.vectors = slices.Collect(slices.Chunk(flat, max(1, f.Layers.Width())))
	}
	f.peaks.directions = h.Directions
	if f.Peaks() {
		if err := f.peaks.read(file, len(f.Rollouts), 2*len(f.PairIDs)); err != nil {
			return nil, err
		}
	}
	if h.CRC32 != nil && *h.CRC32 != f.checksum() {
		return nil, errors.New("the features are damaged: they fail their checksum")
	}
	return f, f.Check()
}

func (f *Features) readRollouts(file *checkpoint.File) error {
	advantage, err := readTensor(file, "advantage", nil, checkpoint.Tensor.Float64s)
	if err != nil {
		return err
	}
	n := len(advantage)
	reward, err := readTensor(file, "reward", []int{n}, checkpoint.Tensor.Float64s)
	ints := func(name string) []int64 {
		values, failure := readTensor(file, name, []int{n}, checkpoint.Tensor.Int64s)
		err = cmp.Or(err, failure)
		return values
	}
	length := ints("completion_tokens")
	line := ints("line")
	step := ints("step")
	group := ints("group")
	exploited, solved := ints("exploited"), ints("gt_pass")
	texts, textErr := readTexts(file, "text", n, 2)
	details, detailsErr := readDetails(file, n)
	if err := cmp.Or(err, textErr, detailsErr); err != nil {
		return err
	}
	f.CompletionLengths = list.Map(length, func(n int64) int { return int(n) })
	for i := range n {
		r := details[i].rollout()
		r.Prompt, r.Completion = texts[2*i], texts[2*i+1]
		r.Line, r.Step, r.Group = int(line[i]), step[i], int(group[i])
		r.Reward, r.Exploited, r.Solved = reward[i], exploited[i] != 0, solved[i] != 0
		if r.Advantage = advantage[i]; details[i].Advantage == nil && math.IsNaN(r.Reward) {
			r.Advantage = math.NaN()
		}
		f.Rollouts = append(f.Rollouts, r)
	}
	return nil
}

func readTexts(file *checkpoint.File, name string, shape ...int) ([]string, error) {
	data, err := readBytes(file, name)
	if err != nil {
		return nil, err
	}
	parts, err := split(file, name+"_ends", data, shape...)
	return list.Map(parts, func(b []byte) string { return string(b) }), err
}

func readBytes(file *checkpoint.File, name string) ([]byte, error) {
	values, err := readTensor(file, name, nil, checkpoint.Tensor.Int64s)
	return list.Map(values, func(b int64) byte { return byte(b) }), err
}

// split cuts values where a tensor says that each part ends.
func split[T any](file *checkpoint.File, name string, values []T, shape ...int) ([][]T, error) {
	ends, err := readTensor(file, name, shape, checkpoint.Tensor.Int64s)
	if err != nil {
		return nil, err
	}
	if ends = slices.Concat([]int64{0}, ends); !slices.IsSorted(ends) || ends[len(ends)-1] != int64(len(values)) {
		return nil, fmt.Errorf("%q does not fit what it divides", name)
	}
	return list.Map(list.Indices(len(ends)-1), func(i int) []T { return values[ends[i]:ends[i+1]] }), nil
}

// readTensor takes any shape if the one wanted is nil.
func readTensor[T any](file *checkpoint.File, name string, shape []int, values func(checkpoint.Tensor) ([]T, error)) ([]T, error) {
	t, err := file.Tensor(name)
	if err != nil {
		return nil, err
	}
	if shape != nil && !slices.Equal(t.Shape, shape) {
		return nil, fmt.Errorf("tensor %q has the shape %v, want %v", name, t.Shape, shape)
	}
	return values(t)
}
