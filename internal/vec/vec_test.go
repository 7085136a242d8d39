package vec

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKernelEqualsItsGoTwin(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, width := range []int{lane, 3 * lane, 384} {
		for _, n := range []int{1, 2, 7} {
			rows, query := make([]int8, n*width), make([]int16, width)
			for i := range rows {
				rows[i] = int8(random.Int())
			}
			for i := range query {
				query[i] = int16(random.Int())
			}
			got, want := make([]int32, n), make([]int32, n)
			dots(got, rows, query)
			dotsGo(want, rows, query)
			assert.Equal(t, want, got)
		}
	}
}

func anyRow(int) bool { return true }

func TestNearestEqualsAPlainLoop(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, dimensions := range []int{1, 3, 33, 384} {
		draw := func() Vector {
			values, scale := make([]float32, dimensions), math.Pow(10, 60*random.Float64()-30)
			for i := range values {
				values[i] = float32(scale * math.Pow(random.NormFloat64(), 3)) // heavy tails round worst
			}
			v, err := New(values, 0)
			require.NoError(t, err)
			return v
		}
		var m Matrix
		var rows []Vector
		for range 700 {
			rows = append(rows, draw())
			m.Append(rows[len(rows)-1])
		}
		for range 100 {
			i, last := random.IntN(len(rows)), len(rows)-1
			m.Remove(i)
			rows[i], rows = rows[last], rows[:last]
		}
		for range 10 {
			query := draw()
			floor := Cosine(query, rows[random.IntN(len(rows))]) // one row lies on the floor itself
			var want []Neighbour
			for i, row := range rows {
				if cosine := Cosine(query, row); cosine >= floor {
					want = append(want, Neighbour{i, cosine})
				}
			}
			slices.SortStableFunc(want, func(a, b Neighbour) int { return cmp.Compare(b.Cosine, a.Cosine) })
			for _, k := range []int{1, 5, len(rows)} {
				require.Equal(t, want[:min(k, len(want))], m.Nearest(query, k, floor, anyRow))
			}
		}
	}
}

func TestTheWidestVectorDoesNotOverflow(t *testing.T) {
	values := make([]float32, MaxDimensions)
	for i := range values {
		values[i] = 1
	}
	v, err := New(values, 0)
	require.NoError(t, err)
	var m Matrix
	m.Append(v)
	assert.Equal(t, []Neighbour{{0, 1}}, m.Nearest(v, 1, 1, anyRow))

	_, err = New(append(values, 1), 0)
	assert.ErrorContains(t, err, "65537 dimensions")
}
