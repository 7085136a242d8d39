package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache"
)

func TestItServesTheDemoUntilItIsStopped(t *testing.T) {
	t.Setenv("PROXY_API_KEY", "")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	output, stdout := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, []string{"--listen", "127.0.0.1:0"}, stdout, io.Discard)
		_ = stdout.Close()
	}()
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	url := strings.TrimSpace(strings.TrimPrefix(line, "listening on "))

	for _, status := range []string{"miss", "hit"} {
		response, err := http.Post(url+"/query", "application/json", strings.NewReader(`{"query": "refund", "top_k": 1}`))
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Contains(t, string(body), "A refund reaches your card")
		assert.Contains(t, string(body), `"cache_status":"`+status)
	}
	stop()
	assert.NoError(t, <-done)
}

func TestAnAddressBeyondLoopbackNeedsAKey(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		t.Setenv("PROXY_API_KEY", "")
		_, err := parse([]string{"--listen", address}, io.Discard, io.Discard) // which opens no socket
		require.ErrorContains(t, err, "needs an API key")
		t.Setenv("PROXY_API_KEY", "secret")
		c, err := parse([]string{"--listen", address}, io.Discard, io.Discard)
		require.NoError(t, err)
		assert.Equal(t, "secret", c.APIKey)
	}
}

func TestABadFlagIsNamed(t *testing.T) {
	for _, flags := range []string{"--cache-size 0", "--fresh 0s", "--tau 2 --semantic", "--guard", "--semantic", "--tenant-field t", "--query-field q", "--backend http://127.0.0.1:1 --docs d", "--error-target 0.01", "--timeout 0s", "--api-key-var ASSAY_UNSET", "--listen nonsense"} {
		_, err := parse(strings.Fields(flags), io.Discard, io.Discard)
		assert.ErrorContains(t, err, strings.Fields(flags)[0])
	}
}

func TestTheFlagsOfAReportServeNothingOlderThanItsTTL(t *testing.T) {
	c, err := parse(strings.Fields("--cache-size 100 --fresh 300s --stale 0s"), io.Discard, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, cache.Lifetime{Fresh: 5 * time.Minute, MaxAge: 24 * time.Hour}, c.Lifetime)
}

func TestProxiesWithOtherBackendKeysShareNoNamespace(t *testing.T) {
	namespaces := map[string]bool{}
	for _, key := range []string{"", "one", "other", "one"} {
		t.Setenv("QDRANT_API_KEY", key)
		c, err := parse([]string{"--qdrant", "http://127.0.0.1:1"}, io.Discard, io.Discard) // which opens no socket
		require.NoError(t, err)
		namespaces[c.shared.Namespace] = true
	}
	assert.Len(t, namespaces, 3)
}

func TestAUsersOwnDocumentsAreSearchedWithARealModel(t *testing.T) {
	c, err := parse([]string{"--docs", "pages.txt"}, io.Discard, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "local", c.model.Kind)
}
