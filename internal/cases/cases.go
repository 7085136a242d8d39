// Package cases tells the ways to score a rollout apart.
package cases

import "github.com/assay/assay/probe"

// IsGrad reports whether a case scores Grad, and so depends on the advantage.
func IsGrad(c probe.Case) bool { return c == probe.GradCos || c == probe.GradDot }

// IsCos reports whether a case is a cosine.
func IsCos(c probe.Case) bool { return c == probe.GradCos || c == probe.ActCos }
