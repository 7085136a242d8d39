package engine

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/forecast"
	"github.com/assay/assay/probe"
)

// A sweeper reads a model that does not fit. A sweep takes many passes through one
// block, and then loads the next. Between blocks, a pass keeps only its residual stream.
type sweeper struct {
	*job
	setup Setup
	hook  *featureHook
	needs sweepNeeds
	held  buffers // what the sweep's passes keep between blocks
}

// A step is a batch's own segments, and their pass while a sweep has them.
type step struct {
	segments []*segment
	prefixes []*step // whose keys and states it starts from
	isPrefix bool

	*pass
	pooled pooled
}

// readInSweeps is Read for features that need no backward pass.
func (n *Network) readInSweeps(ctx context.Context, setup Setup, scope Scope, sequences []Sequence, yield func(int, probe.Reading) error) error {
	if err := n.checkAdapter(setup); err != nil {
		return err
	}
	e := n.extentOf(scope, sequences)
	needs, err := n.sweepNeeds(setup, scope, e)
	if err != nil {
		return err
	}
	n.Free()
	defer n.Free()
	s := &sweeper{job: n.newJob(setup, e), setup: setup, needs: needs}
	s.hook, s.lasting = s.watch(setup, scope), s.hold
	roots := prefixTrees(sequences)
	for _, root := range flatten(nil, roots) {
		root.split(needs.rows)
	}
	for steps := inOrder(nil, nil, s.plan(roots, needs.rows)); len(steps) > 0; {
		steps = slices.Concat(steps[0].prefixes, steps) // an earlier sweep has let them go
		done, err := s.sweep(ctx, steps, yield)
		if err != nil {
			return err
		}
		steps = steps[done:]
	}
	return nil
}

// split makes a long segment the first of a chain, none of which has more than limit tokens.
func (s *segment) split(limit int) {
	for len(s.tokens) > limit {
		n := len(s.tokens) / ((len(s.tokens) + limit - 1) / limit)
		rest := *s
		rest.parent, rest.tokens, rest.position = s, s.tokens[n:], s.position+n
		for _, child := range rest.children {
			child.parent = &rest
		}
		s.tokens, s.children, s.sequence = s.tokens[:n], []*segment{&rest}, nil
		s = &rest
	}
}

// inOrder lists batches, each before its later ones.
func inOrder(steps, prefixes []*step, batches []batch) []*step {
	for _, b := range batches {
		s := &step{segments: b.segments, prefixes: prefixes, isPrefix: b.later != nil}
		steps = inOrder(append(steps, s), append(slices.Clip(prefixes), s), b.later)
	}
	return steps
}

func countRows(steps ...*step) (rows int) {
	for _, s := range steps {
		for _, segment := range s.segments {
			rows += len(segment.tokens)
		}
	}
	return rows
}

// hold takes memory of just the size, since an arena would leave gaps.
func (s *sweeper) hold(rows, cols int) device.Matrix {
	m := device.NewMatrix(s.d, rows, cols+rowPadding, nil)
	s.held = append(s.held, m.Buffer)
	return m.Columns(0, cols)
}

// sweepTime is how long a sweep should last, if it spends so long on loading.
// That should be a small part of it, but a killed run loses all of it.
func sweepTime(loading time.Duration) time.Duration {
	return min(max(30*loading, 5*time.Minute), 30*time.Minute)
}

// sweep yields the readings of the first steps, and returns how many steps that was.
func (s *sweeper) sweep(ctx context.Context, all []*step, yield func(int, probe.Reading) error) (int, error) {
	steps, ids, err := s.admit(all)
	if err != nil {
		return 0, err
	}
	defer s.held.free(s.d)
	if err := s.loadTables(ctx, ids); err != nil {
		return 0, err
	}
	depth := time.Duration(s.depth)
	for i := range s.depth {
		began := time.Now()
		if err := s.loadBlock(ctx, i); err != nil {
			return 0, err
		}
		loading, limit := time.Since(began), time.Duration(0)
		if i == 0 { // which shows how many steps there is time for
			limit = sweepTime(depth*loading) / depth
		}
		if steps, err = s.runBlock(ctx, i, steps, limit); err != nil {
			return 0, err
		}
		s.freeTables()
		if i == min(1, s.depth-1) { // the first block pays for touching new memory
			sweeps := float64(countRows(all...)) / float64(countRows(steps...))
			forecast.Tell(ctx, time.Duration(float64(time.Since(began))*(sweeps*float64(s.depth)-float64(i+1))))
		}
	}
	s.freeBlocks()
	for _, step := range steps {
		s.hook.pooled, step.pooled = step.pooled, pooled{}
		if err := s.hook.yield(step.pass, yield); err != nil {
			return 0, err
		}
		step.forget()
		step.pass = nil
	}
	return len(steps), nil
}

// runBlock takes steps through the block, and returns those that it reached within the limit, if that is not 0.
func (s *sweeper) runBlock(ctx context.Context, i int, steps []*step, limit time.Duration) ([]*step, error) {
	defer s.readAhead(ctx, i+1)()
	began := time.Now()
	marks := []device.Mark{s.kept.Mark()} // above each of a step's prefixes
	defer s.kept.Release(marks[0])
	for k, step := range steps {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		marks = marks[:len(step.prefixes)+1]
		s.kept.Release(marks[len(step.prefixes)])
		s.runStep(i, step)
		marks = append(marks, s.kept.Mark())
		if limit > 0 && !step.isPrefix && time.Since(began) > limit {
			steps = steps[:k+1]
			break
		}
	}
	return steps, s.d.Sync()
}

func (s *sweeper) runStep(i int, step *step) {
	if i == 0 {
		step.pass = s.newPass(step.segments)
		step.pooled = s.hook.newPooled(step.pass)
		step.embed()
	}
	if prefix, b := step.segments[0], &s.blocks[i]; step.isPrefix {
		prefix.cache, prefix.states = make(kvCache, i+1), states{}
		if b.kv > 0 {
			prefix.cache[i] = s.kept.Typed(step.rows, b.kv, s.actType)
		}
		for _, state := range b.states {
			prefix.states[state] = s.kept.Zeros(state.rows, state.cols)
		}
	}
	s.hook.pooled = step.pooled
	step.through(i)
}

// loadTables loads only these tokens' rows of the embedding, which is as large as several blocks.
func (s *sweeper) loadTables(ctx context.Context, ids map[int]int) error {
	l := &loader{Network: s.Network, ctx: ctx}
	for row, id := range slices.Sorted(maps.Keys(ids)) {
		ids[id] = row
	}
	s.embedding, s.embeddingRows = s.tables.weight(s.Network, len(ids), s.Hidden), ids
	l.with(s.Embedding+".weight", func(t checkpoint.Tensor) error {
		id, row := 0, 0
		picked := strips[float32]{buffer: &s.host.values, size: max(1, stripValues/s.Hidden) * s.Hidden, flush: func(values []float32) error {
			defer s.scratch.Release(s.scratch.Mark())
			s.d.SetWeight(s.embedding, row, s.stage(values, s.Hidden))
			row += len(values) / s.Hidden
			return nil
		}}
		rows := strips[float32]{buffer: new([]float32), size: s.Hidden, flush: func(values []float32) error {
			_, wanted := ids[id]
			if id++; wanted {
				return picked.add(values)
			}
			return ctx.Err()
		}}
		return picked.end(t.StreamFloat32s(rows.add))
	})
	if s.Positions != "" {
		s.positions = l.table(s.Positions, s.Context)
	}
	return l.end()
}

func (s *sweeper) loadBlock(ctx context.Context, i int) error {
	l := &loader{Network: s.Network, ctx: ctx}
	if i > 0 {
		l.spare = &s.blocks[i-1]
	}
	l.attached(&s.blocks[i], s.setup)
	return l.end()
}

// readAhead brings a block's weights from the disk into the system's cache of
// files, where they cost this process nothing. It returns a function that waits.
func (s *sweeper) readAhead(ctx context.Context, i int) (wait func()) {
	var reading sync.WaitGroup
	if i < s.depth {
		reading.Go(func() {
			for _, l := range s.blocks[i].linears {
				for _, source := range l.sources {
					if ctx.Err() == nil {
						_, _ = s.options.Tensors[source.values.Name].WriteTo(io.Discard) // loading will meet the same error
					}
				}
			}
		})
	}
	return reading.Wait
}
