//go:build !linux

package cpu

func mapFloats(int) (values []float32, release func()) { return nil, nil }
