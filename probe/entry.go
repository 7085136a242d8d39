package probe

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/assay/assay/checkpoint"
)

// An entry is a stored reading. Its exported fields are the JSON in its file's metadata.
type entry struct {
	Loss             float64
	Positions, Start int
	Warnings         []string
	Took             time.Duration
	Only             Kind `json:",omitempty"`
	Directions       int  `json:",omitempty"`

	features []float32 // Grad, then Act
	scores   []float32 // each direction's Cos, then its Dot
}

func newEntry(r Reading, took time.Duration) *entry {
	e := &entry{Loss: r.Loss, Positions: r.Positions, Start: r.Start, Warnings: r.Warnings, Took: took, Directions: len(r.Scores)}
	e.features = slices.Concat(r.Grad, r.Act)
	if r.Grad == nil {
		e.Only = Act
	} else if r.Act == nil {
		e.Only = Grad
	}
	for _, s := range r.Scores {
		e.scores = append(append(e.scores, s.Cos...), s.Dot...)
	}
	return e
}

// rows counts the features that are held: one of Grad and Act, or both.
func (e *entry) rows() int {
	if e.Only == "" {
		return 2
	}
	return 1
}

func (e *entry) reading() Reading {
	r := Reading{Loss: e.Loss, Positions: e.Positions, Start: e.Start, Warnings: e.Warnings}
	width := len(e.features) / e.rows()
	if e.Only != Act {
		r.Grad = e.features[:width:width]
	}
	if e.Only != Grad {
		r.Act = e.features[len(e.features)-width:]
	}
	for i := range e.Directions {
		n := len(e.scores) / e.Directions / 2
		r.Scores = append(r.Scores, TokenScores{Cos: e.scores[2*i*n:][:n:n], Dot: e.scores[(2*i+1)*n:][:n:n]})
	}
	return r
}

func (e *entry) checksum(header string) string {
	data, _ := binary.Append([]byte(header), binary.LittleEndian, slices.Concat(e.features, e.scores)) // floats always encode
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(data))
}

func (e *entry) save(path string) error {
	header, err := json.Marshal(e)
	if err != nil {
		return err
	}
	tensors := []checkpoint.Tensor{checkpoint.NewTensor("features", []int{e.rows(), len(e.features) / e.rows()}, e.features)}
	if e.Directions > 0 {
		tensors = append(tensors, checkpoint.NewTensor("scores", []int{e.Directions, 2, len(e.scores) / e.Directions / 2}, e.scores))
	}
	return checkpoint.Save(path, tensors, map[string]string{"reading": string(header), "crc32": e.checksum(string(header))})
}

// loadEntry returns nil if the entry is missing or damaged. Either way it is made again.
func loadEntry(path string, width int) *entry {
	file, err := checkpoint.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	values := func(name string) []float32 {
		tensor, err := file.Tensor(name)
		if err != nil {
			return nil
		}
		values, _ := tensor.Float32s() // an error leaves no values, which the checks below refuse
		return values
	}
	e := &entry{features: values("features"), scores: values("scores")}
	metadata := file.Metadata()
	if json.Unmarshal([]byte(metadata["reading"]), e) != nil || len(e.features) != e.rows()*width {
		return nil
	}
	// The first release wrote the reading alone, with no checksum.
	if len(metadata) > 1 && metadata["crc32"] != e.checksum(metadata["reading"]) {
		return nil
	}
	return e
}
