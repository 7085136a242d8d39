package embed

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/assay/assay/internal/httpx"
)

// ServiceOptions configure an embedder over HTTP. The zero value calls the provider's own
// service with its default model, and the key from its usual variable.
//
// The embedder splits a batch to the provider's limits,
// and checks the number, the size and the values of the vectors that come back.
//
// It makes four attempts, with backoff, after a broken connection and after a status of
// 408, 409, 429 or 5xx, waiting as long as Retry-After asks up to a minute. It
// does not after a timeout, or when the account is out of credit. No error
// contains the key, and the key follows no redirect to another host or port.
type ServiceOptions struct {
	Model string

	// URL is the endpoint of another server that speaks the provider's format.
	// A bare host, or one with only a version such as /v1, gets the usual path:
	// /v1/embeddings for OpenAI, /v2/embed for Cohere and /embed for Hugging Face.
	// Such a server gets a key only from Key or KeyVariable.
	URL string

	// Key is the API key. If it is empty, the key is read from the environment
	// variable that KeyVariable names, or else, for the provider's own service, from its usual one.
	Key, KeyVariable string

	Dimensions int           // the size of vector to ask for and to insist on; 0 leaves it to the model
	Timeout    time.Duration // for each request; 0 means 30 seconds

	// MaxTokens is where the server's model cuts a text short, for
	// [CheckText]. The default is 256 for Hugging Face, nowhere for OpenAI's
	// own service, which refuses a long text, and otherwise 512.
	MaxTokens int

	attempts int // at each request, the first included; 0 means 4
}

type service struct {
	provider provider
	opts     ServiceOptions // with the defaults filled in
	size     atomic.Int64   // of every vector, once it is known
	client   *httpx.Client
}

func newService(p provider, opts ServiceOptions) (Embedder, error) {
	if min(opts.Dimensions, opts.MaxTokens) < 0 || opts.Timeout < 0 {
		return nil, fmt.Errorf("%s: Dimensions, Timeout and MaxTokens cannot be negative", p.name)
	}
	var err error
	if opts.Key, err = p.key(opts); err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	if opts.URL, err = p.endpoint(opts.URL); err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	opts.MaxTokens = cmp.Or(opts.MaxTokens, p.maxTokens)
	s := &service{provider: p, opts: opts}
	s.size.Store(int64(opts.Dimensions))
	s.client, err = httpx.New(httpx.Options{
		URL: opts.URL, Key: opts.Key, Timeout: opts.Timeout, Attempts: opts.attempts, HTTP: http.DefaultClient,
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.name, err)
	}
	return s, nil
}

func (p provider) key(opts ServiceOptions) (string, error) {
	variables := p.keyVariables
	if !p.owns(opts.URL) {
		variables = nil
	}
	if opts.KeyVariable != "" {
		variables = []string{opts.KeyVariable}
	}
	key := strings.TrimSpace(opts.Key)
	for _, variable := range variables {
		key = cmp.Or(key, strings.TrimSpace(os.Getenv(variable)))
	}
	switch {
	case key == "" && opts.KeyVariable != strings.ToUpper(opts.KeyVariable):
		// Not quoted, since it may be the key itself.
		return "", errors.New("no API key: the variable that was named is not set (give its name, not its value)")
	case key == "" && variables != nil:
		return "", fmt.Errorf("no API key: set %s", strings.Join(variables, " or "))
	}
	return key, nil
}

// owns reports whether a URL is the provider's own service, which its usual key is for.
func (p provider) owns(address string) bool {
	own, _ := url.Parse(p.url) // a constant
	u, err := url.Parse(cmp.Or(address, p.url))
	return err == nil && u.Scheme == own.Scheme && strings.EqualFold(u.Host, own.Host)
}

func (p provider) endpoint(address string) (string, error) {
	u, err := url.Parse(cmp.Or(address, p.url))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("the URL must start with http:// or https:// and name a host")
	}
	base := strings.TrimSuffix(u.Path, "/")
	if base == "" || p.version != "" && strings.HasSuffix(base, p.version) {
		u.Path, u.RawPath = strings.TrimSuffix(base, p.version)+p.version+p.path, ""
	}
	return u.String(), nil
}

// Embed implements [Embedder]. A text that is blank or not UTF-8 is refused with
// a [TextError], before anything is sent.
func (s *service) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	for i, text := range texts {
		switch {
		case strings.TrimSpace(text) == "":
			return nil, &TextError{i, errors.New("it is empty")}
		case !utf8.ValidString(text):
			return nil, &TextError{i, errors.New("it is not valid UTF-8")}
		}
	}
	vectors := make([][]float32, 0, len(texts))
	for limit := s.provider.maxTexts; len(vectors) < len(texts); {
		batch := s.provider.nextBatch(texts[len(vectors):], limit)
		got, err := s.embedBatch(ctx, batch)
		if httpx.IsBadRequest(err) && len(batch) > 1 {
			limit = len(batch) / 2 // this server's limit is below the provider's
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.provider.name, err)
		}
		for _, vector := range got {
			if err := s.checkSize(vector); err != nil {
				return nil, &TextError{len(vectors), err}
			}
			vectors = append(vectors, vector)
		}
	}
	return vectors, nil
}

// nextBatch returns as many of the first texts as fit in a request, and at least one.
func (p provider) nextBatch(texts []string, limit int) []string {
	bytes := 0
	for n, text := range texts {
		bytes += len(text)
		if n > 0 && (n == limit || bytes > p.maxBytes) {
			return texts[:n]
		}
	}
	return texts
}

func (s *service) request(texts []string) map[string]any {
	fields := maps.Clone(s.provider.otherFields)
	fields[s.provider.textsField] = texts
	if s.opts.Dimensions > 0 {
		fields[s.provider.dimensionsField] = s.opts.Dimensions
	}
	return fields
}

func (s *service) embedBatch(ctx context.Context, texts []string) ([]vector, error) {
	const bytesPerValue = 40 // a float64's digits, indented
	limit := 1<<20 + int64(len(texts))*bytesPerValue*max(16384, s.size.Load())
	body, err := s.client.Call(ctx, httpx.Request{Method: http.MethodPost, Body: s.request(texts), Limit: limit, Final: outOfCredit})
	if err != nil {
		return nil, err
	}
	vectors, err := s.provider.reply(body)
	if err == nil && len(vectors) != len(texts) {
		err = fmt.Errorf("%d vectors for %d texts", len(vectors), len(texts))
	}
	if err != nil {
		return nil, fmt.Errorf("bad reply: %w: %s", err, httpx.Explain(s.client.Redact(string(body))))
	}
	return vectors, nil
}

func (s *service) checkSize(v vector) error {
	if len(v) == 0 {
		return fmt.Errorf("%s returned an empty vector", s.provider.name)
	}
	s.size.CompareAndSwap(0, int64(len(v)))
	if want := s.size.Load(); int64(len(v)) != want {
		return fmt.Errorf("%s returned %d dimensions, not %d", s.provider.name, len(v), want)
	}
	return nil
}

// CheckText serves [CheckText]. It has no tokenizer, so it reports
// [ErrTruncated] for a text of more than two bytes for each of [ServiceOptions.MaxTokens].
func (s *service) CheckText(text string) error {
	if s.opts.MaxTokens > 0 && len(text)/2 > s.opts.MaxTokens {
		return ErrTruncated
	}
	return nil
}

// Fingerprint is a digest of the endpoint and the request's settings.
func (s *service) Fingerprint() (string, error) {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.opts.URL, s.request(nil)))), nil
}
