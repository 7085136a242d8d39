package cache

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

// near returns a unit vector that is centre plus noise of about that length.
func near(random *rand.Rand, centre []float32, noise float64) []float32 {
	v, squares := make([]float32, len(centre)), 0.0
	for i := range v {
		v[i] = centre[i] + float32(random.NormFloat64()*noise/math.Sqrt(float64(len(v))))
		squares += float64(v[i] * v[i])
	}
	for i := range v {
		v[i] /= float32(math.Sqrt(squares))
	}
	return v
}

func plainLoop(vectors [][]float32, query []float32) (best int) {
	var highest float32
	for i, v := range vectors {
		var dot float32
		for j, x := range query {
			dot += x * v[j]
		}
		if dot > highest {
			best, highest = i, dot
		}
	}
	return best
}

// BenchmarkSemanticLookup searches 10,000 vectors of 384 dimensions. They lie in
// 100 clusters, so that each query has many rivals above the threshold.
func BenchmarkSemanticLookup(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	centres, queries, vectors := make([][]float32, 100), make([][]float32, 100), make([][]float32, 10_000)
	for i := range centres {
		centres[i] = near(random, make([]float32, 384), 1)
		queries[i] = near(random, centres[i], 0.25)
	}
	tier, err := cache.NewSemantic[int, int](cache.SemanticOptions{MaxEntries: len(vectors), Guard: func(_, _ string) bool { return true }})
	require.NoError(b, err)
	for i := range vectors {
		vectors[i] = near(random, centres[i%len(centres)], 0.25)
		require.NoError(b, tier.Set(0, strconv.Itoa(i), vectors[i], i))
	}
	for _, query := range queries {
		match, ok, err := tier.Get(0, "", query)
		require.NoError(b, err)
		require.True(b, ok)
		require.Equal(b, plainLoop(vectors, query), match.Value)
	}

	b.Run("plain", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			plainLoop(vectors, queries[i%len(queries)])
		}
	})
	b.Run("assay", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			_, _, _ = tier.Get(0, "", queries[i%len(queries)])
		}
	})
}
