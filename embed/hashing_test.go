package embed_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/embed"
)

func TestHashingComparesWords(t *testing.T) {
	for _, c := range []struct {
		a, b   string
		cosine float64
	}{
		{"Reset, PASSWORD", "password reset", 1},
		{"café", "cafe\u0301", 1},
		{"reset password", "reset router", 0.5},
		{"忘记密码", "修改密码", 0.5},
		{"", " ", 1},
		{"???", "🙂", 0},
	} {
		v, err := embed.Hashing{}.Embed(t.Context(), []string{c.a, c.b})
		require.NoError(t, err)
		assert.InDelta(t, c.cosine, dot(v[0], v[1]), 1e-6, "%q and %q", c.a, c.b)
	}
}

func TestHashingVectorsCanBeStored(t *testing.T) {
	v, err := embed.Hashing{}.Embed(t.Context(), []string{"abc"})
	require.NoError(t, err)
	assert.Equal(t, 0xba, slices.Index(v[0], 1), `the SHA-256 of "abc" starts with ba 78`)
}
