package embed

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/fingerprint"
)

func TestRequestsHaveTheDocumentedShape(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		assertEmbeds(t, f.client(t, ServiceOptions{Key: testKey}), twoTexts)
		request := f.seen()[0]
		assert.Equal(t, f.path, request.path)
		assert.Equal(t, "Bearer "+testKey, request.authorization)
		assert.JSONEq(t, f.request, request.body)

		own, err := f.open(ServiceOptions{Key: testKey}) // built, never called
		require.NoError(t, err)
		assert.Equal(t, f.url, own.(*service).opts.URL)
	})
}

func TestURLMayBeABaseOrAnEndpoint(t *testing.T) {
	f := newFake(t, formats[0])
	for given, want := range map[string]string{
		"/": "/v1/embeddings", "/v1/": "/v1/embeddings", "/ai/v1": "/ai/v1/embeddings", "/embed?v=2": "/embed?v=2",
	} {
		f.play()
		assertEmbeds(t, f.client(t, ServiceOptions{URL: given}), twoTexts)
		assert.Equal(t, want, f.seen()[0].path)
	}
	_, err := NewOpenAI(ServiceOptions{URL: "localhost:8080"})
	require.ErrorContains(t, err, "http://")
}

func TestModelNameStaysInItsPlaceInTheURL(t *testing.T) {
	s, err := NewHuggingFace(ServiceOptions{Key: testKey, Model: "org/a b?c/../d"})
	require.NoError(t, err)
	assert.Contains(t, s.(*service).opts.URL, "/models/org/a%20b%3Fc%2F..%2Fd/pipeline/")
}

func TestTheUsualKeyGoesOnlyToItsOwnProvider(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		_, err := f.open(ServiceOptions{})
		require.ErrorContains(t, err, f.variable)
		_, err = f.open(ServiceOptions{KeyVariable: "ASSAY_NO_SUCH_KEY", URL: f.server.URL})
		require.ErrorContains(t, err, "ASSAY_NO_SUCH_KEY")

		assertEmbeds(t, f.client(t, ServiceOptions{}), twoTexts)
		t.Setenv(f.variable, "usual\r\n")
		own, err := f.open(ServiceOptions{}) // built, never called
		require.NoError(t, err)
		assert.Equal(t, "usual", own.(*service).opts.Key)
		t.Setenv("MY_KEY", "mine")
		for _, opts := range []ServiceOptions{{}, {KeyVariable: "MY_KEY"}, {Key: "given"}} {
			assertEmbeds(t, f.client(t, opts), twoTexts)
		}
		for i, want := range []string{"", "", "Bearer mine", "Bearer given"} {
			assert.Equal(t, want, f.seen()[i].authorization)
		}
	})
}

func TestKeyNeverAppearsInAnError(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		for _, handler := range []http.HandlerFunc{
			f.fail(http.StatusUnauthorized, "Incorrect API key: "+testKey),
			f.fail(http.StatusUnauthorized, strings.Repeat("x", 292)+testKey), // across the cut
			reply(http.StatusOK, "<html>"+testKey),
			func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			f.play(handler)
			_, err := f.client(t, ServiceOptions{Key: testKey, URL: "/?key=" + testKey, attempts: 1}).Embed(t.Context(), twoTexts)
			require.Error(t, err)
			assert.NotContains(t, err.Error(), testKey[:6])
		}
		for _, opts := range []ServiceOptions{{KeyVariable: testKey}, {Key: testKey + "\nmore"}} {
			_, err := f.open(opts)
			require.Error(t, err)
			assert.NotContains(t, err.Error(), testKey)
		}
	})
}

func TestBatchesAreSplitToTheLimit(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		texts := make([]string, 2*f.limit+1)
		for i := range texts {
			texts[i] = strings.Repeat("x", 1+i%50)
		}
		s := f.client(t, ServiceOptions{})
		assertEmbeds(t, s, texts)
		assertEmbeds(t, s, nil)
		assert.Equal(t, []int{f.limit, f.limit, 1}, f.batches())
	})
}

func TestOpenAIBatchesStayUnderItsTokenLimit(t *testing.T) {
	f := newFake(t, formats[0])
	assertEmbeds(t, f.client(t, ServiceOptions{}), slices.Repeat([]string{strings.Repeat("x", 8000)}, 40))
	assert.Equal(t, []int{37, 3}, f.batches())
}

func TestBatchIsHalvedForAServerWithALowerLimit(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		f.maxTexts = 3
		for _, f.tooLarge = range []int{400, 413, 422} {
			f.play()
			assertEmbeds(t, f.client(t, ServiceOptions{}), slices.Repeat(twoTexts, 4))
			assert.Equal(t, []int{8, 4, 2, 2, 2, 2}, f.batches())
		}
	})
}

func TestBadTextIsRefusedByIndexBeforeAnyRequest(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		for _, text := range []string{"", " \n", "caf\xe9"} {
			_, err := f.client(t, ServiceOptions{}).Embed(t.Context(), append(slices.Repeat(twoTexts, f.limit), text))
			var bad *TextError
			require.ErrorAs(t, err, &bad)
			assert.Equal(t, 2*f.limit, bad.Index)
		}
		assert.Empty(t, f.seen())
	})
}

func TestBadRepliesAreRefused(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		for want, handler := range map[string]http.HandlerFunc{
			"1 vectors for 2 texts": f.answer("[1, 2]"),
			"3 vectors for 2 texts": f.answer("[1]", "[2]", "[3]"),
			"1 dimensions, not 2":   f.answer("[1, 2]", "[1]"),
			"empty vector":          f.answer("[]", "[]"),
			"value 1 of a vector":   f.answer("[1, 2]", "[1, null]"),
			"value 0 of a vector":   f.answer("[1e39, 2]", "[1, 2]"),
			"invalid character 'N'": f.answer("[NaN, 2]", "[1, 2]"),
			"sentence model":        f.answer("[[1], [2]]", "[[1], [2]]"),
			"Please log in":         reply(http.StatusOK, "<html>Please log in"),
			"overloaded":            f.fail(http.StatusOK, "overloaded"),
			"far longer":            reply(http.StatusOK, strings.Repeat(" ", 3<<20)),
		} {
			f.play(handler)
			_, err := f.client(t, ServiceOptions{}).Embed(t.Context(), twoTexts)
			require.ErrorContains(t, err, want)
			assert.Len(t, f.seen(), 1)
		}
	})
}

func TestOpenAIIndexesMustNameEachTextOnce(t *testing.T) {
	f := newFake(t, formats[0])
	for _, index := range []int{0, 2, -1} {
		f.play(reply(http.StatusOK, fmt.Sprintf(`{"data": [{"index": 0, "embedding": [1]}, {"index": %d, "embedding": [2]}]}`, index)))
		_, err := f.client(t, ServiceOptions{}).Embed(t.Context(), twoTexts)
		require.ErrorContains(t, err, "repeated or out of range")
	}
}

func TestVectorsKeepOneSize(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		_, err := f.client(t, ServiceOptions{Dimensions: 256}).Embed(t.Context(), twoTexts)
		require.ErrorContains(t, err, "2 dimensions, not 256")
		assert.Regexp(t, `"(output_dimension|dimensions)":256`, f.seen()[0].body)

		s := f.client(t, ServiceOptions{})
		assertEmbeds(t, s, twoTexts)
		f.play(f.answer("[1]", "[2]"))
		_, err = s.Embed(t.Context(), twoTexts)
		require.ErrorContains(t, err, "1 dimensions, not 2")
	})
}

func TestTransientFailuresAreRetried(t *testing.T) {
	f := newFake(t, formats[0])
	brokenOff := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "[")
	}
	f.play(brokenOff, f.fail(http.StatusTooManyRequests, "later"), f.fail(http.StatusServiceUnavailable, "later"))
	assertEmbeds(t, f.client(t, ServiceOptions{}), twoTexts)
}

func TestPermanentFailuresAreNotRetried(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		const noCredit = `{"error": {"message": "no credit", "type": "insufficient_quota", "code": "insufficient_quota"}}`
		for want, handler := range map[string]http.HandlerFunc{
			`401 Unauthorized: "bad key"`:           f.fail(http.StatusUnauthorized, "bad key"),
			`404 Not Found: "no such model"`:        f.fail(http.StatusNotFound, "no such model"),
			`422 Unprocessable Entity: "too long"`:  f.fail(http.StatusUnprocessableEntity, "too long"),
			`429 Too Many Requests: "no credit"`:    reply(http.StatusTooManyRequests, noCredit),
			`410 Gone: "<h1>Moved</h1> \x1b[31mup"`: reply(http.StatusGone, "<h1>Moved</h1>\r\n\x1b[31mup"),
		} {
			f.play(handler)
			_, err := f.client(t, ServiceOptions{}).Embed(t.Context(), []string{"a"})
			require.EqualError(t, err, f.name+": "+want)
		}
	})
}

func TestSlowServerTimesOutAndIsNotAskedAgain(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		for _, sendHeaders := range []bool{false, true} {
			f.play(func(w http.ResponseWriter, r *http.Request) {
				if sendHeaders {
					w.(http.Flusher).Flush()
				}
				<-r.Context().Done()
			})
			s := f.client(t, ServiceOptions{Timeout: 50 * time.Millisecond})
			_, err := s.Embed(t.Context(), twoTexts)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.EqualError(t, err, f.name+": no reply in 50ms: context deadline exceeded")
		}
	})
}

func TestOpenAIItemsWithoutAnIndexAreInOrder(t *testing.T) {
	f := newFake(t, formats[0])
	f.play(reply(http.StatusOK, `{"data": [{"embedding": [1, 1]}, {"index": null, "embedding": [2, 1]}]}`))
	assertEmbeds(t, f.client(t, ServiceOptions{}), twoTexts)
}

func TestKeyDoesNotFollowARedirectToAnotherServer(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		other := newFake(t, f.format)
		f.play(http.RedirectHandler(other.server.URL, http.StatusTemporaryRedirect).ServeHTTP)
		assertEmbeds(t, f.client(t, ServiceOptions{Key: testKey}), twoTexts)
		assert.Equal(t, "Bearer "+testKey, f.seen()[0].authorization)
		assert.Empty(t, other.seen()[0].authorization)
	})
}

func TestATextThatTheServerMayCutIsReported(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fake) {
		long := strings.Repeat("word ", 300)
		memo := NewMemo(f.client(t, ServiceOptions{}), 0)
		require.NoError(t, CheckText(memo, "a short question"))
		require.ErrorIs(t, CheckText(memo, long), ErrTruncated)
		require.NoError(t, CheckText(f.client(t, ServiceOptions{MaxTokens: 8192}), long))
	})
}

func TestFingerprintsTellModelsApartAndIgnoreTheKey(t *testing.T) {
	f := newFake(t, formats[0])
	of := func(opts ServiceOptions) string {
		name, err := fingerprint.Of(NewMemo(f.client(t, opts), 0))
		require.NoError(t, err)
		return name
	}
	assert.Equal(t, of(ServiceOptions{}), of(ServiceOptions{Key: testKey}))
	for _, other := range []ServiceOptions{{Model: "large"}, {Dimensions: 8}, {URL: "/other"}} {
		assert.NotEqual(t, of(ServiceOptions{}), of(other))
	}
}

func TestAnEmbedderThatWasNotSetUpGivesAnError(t *testing.T) {
	_, err := NewMemo(nil, 0).Embed(t.Context(), twoTexts)
	require.Error(t, err)
}
