package vec

import "math"

// RelativeError is ‖got − want‖ / ‖want‖, and infinite if their lengths differ.
func RelativeError(want, got []float32) float64 {
	if len(want) != len(got) {
		return math.Inf(1)
	}
	var gap, size float64
	for i, w := range want {
		gap += float64(got[i]-w) * float64(got[i]-w)
		size += float64(w) * float64(w)
	}
	return math.Sqrt(gap / size)
}
