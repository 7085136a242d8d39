package embedder_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/examples/internal/embedder"
)

func TestUnknownNamesAreRefused(t *testing.T) {
	_, _, err := embedder.Open(t.Context(), embedder.Options{Kind: "magic"})
	require.ErrorContains(t, err, `embedder is "magic"`)
	_, _, err = embedder.Open(t.Context(), embedder.Options{Kind: "api", Provider: "acme"})
	require.ErrorContains(t, err, `embed-provider is "acme"`)
}
