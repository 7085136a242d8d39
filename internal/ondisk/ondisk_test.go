package ondisk_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/ondisk"
)

func TestCheckpointsAreTheNumberedFoldersInOrderOfStep(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"checkpoint-10", "checkpoint-9", "checkpoint-best", "tmp-checkpoint-11"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	file := filepath.Join(dir, "checkpoint-8")
	require.NoError(t, os.WriteFile(file, nil, 0o600))

	assert.Equal(t, []string{filepath.Join(dir, "checkpoint-9"), filepath.Join(dir, "checkpoint-10")}, ondisk.Checkpoints(dir))
	assert.Empty(t, ondisk.Checkpoints(file))
}
