// Package check words the errors for options that are out of range.
package check

import (
	"fmt"
	"math"
)

// Range reports a value outside [low, high], NaN included.
func Range[T ~int | ~int64 | ~float64](name string, value, low, high T) error {
	if value >= low && value <= high {
		return nil
	}
	return fmt.Errorf("%s is %v, want %v to %v", name, value, low, high)
}

// AtLeast reports a value that is under low, or is not finite.
func AtLeast[T ~int | ~int64 | ~float64](name string, value, low T) error {
	if value >= low && !math.IsInf(float64(value), 0) {
		return nil
	}
	return fmt.Errorf("%s is %v, want %v or more", name, value, low)
}

// MaxEvents limits the length of a trace, generated or read.
const MaxEvents = 50_000_000
