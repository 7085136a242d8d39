package httpx_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/httpx"
)

const key = "sk-0123456789"

var post = httpx.Request{Method: http.MethodPost, Body: "text"}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// patient returns a client, and the waits that it did not really spend.
func patient(t *testing.T, opts httpx.Options) (*httpx.Client, *[]time.Duration) {
	waits := new([]time.Duration)
	opts.Sleep = func(_ context.Context, d time.Duration) error {
		*waits = append(*waits, d)
		return nil
	}
	c, err := httpx.New(opts)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, waits
}

func TestAKeyFollowsARedirectOnlyWithinItsServer(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization"), r.Header.Get("Api-Key"), r.Header.Get("Referer"))
	}
	other := serve(t, echo) // the same host, on another port
	own := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
			return
		}
		echo(w, r)
	})
	for header, sent := range map[string]string{"": "Bearer " + key, "api-key": key} {
		for _, lent := range []*http.Client{nil, {}} {
			c, _ := patient(t, httpx.Options{URL: own, Key: key, KeyHeader: header, HTTP: lent})
			for to, want := range map[string]string{"/moved": sent, own + "/moved": sent, other: ""} {
				reply, err := c.Call(t.Context(), httpx.Request{Method: http.MethodPost, Path: "/?to=" + to})
				require.NoError(t, err)
				assert.Equal(t, want, string(reply))
			}
		}
	}
}

func TestARedirectThatLoopsOrDropsTheBodyIsARefusal(t *testing.T) {
	for _, status := range []int{http.StatusFound, http.StatusTemporaryRedirect} {
		c, waits := patient(t, httpx.Options{URL: serve(t, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/new?signature=secret", status)
		})})
		_, err := c.Call(t.Context(), post)
		require.ErrorContains(t, err, `/new"`)
		assert.Empty(t, *waits)
	}
}

func TestRetriesBackOffAndEnd(t *testing.T) {
	c, waits := patient(t, httpx.Options{Key: key, Attempts: 7, URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error": {"message": "down for `+key+`"}}`, http.StatusBadGateway)
	})})
	_, err := c.Call(t.Context(), post)
	require.EqualError(t, err, `after 7 attempts: 502 Bad Gateway: "down for [key]"`)
	require.Len(t, *waits, 6)
	for i, seconds := range []float64{0.5, 1, 2, 4, 8, 8} {
		assert.InEpsilon(t, seconds, (*waits)[i].Seconds(), 0.25)
	}
}

func TestRetryAfterIsHonouredUpToAMinute(t *testing.T) {
	script := make(chan string, 3)
	for _, after := range []string{"7", "3600", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)} {
		script <- after
	}
	c, waits := patient(t, httpx.Options{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if len(script) > 0 {
			w.Header().Set("Retry-After", <-script)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})})
	_, err := c.Call(t.Context(), post)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{7 * time.Second, time.Minute, time.Minute}, *waits)
}

func TestOnlyTransientFailuresAreRetried(t *testing.T) {
	for status, retries := range map[int]int{400: 0, 401: 0, 404: 0, 408: 3, 409: 3, 429: 3, 500: 3, 503: 3} {
		c, waits := patient(t, httpx.Options{URL: serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })})
		_, err := c.Call(t.Context(), post)
		var refusal *httpx.StatusError
		require.ErrorAs(t, err, &refusal)
		assert.Equal(t, status, refusal.Status)
		assert.Len(t, *waits, retries, status)
	}
}

func TestProgressStartsTheCountOfAttemptsAgain(t *testing.T) {
	c, _ := patient(t, httpx.Options{URL: serve(t, nil), Attempts: 2})
	calls := 0
	err := c.Retry(t.Context(), func() error {
		if calls++; calls <= 5 {
			return httpx.Interrupted(errors.New("broke"))
		}
		return httpx.Transient(errors.New("silent"))
	})
	require.EqualError(t, err, "after 2 attempts: silent")
	assert.Equal(t, 7, calls)
}

func TestCancellationCutsAWaitShort(t *testing.T) {
	c, err := httpx.New(httpx.Options{URL: serve(t, nil)})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	err = c.Retry(ctx, func() error {
		return &httpx.StatusError{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}}
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
