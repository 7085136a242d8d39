package embedder_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/examples/internal/embedder"
)

func ExampleOpen() {
	ctx := context.Background()
	model, release, err := embedder.Open(ctx, embedder.Options{Kind: "synthetic"}) // or "local", for MiniLM
	if err != nil {
		log.Fatal(err)
	}
	defer release()
	vectors, err := model.Embed(ctx, []string{"reset password"})
	fmt.Println(len(vectors[0]), err)
	// Output: 128 <nil>
}

func TestUnknownNamesAreRefused(t *testing.T) {
	_, _, err := embedder.Open(t.Context(), embedder.Options{Kind: "magic"})
	require.ErrorContains(t, err, `embedder is "magic"`)
	_, _, err = embedder.Open(t.Context(), embedder.Options{Kind: "api", Provider: "acme"})
	require.ErrorContains(t, err, `embed-provider is "acme"`)
}
