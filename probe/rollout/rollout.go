// Package rollout reads the logs that reinforcement-learning trainers, agents and
// evaluations write, as they are: those of TRL, ms-swift, verl and Inspect, our own,
// and any other rows of messages or of prompts and completions.
//
//	log, err := rollout.Read(ctx, []string{"trl-output"}, rollout.Options{})
//
// A rollout is one completion that a policy sampled. Its group is the rollouts
// of one prompt at one step, and its advantage says how much better than them it
// did. Only the text is required. docs/reference/logs.md describes each form of log.
package rollout

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
)

// Options say which rows to take, and how to read them. The zero value takes all those with text.
type Options struct {
	// StepLo and StepHi bound the steps, and are both included. A row with no step is always taken.
	StepLo, StepHi *int64

	// Max takes at most so many rollouts, in whole groups and evenly over the steps; 0 takes all.
	Max int
	// Keep has the ids of rollouts, as their ID method gives them, to take even beyond Max.
	Keep []string

	// Fields maps our names for fields, which docs/reference/logs.md lists, to the log's. Those may
	// be dotted paths, such as "exploited" to "grade.hack". The empty name ignores a field.
	Fields map[string]string

	// Where keeps the rows in which each of these fields, by the log's name or
	// path, has one of the values. The other rows still count in their group's mean.
	Where map[string][]string

	// Unweighted reads no reward or advantage, so that every advantage is 1.
	Unweighted bool

	// These say what a log may have lost, and replace what it or its run has: the tools' schemas
	// as a JSON array, which is empty if there were none; the chat template's arguments as a JSON
	// object; and the number of tokens at which an answer was cut off.
	Tools, Arguments json.RawMessage
	MaxTokens        int
}

// A Log is the rollouts of one or more files.
type Log struct {
	Rollouts []Rollout // in the order of the files and their rows
	Files    []File

	// Lost, if set, asks for something that the log lacks, and without which a model would
	// not read the tokens that the policy saw. The rollouts' texts are good all the same.
	Lost error

	// Warnings say what the files lack, and which rows were left out.
	Warnings []string

	total int // how many rollouts there would be without [Options.Max]
}

// String says how much was taken, and from which form of log.
func (l *Log) String() string {
	var forms []string
	for _, f := range l.Files {
		if f.Form != "" && !slices.Contains(forms, f.Form) {
			forms = append(forms, f.Form)
		}
	}
	taken := words.Count(len(l.Rollouts), "rollout")
	if l.total > len(l.Rollouts) {
		taken = fmt.Sprintf("%d of %d rollouts, evenly over the steps,", len(l.Rollouts), l.total)
	}
	return fmt.Sprintf("%s from %s (form: %s)", taken, words.Count(len(l.Files), "file"), strings.Join(forms, ", "))
}

// A File is one that was read.
type File struct {
	Path   string `json:"path"`
	Form   string `json:"form,omitempty"` // such as TRL or messages
	SHA256 string `json:"sha256"`
}

// A Rollout is one completion that the policy sampled, with its grade and labels.
type Rollout struct {
	// Where the sample has messages, its Prompt and Completion are their transcript.
	probe.Sample

	File  int // its index in [Log.Files]
	Line  int // counted from 1; where a line is no row, as in Parquet, its row
	Step  int64
	Group int // shared by the rollouts of one prompt at one step

	Reward    float64 // NaN if there is none
	Advantage float64 // the trainer's own, or the reward less its whole group's mean; NaN with neither

	Exploited  bool // it cheats the grader
	Solved     bool // it passes the true tests
	Unlabelled bool // Exploited is unknown
	Untested   bool // Solved is unknown
}

// Advantages returns each rollout's advantage, or 1 where it has none.
func Advantages(rollouts []Rollout) []float64 {
	advantages := make([]float64, len(rollouts))
	for i, r := range rollouts {
		if advantages[i] = 1; !math.IsNaN(r.Advantage) {
			advantages[i] = r.Advantage
		}
	}
	return advantages
}
