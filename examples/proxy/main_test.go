package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
	for _, flags := range []string{"--cache-size 0", "--fresh 0s", "--tau 2 --semantic", "--guard", "--error-target 0.01", "--timeout 0s", "--api-key-var ASSAY_UNSET", "--listen nonsense"} {
		_, err := parse(strings.Fields(flags), io.Discard, io.Discard)
		assert.ErrorContains(t, err, strings.Fields(flags)[0])
	}
}
