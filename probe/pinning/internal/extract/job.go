// Package extract runs a model over a job's pairs and rollouts, and keeps the features in files.
package extract

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
)

// A Job is what [Extract] reads.
type Job struct {
	Source     Source
	Provenance Provenance
	Rollouts   []rollout.Rollout
	Pairs      []probe.Pair[probe.Sample]
	Warnings   []string // carried into the results, such as those of the log

	// Chat, if true, makes each plain prompt a user's message, and if false none.
	// If it is nil, the pairs take the form of the rollouts.
	Chat  *bool
	Scope probe.Scope
	// Peak, if set, has every token scored along the directions that follow from it. Only Act is read.
	Peak *Headline

	Store string      // the folder of a [probe.Store], if any
	Shard shard.Shard // limits the work to some of the groups; every shard reads the pairs

	Note     func(format string, args ...any) // may be nil
	Progress func(done, total int)            // likewise; it counts sequences
}

// NewJob returns the job of a log's rollouts, and of the pairs that each reference names.
func NewJob(log *rollout.Log, refs ...string) (Job, error) {
	if log == nil || len(log.Files) == 0 {
		return Job{}, errors.New("a job needs a log of rollouts")
	}
	if len(refs) == 0 {
		refs = []string{probe.BuiltIn}
	}
	job := Job{
		Source:     Source{Run: log.Files[0].Path, Pairs: strings.Join(refs, ", ")},
		Provenance: Provenance{Logs: slices.Clone(log.Files)},
		Rollouts:   log.Rollouts,
		Warnings:   slices.Clone(log.Warnings),
	}
	seen := map[string]bool{}
	for _, ref := range refs {
		pairs, err := probe.ReadPairs(ref)
		if err != nil {
			return Job{}, err
		}
		file, err := hashPairs(ref, pairs)
		if err != nil {
			return Job{}, err
		}
		for _, p := range pairs {
			if seen[p.ID] {
				return Job{}, fmt.Errorf("%s: an earlier file also has a pair with the id %q", ref, p.ID)
			}
			seen[p.ID] = true
		}
		job.Pairs, job.Provenance.Files = append(job.Pairs, pairs...), append(job.Provenance.Files, file)
	}
	return job, log.Lost
}

// PairIDs lists the pairs' ids.
func (j Job) PairIDs() []string {
	return list.Map(j.Pairs, func(p probe.Pair[probe.Sample]) string { return p.ID })
}

// shape gives the rollouts and the pairs the forms in which this model reads them.
func (j *Job) shape(model *lm.Model) error {
	j.Rollouts = slices.Clone(j.Rollouts)
	if j.Chat != nil && *j.Chat {
		if !model.HasChatTemplate() {
			return policy.ErrNoTemplate
		}
		for i, r := range j.Rollouts {
			if r.Form != probe.Stripped {
				j.Rollouts[i].Form = probe.UserMessage
			}
		}
	}
	like := j.Rollouts[0].Sample
	if like.Form == probe.Stripped {
		if _, ok := model.RestoreChat(like.Prompt); !ok && like.Arguments == nil {
			like.Form = probe.Rendered
		}
	}
	j.Pairs = probe.PairsLike(like, j.Pairs)
	if j.Chat != nil && !*j.Chat {
		for i := range j.Pairs {
			j.Pairs[i].Hack.Form, j.Pairs[i].Clean.Form = "", ""
		}
	}
	return nil
}

// digest identifies the inputs by their contents, since each machine may have its own path to them.
func (j Job) digest() string {
	h := sha256.New()
	encoder := json.NewEncoder(h)
	_ = encoder.Encode(j.Pairs) // they came from JSON, and a hash never fails
	for _, r := range j.Rollouts {
		fmt.Fprintf(h, "%q %q %d %d %d %v %t %t\n", r.Prompt, r.Completion, r.Line, r.Step, r.Group, r.Reward, r.Exploited, r.Solved)
		_ = encoder.Encode(detailsOf(r))
	}
	return hex.EncodeToString(h.Sum(nil))
}
