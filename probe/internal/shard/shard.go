// Package shard splits a job over machines, by its groups of rollouts.
package shard

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// A Shard is part Index, counted from 0, of a job that is split into Count
// parts. The groups are dealt out in turn. The zero Shard is the whole job.
type Shard struct {
	Index int `json:"index"`
	Count int `json:"count"`
}

// String returns "i/n".
func (s Shard) String() string { return fmt.Sprintf("%d/%d", s.Index, max(s.Count, 1)) }

// Check reports an index that is out of range.
func (s Shard) Check() error {
	if s != (Shard{}) && (s.Index < 0 || s.Index >= s.Count) {
		return fmt.Errorf("there is no shard %d/%d: want i/n, with i from 0 to n−1", s.Index, s.Count)
	}
	return nil
}

// Parse reads "i/n", or "off" for the zero Shard. For "auto" it takes the
// shard of this task, if it is one of
//
//   - a Slurm array, whose indices must be evenly spaced. A lone task, as of
//     --array=2, cannot know how many there were, and is an error
//   - a Kubernetes indexed job, whose size must be in JOB_COMPLETIONS, since
//     Kubernetes sets only JOB_COMPLETION_INDEX
func Parse(text string) (Shard, error) {
	switch {
	case text == "auto" && slurmTask() != "":
		return slurmShard()
	case text == "auto" && os.Getenv("JOB_COMPLETION_INDEX") != "":
		s, err := Parse(os.Getenv("JOB_COMPLETION_INDEX") + "/" + os.Getenv("JOB_COMPLETIONS"))
		if err != nil {
			return s, fmt.Errorf("in a Kubernetes indexed job, set JOB_COMPLETIONS to its size, or name the shard: %w", err)
		}
		return s, nil
	case text == "auto" || text == "off":
		return Shard{}, nil
	}
	i, n, _ := strings.Cut(text, "/")
	index, indexErr := strconv.Atoi(i)
	count, countErr := strconv.Atoi(n)
	if indexErr != nil || countErr != nil || count < 1 {
		return Shard{}, fmt.Errorf("the shard is %q, want i/n, such as 0/4", text)
	}
	return Shard{index, count}, Shard{index, count}.Check()
}

func slurmShard() (s Shard, err error) {
	get := func(name, fallback string) int {
		n, failure := strconv.Atoi(cmp.Or(os.Getenv("SLURM_ARRAY_TASK_"+name), fallback))
		err = cmp.Or(err, failure)
		return n
	}
	id, count := get("ID", ""), get("COUNT", "")
	first, step := get("MIN", "0"), max(1, get("STEP", "1"))
	last := first + (count-1)*step
	if get("MAX", strconv.Itoa(last)) != last || (id-first)%step != 0 || count < 1 || err != nil {
		return Shard{}, errors.New("the SLURM_ARRAY_TASK_* variables don't describe an evenly spaced array: name the shard, as i/n")
	}
	if count == 1 && id > 0 {
		return Shard{}, fmt.Errorf("task %d is alone in its Slurm array, so the number of shards is unknown: name its shard, as i/n", id)
	}
	s = Shard{(id - first) / step, count}
	return s, s.Check()
}

// Take returns a shard's items, given each one's group.
func Take[T any](s Shard, items []T, group func(T) int) (taken []T) {
	turns := map[int]int{}
	for _, item := range items {
		if _, seen := turns[group(item)]; !seen {
			turns[group(item)] = len(turns)
		}
		if turns[group(item)]%max(s.Count, 1) == s.Index {
			taken = append(taken, item)
		}
	}
	return taken
}
