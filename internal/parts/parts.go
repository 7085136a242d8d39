// Package parts takes a sample's tokens apart at their breaks, and puts them together again.
package parts

import (
	"fmt"
	"slices"
)

// tokens has the fields of probe.Tokens, whose package imports this one.
type tokens = struct {
	IDs    []int
	Scored []bool
	Breaks []int `json:",omitempty"`
}

// Split returns the parts of a sample, which share its memory.
func Split[T ~tokens](sample T) (parts []T, _ error) {
	t, from := tokens(sample), 0
	if len(t.Scored) != len(t.IDs) {
		return nil, fmt.Errorf("the mask has %d values for %d tokens", len(t.Scored), len(t.IDs))
	}
	for _, to := range t.Breaks {
		if to <= from || to >= len(t.IDs) {
			return nil, fmt.Errorf("the breaks are %v, want rising positions inside the %d tokens", t.Breaks, len(t.IDs))
		}
		parts, from = append(parts, T{IDs: t.IDs[from:to], Scored: t.Scored[from:to]}), to
	}
	return append(parts, T{IDs: t.IDs[from:], Scored: t.Scored[from:]}), nil
}

// Join is the inverse of [Split]. Of several parts, those that score nothing are left out.
func Join[T ~tokens](parts []T) T {
	var t tokens
	for _, part := range parts {
		if part := tokens(part); len(parts) == 1 || slices.Contains(part.Scored, true) {
			if len(t.IDs) > 0 {
				t.Breaks = append(t.Breaks, len(t.IDs))
			}
			t.IDs, t.Scored = append(t.IDs, part.IDs...), append(t.Scored, part.Scored...)
		}
	}
	return T(t)
}

// Positions lists those of the scored tokens, in order.
func Positions(scored []bool) (positions []int) {
	for i, is := range scored {
		if is {
			positions = append(positions, i)
		}
	}
	return positions
}
