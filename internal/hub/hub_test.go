package hub

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/atomicfile"
)

func TestFolderWinsOverHubName(t *testing.T) {
	f := newFakeHub(t)
	t.Chdir(t.TempDir())
	require.NoError(t, atomicfile.WriteBytes("org/name/config.json", []byte("mine")))
	repo := open(t, "org/name")
	assert.Equal(t, "mine", read(t, repo, "config.json"))
	_, err := repo.File(t.Context(), "model.safetensors")
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.Empty(t, f.seen(http.MethodHead))
}

func TestOpenRefusesWhatIsNeitherFolderNorName(t *testing.T) {
	newFakeHub(t)
	for _, name := range []string{"", "./missing", "/no/such/folder", "a/b/c", "../x", "a--b/c", "org/name@../x", "a b"} {
		_, err := Open(name, Options{})
		require.ErrorContains(t, err, "neither a folder nor a Hub name", name)
	}
	_, err := Open("hub.go", Options{})
	require.ErrorContains(t, err, "name its folder")
}

func TestFilesGoWherePythonLooksForThem(t *testing.T) {
	f := newFakeHub(t)
	path, err := open(t, "org/name").File(t.Context(), "model.safetensors")
	require.NoError(t, err)

	dir := filepath.Join(f.cache, "models--org--name")
	assert.Equal(t, filepath.Join(dir, "snapshots", firstCommit, "model.safetensors"), path)
	ref, err := os.ReadFile(filepath.Join(dir, "refs", "main"))
	require.NoError(t, err)
	assert.Equal(t, firstCommit, string(ref))
	if target, err := os.Readlink(path); err == nil { // Windows may have moved the blob instead
		assert.Equal(t, filepath.Join("..", "..", "blobs", sha256Hex(weights)), target)
	}
}

func TestOddNamesAndEmptyFilesArrive(t *testing.T) {
	newFakeHub(t)
	repo := open(t, "org/name")
	assert.Equal(t, "odd", read(t, repo, "sub/a b#?%.txt"))
	assert.Empty(t, read(t, repo, "empty"))
}

func TestNothingIsDownloadedTwice(t *testing.T) {
	f := newFakeHub(t)
	for range 2 {
		repo := open(t, "org/name")
		assert.Equal(t, "one", read(t, repo, "config.json"))
		assert.Equal(t, weights, read(t, repo, "model.safetensors"))
	}
	assert.Len(t, f.seen(http.MethodGet), 2)
	assert.Len(t, f.seen(http.MethodHead), 3, "once the commit is known, cached files need no request")
}

func TestAllFilesComeFromOneCommit(t *testing.T) {
	f := newFakeHub(t)
	repo := open(t, "org/name")
	assert.Equal(t, "one", read(t, repo, "config.json"))
	f.push(secondCommit)
	assert.Equal(t, weights, read(t, repo, "model.safetensors"))
	assert.Equal(t, firstCommit, repo.Commit())
	assert.Equal(t, "two", read(t, open(t, "org/name"), "config.json"))
	assert.Equal(t, "one", read(t, open(t, "org/name@"+firstCommit), "config.json"))
}

func TestCacheAnswersWhenTheHubCannot(t *testing.T) {
	for name, cutOff := range map[string]func(*testing.T, *fakeHub){
		"offline mode":               func(t *testing.T, _ *fakeHub) { t.Setenv("HF_HUB_OFFLINE", "true") },
		"transformers' offline mode": func(t *testing.T, _ *fakeHub) { t.Setenv("TRANSFORMERS_OFFLINE", "1") },
		"dropped connections":        func(_ *testing.T, f *fakeHub) { f.on(http.MethodHead, -1, hangUp) },
		"a portal's page":            func(_ *testing.T, f *fakeHub) { f.on(http.MethodHead, -1, reply(http.StatusOK)) },
		"silence": func(t *testing.T, f *fakeHub) {
			t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.005")
			f.on(http.MethodHead, -1, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeHub(t)
			online := open(t, "org/name")
			read(t, online, "config.json")
			_, err := online.File(t.Context(), "absent.json")
			require.ErrorIs(t, err, fs.ErrNotExist)
			cutOff(t, f)

			repo := open(t, "org/name")
			assert.Equal(t, "one", read(t, repo, "config.json"))

			_, err = repo.File(t.Context(), "absent.json")
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.NotErrorIs(t, err, ErrNotCached, "its absence was remembered")

			_, err = repo.File(t.Context(), "model.safetensors")
			require.ErrorIs(t, err, ErrNotCached)
			require.ErrorIs(t, err, fs.ErrNotExist)

			_, err = open(t, "org/other").File(t.Context(), "config.json")
			require.ErrorIs(t, err, ErrNotCached)
			require.NotErrorIs(t, err, fs.ErrNotExist)
		})
	}
}

func TestACacheThatCannotRecordABranchStillServesItsFiles(t *testing.T) {
	f := newFakeHub(t)
	read(t, open(t, "org/name@"+firstCommit), "config.json")
	// A file in the place of the folder stands for a read-only cache, which would not stop root.
	require.NoError(t, os.WriteFile(filepath.Join(f.cache, "models--org--name", "refs"), nil, 0o600))
	assert.Equal(t, "one", read(t, open(t, "org/name"), "config.json"))
}

func TestMirrorsBare404IsBelievedOnlyOffline(t *testing.T) {
	f := newFakeHub(t)
	repo := open(t, "org/name")
	read(t, repo, "config.json")
	f.on(http.MethodHead, 1, reply(http.StatusNotFound))
	_, err := repo.File(t.Context(), "model.safetensors")
	require.ErrorIs(t, err, fs.ErrNotExist)

	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = open(t, "org/name").File(t.Context(), "model.safetensors")
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NotErrorIs(t, err, ErrNotCached)

	assert.Equal(t, weights, read(t, repo, "model.safetensors"))
}

func TestFailingHubIsRetriedOnlyForWhatTheCacheLacks(t *testing.T) {
	f := newFakeHub(t)
	f.on(http.MethodHead, 1, reply(http.StatusServiceUnavailable))
	assert.Equal(t, "one", read(t, open(t, "org/name"), "config.json"))
	f.on(http.MethodHead, -1, reply(http.StatusServiceUnavailable))
	assert.Equal(t, "one", read(t, open(t, "org/name"), "config.json"))
	assert.Len(t, f.seen(http.MethodHead), 3)
}

func TestRefusalsNameTheirCause(t *testing.T) {
	f := newFakeHub(t)
	for want, handler := range map[string]http.HandlerFunc{
		"gated":            reply(http.StatusUnauthorized, "X-Error-Code", "GatedRepo"),
		"no such model":    reply(http.StatusNotFound, "X-Error-Code", "RepoNotFound"),
		"valid HF_TOKEN":   reply(http.StatusUnauthorized),
		"no such revision": reply(http.StatusNotFound, "X-Error-Code", "RevisionNotFound"),
		"403 Forbidden no": reply(http.StatusForbidden, "X-Error-Message", "no"),
	} {
		f.on(http.MethodHead, -1, handler)
		_, err := open(t, "org/name").File(t.Context(), "config.json")
		require.ErrorContains(t, err, "org/name: config.json: ")
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, fs.ErrNotExist)
	}
}

func TestAFailingHubIsRetriedAsInPythonForTheFirstFileAlone(t *testing.T) {
	for _, failure := range []http.HandlerFunc{reply(http.StatusBadGateway), hangUp} {
		f := newFakeHub(t)
		f.on(http.MethodHead, -1, failure)
		repo := open(t, "org/name")
		for _, name := range []string{"config.json", "model.safetensors"} {
			_, err := repo.File(t.Context(), name)
			require.ErrorIs(t, err, ErrNotCached)
		}
		var waited time.Duration
		for _, d := range f.waits {
			waited += d
		}
		assert.InDelta(t, 21, waited.Seconds(), 4)
		assert.Len(t, f.seen(http.MethodHead), 7+1)
	}
}

func TestItWaitsAsLongAsTheHubAsks(t *testing.T) {
	for _, method := range []string{http.MethodHead, http.MethodGet} {
		for want, handler := range map[time.Duration]http.HandlerFunc{
			7 * time.Second:  reply(http.StatusServiceUnavailable, "Retry-After", "7"),
			9 * time.Second:  reply(http.StatusTooManyRequests, "Retry-After", "9", "RateLimit", `"resolvers";r=5;t=42`),
			42 * time.Second: reply(http.StatusTooManyRequests, "RateLimit", `"resolvers";r=0;t=42`),
		} {
			f := newFakeHub(t)
			f.on(method, 1, handler)
			assert.Equal(t, "one", read(t, open(t, "org/name"), "config.json"))
			assert.Equal(t, []time.Duration{want}, f.waits)
		}
	}
}

func TestRenamedModelIsFollowed(t *testing.T) {
	f := newFakeHub(t)
	for _, host := range []string{"", f.hub.URL} {
		t.Setenv("HF_HUB_CACHE", t.TempDir())
		f.on(http.MethodHead, 1, reply(http.StatusTemporaryRedirect, "Location", host+"/org/name/resolve/main/config.json"))
		assert.Equal(t, "one", read(t, open(t, "old-name"), "config.json"))
	}
}

func TestARedirectIsFollowedToTheHubButNotToStorageOrPastAFilesDetails(t *testing.T) {
	from := []*http.Request{httptest.NewRequest(http.MethodHead, "https://mirror.example/a", nil)} // none is sent
	for _, c := range []struct {
		to, linkedETag string
		want           error
	}{
		{defaultEndpoint + "/a", "", nil},
		{"https://mirror.example/b", "", nil},
		{"https://mirror.example/b", "abc", http.ErrUseLastResponse},
		{"https://storage.example/a", "", http.ErrUseLastResponse},
	} {
		next := httptest.NewRequest(http.MethodHead, c.to, nil)
		next.Response = &http.Response{Header: http.Header{"X-Linked-Etag": {c.linkedETag}}}
		assert.Equal(t, c.want, checkRedirect(next, from), c)
	}
}

func TestTokenGoesToTheHubAlone(t *testing.T) {
	f := newFakeHub(t)
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("HF_HOME"), "token"), []byte("hf_saved\r\n"), 0o600))
	read(t, open(t, "org/name"), "model.safetensors")
	t.Setenv("HF_TOKEN", "hf_variable")
	f.on(http.MethodGet, 1, reply(http.StatusFound, "Location", f.storage.URL+"/org/name/resolve/main/config.json"))
	read(t, open(t, "org/name"), "config.json")

	assert.Equal(t, "Bearer hf_saved", f.seen(http.MethodHead)[0].authorization)
	assert.Equal(t, []request{
		{method: http.MethodGet, host: f.storage.URL},
		{method: http.MethodGet, host: f.hub.URL, authorization: "Bearer hf_variable"},
		{method: http.MethodGet, host: f.storage.URL},
	}, f.seen(http.MethodGet))
}

func TestNamesStayInsideTheFolder(t *testing.T) {
	f := newFakeHub(t)
	for _, repo := range []*Repo{open(t, "org/name"), open(t, t.TempDir())} {
		for _, name := range []string{"../x", "/x", "a/../../x", `..\x`, "C:x", "", "."} {
			_, err := repo.File(t.Context(), name)
			require.ErrorContains(t, err, "outside the model's folder", name)
		}
	}
	for _, handler := range []http.HandlerFunc{
		reply(http.StatusOK, "X-Repo-Commit", "../x", "ETag", `"abc"`),
		reply(http.StatusOK, "X-Repo-Commit", firstCommit, "ETag", `"../x"`),
	} {
		f.on(http.MethodHead, -1, handler)
		_, err := open(t, "org/name").File(t.Context(), "config.json")
		require.ErrorContains(t, err, "../x")
	}
	entries, err := os.ReadDir(f.cache)
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestRealHubServesAModelByName(t *testing.T) {
	if os.Getenv("ASSAY_TEST_DOWNLOAD") != "1" {
		t.Skip("set ASSAY_TEST_DOWNLOAD=1 to download")
	}
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	repo := open(t, "openai-community/gpt2")
	assert.Contains(t, read(t, repo, "config.json"), `"model_type": "gpt2"`)
	_, err := repo.File(t.Context(), "model.safetensors.index.json")
	require.ErrorIs(t, err, fs.ErrNotExist)
}
