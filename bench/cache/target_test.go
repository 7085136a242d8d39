package cache

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/embed/bert"
)

var (
	labelled  = flag.String("labelled", "", "a log with query and cluster_id, such as Banking77")
	firstSeed = flag.Uint64("seed", 1000, "the seed of the first shuffle")
)

// BenchmarkErrorTarget replays ten shuffles of a labelled log. It prints each
// target beside the best fixed τ, which is chosen for each shuffle with hindsight,
// and fails if a shuffle's false hits are over a target.
func BenchmarkErrorTarget(b *testing.B) {
	if *labelled == "" {
		b.Skip("give -labelled")
	}
	log, err := trace.ReadLog(b.Context(), *labelled, trace.ReadOptions{})
	require.NoError(b, err)
	model, err := bert.Load(b.Context(), "", bert.Options{})
	require.NoError(b, err)
	opts := hitrate.DefaultOptions()
	opts.Embedder = embed.NewMemo(model, len(log.Events))
	opts.Semantic = true
	opts.SemanticSizes = []int{10_000}
	opts.ErrorTargets = []float64{0.01, 0.02, 0.05}
	opts.Taus = nil
	for percent := 80; percent < 100; percent++ {
		opts.Taus = append(opts.Taus, float64(percent)/100)
	}

	const shuffles = 10
	var workloads []hitrate.Workload
	for seed := range uint64(shuffles) {
		shuffled := log
		shuffled.Events = slices.Clone(log.Events)
		rand.New(rand.NewPCG(*firstSeed+seed, 0)).Shuffle(len(log.Events), func(i, j int) {
			shuffled.Events[i], shuffled.Events[j] = shuffled.Events[j], shuffled.Events[i]
		})
		report, err := hitrate.Run(b.Context(), []trace.Trace{shuffled}, opts)
		require.NoError(b, err)
		workloads = append(workloads, report.Workloads[0])
	}

	for i, target := range opts.ErrorTargets {
		var rates, falseRates []float64
		var hits, wrong int
		var fixed, proven float64
		for _, w := range workloads {
			p := w.Targets[i]
			rates = append(rates, 100*p.SemanticHitRate)
			falseRates = append(falseRates, 100*p.FalseHitRate)
			hits += p.SemanticHits
			wrong += p.False
			fixed += bestHitRate(w.Semantic, func(p hitrate.SemanticPoint) bool { return p.FalseHitRate <= target })
			proven += bestHitRate(w.Semantic, func(p hitrate.SemanticPoint) bool { return p.FalseHitUpper <= target })
		}
		fmt.Printf("target %g%%: hits %.1f%% (%.1f to %.1f), false %.2f%% (worst %.2f%%); best fixed τ: hits %.1f%%, or %.1f%% by its bound\n",
			100*target, 100*float64(hits)/float64(shuffles*len(log.Events)), slices.Min(rates), slices.Max(rates),
			100*float64(wrong)/float64(max(1, hits)), slices.Max(falseRates), 100*fixed/shuffles, 100*proven/shuffles)
		if slices.Max(falseRates) > 100*target {
			b.Errorf("the target of %g%% was missed: %.2f", 100*target, falseRates)
		}
	}
}

func bestHitRate(points []hitrate.SemanticPoint, valid func(hitrate.SemanticPoint) bool) (best float64) {
	for _, p := range points {
		if valid(p) {
			best = max(best, p.SemanticHitRate)
		}
	}
	return best
}
