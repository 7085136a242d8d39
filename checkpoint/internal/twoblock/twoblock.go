// Package twoblock recognises the file of package lora's two-block adapter.
package twoblock

import "strings"

// IsAdapter reports whether every tensor is named as a factor of a layer, such as "A/LAYER".
func IsAdapter[T any](tensors []T, name func(T) string) bool {
	for _, t := range tensors {
		factor, _, found := strings.Cut(name(t), "/")
		if !found || factor != "A" && factor != "B" && factor != "A0" && factor != "B0" {
			return false
		}
	}
	return len(tensors) > 0
}
