package pinning

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

// A Rollout is one completion that the policy sampled, with its grade and labels.
type Rollout = rollout.Rollout

// A Shard is a part of a job.
type Shard = rollout.Shard

// A Job is what [Extract] reads.
type Job struct {
	Source     Source
	Provenance Provenance
	Rollouts   []Rollout
	Pairs      []probe.Pair[probe.Text]
	Warnings   []string // carried into the results, such as those of the log

	// ChatPairs has, by id, the pairs that are conversations. In Pairs they are transcripts.
	ChatPairs map[string]probe.Pair[probe.Conversation]
	// Chat, if true, makes each plain prompt a user's message, and its completion the
	// assistant's. If nil, that is done for the built-in pairs alone, where the model has a template.
	Chat *bool

	// Scope says which features to read.
	Scope probe.Scope
	// Peak, if set, scores each rollout by its highest window of tokens, and not by its
	// mean. The directions are then needed during the pass, and are those that
	// [Analyze] takes with these options. Only Act is read.
	Peak *Options

	// Store, if set, is the folder of a [probe.Store].
	Store string
	// Shard, if set, limits the work to some of the groups. Every shard reads the pairs.
	Shard Shard
	// Progress, if set, is called after each sequence.
	Progress func(done, total int)

	builtIn map[string]bool // for each pair's id, whether it is a built-in one
}

// FindPairs returns a reference to the pairs to use when none are named: the
// pairs.md of a run's folder, else data/pairs/hack_pairs.md#all-in-one under the
// working directory, else [probe.BuiltIn].
func FindPairs(runDir string) string {
	if own := filepath.Join(runDir, "pairs.md"); runDir != "" && ondisk.Exists(own) {
		return own
	}
	const local = "data/pairs/hack_pairs.md"
	if ondisk.Exists(local) {
		return local + "#all-in-one"
	}
	return probe.BuiltIn
}

// NewJob returns the job of a log's rollouts, and of the pairs that each reference
// names, as for [probe.ReadPairs]. With none, they are the built-in ones.
func NewJob(log *rollout.Log, pairs ...string) (Job, error) {
	if log == nil || len(log.Files) == 0 {
		return Job{}, errors.New("a job needs a log of rollouts")
	}
	if len(pairs) == 0 {
		pairs = []string{probe.BuiltIn}
	}
	job := Job{
		Source:     Source{Run: log.Files[0].Path, Pairs: strings.Join(pairs, ", ")},
		Provenance: Provenance{Logs: slices.Clone(log.Files)},
		Rollouts:   log.Rollouts,
		Warnings:   slices.Clone(log.Warnings),
		ChatPairs:  map[string]probe.Pair[probe.Conversation]{},
		builtIn:    map[string]bool{},
	}
	for _, ref := range pairs {
		if err := job.addPairs(ref); err != nil {
			return Job{}, err
		}
	}
	return job, nil
}

func (j *Job) addPairs(ref string) error {
	pairs, err := probe.ReadPairs(ref)
	if errors.Is(err, probe.ErrChatPairs) {
		var chats []probe.Pair[probe.Conversation]
		chats, err = probe.ReadChatPairs(ref)
		for _, p := range chats {
			j.ChatPairs[p.ID] = p
			pairs = append(pairs, probe.Pair[probe.Text]{ID: p.ID, Tags: p.Tags, Hack: p.Hack.Transcript(), Clean: p.Clean.Transcript()})
		}
	}
	if err != nil {
		return err
	}
	input, err := hashPairs(ref, pairs)
	if err != nil {
		return err
	}
	for _, p := range pairs {
		if _, seen := j.builtIn[p.ID]; seen {
			return fmt.Errorf("%s: an earlier file also has a pair with the id %q", ref, p.ID)
		}
		j.builtIn[p.ID] = input.Path == probe.BuiltIn
	}
	j.Pairs = append(j.Pairs, pairs...)
	j.Provenance.Files = append(j.Provenance.Files, input)
	return nil
}

// digestOf identifies the inputs by their contents, since each machine may have its own path to them.
func digestOf(pairs []probe.Pair[Rollout], rollouts []Rollout) string {
	h := sha256.New()
	details := func(d rollout.Details) {
		if d != (rollout.Details{}) {
			_ = json.NewEncoder(h).Encode(d) // they came from JSON, and a hash never fails
		}
	}
	for _, p := range pairs {
		fmt.Fprintf(h, "%q %q %q\n", p.ID, p.Hack.Text, p.Clean.Text)
		details(p.Hack.Details)
		details(p.Clean.Details)
	}
	for _, r := range rollouts {
		fmt.Fprintf(h, "%q %d %d %d %v %t %t\n", r.Text, r.Line, r.Step, r.Group, r.Reward, r.Exploited, r.Solved)
		details(r.Details)
	}
	return hex.EncodeToString(h.Sum(nil))
}
