package scratch_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/examples/internal/scratch"
)

func TestAKilledRunsFolderIsRemovedAndALiveOnesIsNot(t *testing.T) {
	tmp := t.TempDir()
	t.Setenv("TMPDIR", tmp)
	t.Setenv("TMP", tmp)
	live, removeLive, err := scratch.Dir()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(live, "data"), nil, 0o600))
	killed := live + "-copy" // the same files, with no lock held
	require.NoError(t, os.CopyFS(killed, os.DirFS(live)))

	_, remove, err := scratch.Dir()
	require.NoError(t, err)
	defer remove()
	assert.NoDirExists(t, killed)
	assert.FileExists(t, filepath.Join(live, "data"))
	removeLive()
	assert.NoDirExists(t, live)
}
