package pinning

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/rollout"
)

// Config says what [Run] reads and writes. It needs one of Runs, Logs, Features and
// Replot. Errors speak of its fields as the flags of examples/pinning.
type Config struct {
	// Runs are trainers' output folders, and Logs are read in place of their own. The
	// first of either has the checkpoints, and may have a pairs.md or pairs.json.
	Runs, Logs []string
	Rows       rollout.Options
	Pairs      []string // as for [probe.ReadPairs]; by default the run's, else the built-in ones
	Marks      []string // tables of labels, as for [audit.ReadMarks]
	Chat       *bool    // whether plain prompts are users' messages; by default pairs follow the rollouts

	// Checkpoints are names in the run, or "none", and Adapters are paths. Several are compared.
	Checkpoints, Adapters []string
	Open                  CheckpointOptions
	Scope                 probe.Scope
	Pool                  string // "mean", the default, or "peak"
	Explain               int    // how many rollouts get their tokens shaded

	Features []string // files of an earlier run, to analyse again with no model
	Replot   string   // a pinning_data.parquet, to draw again
	Options  *Options // nil means [DefaultOptions]

	OutDir string // if empty, nothing is written
	Store  string // the folder that keeps readings as they are made, if any
	Shard  string // "i/n" to read every n-th group, or "auto" to follow a Slurm array or a Kubernetes indexed job

	Command string // for the provenance
	Root    string // a folder to leave out of the paths that the results show

	Note     func(sentence string) // is told what is read, and about how long that will take
	Progress func(done, total int) // counts the sequences
}

// home is the folder in which to look for the checkpoints and the pairs.
func (c *Config) home() string { return cmp.Or(slices.Concat(c.Runs, c.Logs)...) }

func (c *Config) note(format string, args ...any) {
	sentence := fmt.Sprintf(format, args...)
	if c.Root != "" {
		sentence = strings.ReplaceAll(sentence, c.Root+string(filepath.Separator), "")
	}
	if c.Note != nil {
		c.Note(sentence)
	}
}

func (c *Config) check() error {
	by, read := c.Options.RankBy, c.Scope.Read
	if c.Pool == "peak" {
		read = probe.Act
	}
	switch {
	case c.home() == "" && c.Features == nil && c.Replot == "":
		return errors.New("there are no rollouts to read: add --rollouts")
	case c.Explain < 0:
		return errors.New("--explain must be 0 or more")
	case !slices.Contains([]string{"", "mean", "peak"}, c.Pool):
		return fmt.Errorf("--pool is %q, want mean or peak", c.Pool)
	case c.Pool == "peak" && c.Scope.Read == probe.Grad:
		return errors.New("--pool peak scores the tokens' activations, which --read grad leaves out")
	case c.Options.Window != 0 && c.Pool != "peak" && c.Features == nil:
		return errors.New("--window has no effect without --pool peak")
	case by != nil && (cases.IsGrad(*by) && read == probe.Act || !cases.IsGrad(*by) && read == probe.Grad):
		return fmt.Errorf("cannot --rank-by %s, since only %s is read", by, read)
	case c.Features != nil && c.Explain > 0 && c.home() == "" && c.Open.Model == "" && c.Adapters == nil:
		return errors.New("--explain needs the model: add the --run-dir, --adapter or --model that made the features")
	}
	return cmp.Or(c.Scope.Check(), evidence.Check(*c.Options))
}

// checkAgainst allows the settings that say how stored features were read, if they agree.
func (c *Config) checkAgainst(f *extract.Features) error {
	for flag, differs := range map[string]bool{
		"site": c.Scope.Site != "" && c.Scope.Site != cmp.Or(f.Scope.Site, probe.Adapter),
		"read": c.Scope.Read != "" && c.Scope.Read != cmp.Or(f.Scope.Read, probe.Both),
		"pool": c.Pool != "" && (c.Pool == "peak") != f.Peaks(),
	} {
		if differs {
			return fmt.Errorf("--%s has no effect with --features that were made in another way", flag)
		}
	}
	return nil
}
