package hub

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// emptyHome unsets the Hub's variables, and returns a new home folder.
func emptyHome(t *testing.T) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	for _, name := range []string{
		"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
		"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
		"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT",
	} {
		t.Setenv(name, "")
	}
	return home
}

func with(t *testing.T, setting string) environment {
	name, value, _ := strings.Cut(setting, "=")
	t.Setenv(name, value)
	env, err := readEnvironment()
	require.NoError(t, err)
	return env
}

func TestCacheFolderFollowsPythonsVariables(t *testing.T) {
	home := emptyHome(t)
	t.Setenv("JOB", "7")
	for _, step := range []struct{ set, want string }{ // each overrides the one before
		{"HF_HOME=", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME=~/xdg", "xdg/huggingface/hub"},
		{"HF_HOME=$HOME/hf", "hf/hub"},
		{"HUGGINGFACE_HUB_CACHE=~", ""},
		{"HF_HUB_CACHE=~/${JOB}x/$JOB/$NOT_SET_ANYWHERE", "7x/7/$NOT_SET_ANYWHERE"},
	} {
		assert.Equal(t, filepath.Join(home, step.want), filepath.Clean(with(t, step.set).cache), step.set)
	}
}

func TestTokenFollowsPythonsVariables(t *testing.T) {
	home := emptyHome(t)
	for _, name := range []string{"token", "other"} {
		require.NoError(t, os.WriteFile(filepath.Join(home, name), []byte("saved-"+name+"\n"), 0o600))
	}
	for _, step := range []struct{ set, want string }{ // each overrides the one before
		{"HF_HOME=~", "saved-token"},
		{"HF_TOKEN_PATH=$HOME/other", "saved-other"},
		{"HUGGING_FACE_HUB_TOKEN=old", "old"},
		{"HF_TOKEN= new\r\n", "new"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN=yes", ""},
	} {
		assert.Equal(t, step.want, with(t, step.set).token, step.set)
	}
}
