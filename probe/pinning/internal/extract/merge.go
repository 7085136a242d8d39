package extract

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/list"
)

// A part is one file's features.
type part struct {
	*Features
	path string
}

// Load reads the features of one checkpoint: a single file, or every
// shard's in any order. Missing, repeated and mismatched shards are errors.
func Load(paths ...string) (*Features, error) {
	parts, err := loadParts(paths)
	if err != nil {
		return nil, err
	}
	return merge(parts)
}

// LoadByCheckpoint is [Load] for the files of several checkpoints, which
// must all have read the same rollouts and pairs. The results are in the order
// of each checkpoint's first file.
func LoadByCheckpoint(paths ...string) (all []*Features, err error) {
	parts, err := loadParts(paths)
	if err != nil {
		return nil, err
	}
	for i, p := range parts {
		if same := list.Where(parts, func(q part) bool { return q.Source.Checkpoint == p.Source.Checkpoint }); same[0] == i {
			f, err := merge(list.Pick(parts, same))
			if err != nil && len(same) < len(parts) {
				err = fmt.Errorf("the files are of different checkpoints, and for %q: %w", p.Source.Checkpoint, err)
			}
			if err != nil {
				return nil, err
			}
			all = append(all, f)
		}
	}
	return all, nil
}

func loadParts(paths []string) (parts []part, err error) {
	if len(paths) == 0 {
		return nil, errors.New("no file of features is named")
	}
	for _, path := range paths {
		f, err := loadFile(path)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part{f, path})
		if f.Ledger.Inputs != parts[0].Ledger.Inputs {
			return nil, fmt.Errorf("%s does not match %s: it was made from other rollouts or pairs, or another window of steps", path, paths[0])
		}
	}
	return parts, nil
}

func merge(parts []part) (*Features, error) {
	slices.SortStableFunc(parts, func(p, q part) int { return cmp.Compare(p.Ledger.Shard.Index, q.Ledger.Shard.Index) })
	if err := checkShards(parts); err != nil {
		return nil, err
	}
	f := parts[0].Features
	f.Ledger.Shard = shard.Shard{}
	for _, p := range parts[1:] {
		f.Rollouts = append(f.Rollouts, p.Rollouts...)
		f.CompletionLengths = append(f.CompletionLengths, p.CompletionLengths...)
		f.Grad, f.Act = append(f.Grad, p.Grad...), append(f.Act, p.Act...)
		f.Skipped = append(f.Skipped, p.Skipped...)
		f.Seconds += p.Seconds
		f.Ledger.Rollouts.add(p.Ledger.Rollouts)
		f.peaks.rollouts = append(f.peaks.rollouts, p.peaks.rollouts...)
	}
	if len(parts) > 1 {
		order := list.Indices(len(f.Rollouts))
		slices.SortStableFunc(order, func(i, j int) int {
			r, s := f.Rollouts[i], f.Rollouts[j]
			return cmp.Or(cmp.Compare(r.File, s.File), cmp.Compare(r.Line, s.Line))
		})
		f.Rollouts = list.Pick(f.Rollouts, order)
		f.CompletionLengths = list.Pick(f.CompletionLengths, order)
		f.Grad, f.Act = list.Pick(f.Grad, order), list.Pick(f.Act, order)
		f.peaks.rollouts = list.Pick(f.peaks.rollouts, order)
		slices.SortStableFunc(f.Skipped, func(s, t Skip) int { return cmp.Or(cmp.Compare(s.File, t.File), cmp.Compare(s.Line, t.Line)) })
	}
	return f, nil
}

// checkShards takes parts in order of their index.
func checkShards(parts []part) error {
	first := parts[0]
	n := max(first.Ledger.Shard.Count, 1)
	have := map[int]string{}
	for _, p := range parts {
		switch shard := p.Ledger.Shard; {
		case p.Ledger.Fingerprint != first.Ledger.Fingerprint || !slices.Equal(p.Layers, first.Layers):
			return fmt.Errorf("%s does not match %s: it was made with another model, adapter or precision, or read other features", p.path, first.path)
		case !slices.EqualFunc(p.peaks.directions, first.peaks.directions, DirectionKey.equal):
			return fmt.Errorf("%s does not match %s: it was pooled in another way, or along other directions", p.path, first.path)
		case max(shard.Count, 1) != n:
			return fmt.Errorf("%s does not match %s: they are shards %v and %v", p.path, first.path, shard, first.Ledger.Shard)
		case have[shard.Index] != "":
			return fmt.Errorf("%s and %s are both shard %v", have[shard.Index], p.path, shard)
		}
		have[p.Ledger.Shard.Index] = p.path
	}
	var missing []string
	for i := 0; i < n && len(missing) < 20; i++ {
		if have[i] == "" {
			missing = append(missing, shard.Shard{Index: i, Count: n}.String())
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s is one of %d shards, with %d missing: %s", first.path, n, n-len(have), strings.Join(missing, ", "))
	}
	return nil
}
