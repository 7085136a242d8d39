package probe

import (
	"fmt"
	"slices"
)

// A Scope says what to read from a model. The less it asks for, the less work
// a pass does. The zero value reads both features of every adapted layer.
type Scope struct {
	Site Site `json:"site,omitempty"`
	Read Kind `json:"read,omitempty"`

	// Blocks picks the model's blocks, counted from 0. Nil means all.
	Blocks []int `json:"blocks,omitempty"`
}

// A Site is a place in a model where features are read.
type Site string

// The sites.
const (
	// Adapter is each adapted layer's bottleneck. It is the zero value's meaning.
	Adapter Site = "adapter"

	// Residual is each block's output, the last one's before the final norm.
	// The layers are then the blocks, and their rank is the hidden size. Act is
	// the output's mean over the scored positions, and Grad the loss's gradient
	// for it, summed over all positions.
	Residual Site = "residual"
)

// A Kind says which of the two features are read.
type Kind string

// The kinds.
const (
	Both Kind = "both" // also the zero value's meaning
	Act  Kind = "act"  // needs no backward pass and no logits, so there is no loss
	Grad Kind = "grad"
)

// Check reports what is wrong with the scope, whatever the model.
func (s Scope) Check() error {
	switch {
	case !slices.Contains([]Site{"", Adapter, Residual}, s.Site):
		return fmt.Errorf("the site is %q, want adapter or residual", s.Site)
	case !slices.Contains([]Kind{"", Both, Act, Grad}, s.Read):
		return fmt.Errorf("cannot read %q, want act, grad or both", s.Read)
	case len(s.Blocks) > 0 && slices.Min(s.Blocks) < 0:
		return fmt.Errorf("there is no block %d: they are counted from 0", slices.Min(s.Blocks))
	}
	return nil
}
