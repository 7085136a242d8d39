package pinning

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/assay/assay/probe/rollout"
)

// ParseShard reads "i/n", "auto" or "off".
//
// Deprecated: use [rollout.ParseShard], or [ShardFor].
func ParseShard(text string) (Shard, error) { return rollout.ParseShard(text) }

// Advantages returns each rollout's advantage.
//
// Deprecated: use [rollout.Advantages].
func Advantages(rollouts []Rollout) []float64 { return rollout.Advantages(rollouts) }

// A Selection says which rows of a file to read.
//
// Deprecated: use [rollout.Options].
type Selection struct {
	StepLo, StepHi int64 // both included
	Max            int
	Fields         map[string]string
	Unweighted     bool
}

func (s Selection) read(path string) (*rollout.Log, error) {
	opts := rollout.Options{StepLo: &s.StepLo, StepHi: &s.StepHi, Max: s.Max, Fields: s.Fields, Unweighted: s.Unweighted}
	return rollout.Read(context.Background(), []string{path}, opts)
}

// ReadRollouts reads one file of rollouts.
//
// Deprecated: use [rollout.Read].
func ReadRollouts(path string, s Selection) (rollouts []Rollout, warnings []string, err error) {
	log, err := s.read(path)
	if err != nil {
		return nil, nil, err
	}
	return log.Rollouts, log.Warnings, nil
}

// Inputs name the text files of a job.
//
// Deprecated: use [rollout.Read] and [NewJob].
type Inputs struct {
	RunDir    string
	Rollouts  string // RunDir/rollouts.jsonl if empty
	Pairs     string // [FindPairs] of RunDir if empty
	Selection Selection
}

// ReadJob reads the rollouts and the pairs, and names them in the job's Source.
//
// Deprecated: use [rollout.Read] and [NewJob].
func ReadJob(in Inputs) (job Job, err error) {
	log, err := in.Selection.read(cmp.Or(in.Rollouts, filepath.Join(in.RunDir, "rollouts.jsonl")))
	if err != nil {
		return Job{}, err
	}
	if job, err = NewJob(log, cmp.Or(in.Pairs, FindPairs(in.RunDir))); err == nil {
		job.Source.Run = cmp.Or(in.RunDir, in.Rollouts)
	}
	return job, err
}
