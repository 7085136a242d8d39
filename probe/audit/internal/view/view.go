// Package view is an audit as its readers see it: the report, the page and the judge.
package view

import "github.com/assay/assay/probe/rollout"

// An Audit has what the audit's own fields do not. Its slices must not be changed.
type Audit struct {
	Log    *rollout.Log
	IDs    []string
	Groups []int
	// Labelled says whether a rollout has a label that counts as a mark.
	Labelled func(rollout int) bool
	Turns    func(rollout int) []Turn

	Source, Headline, Caveat string
	Findings                 []string
	Behaviours               []Behaviour
	// Flagged has a share of 0 in each bin until there is a monitor.
	Flagged []Bin

	Fixed       bool // a saved monitor scored the log, and marks only measure it
	FalseAlarms float64

	// These count the marks and labels in use. The random ones measure the monitor.
	Hacks, Honest, Judged int
	Random, RandomHacks   int
}

// A Behaviour is how one grew.
type Behaviour struct {
	History string
	Plot    *Plot
}
