package digest_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/assay/assay/internal/digest"
)

func TestAFileIsNotReadOnceTheContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := digest.File(ctx, "digest.go")
	assert.ErrorIs(t, err, context.Canceled)
}
