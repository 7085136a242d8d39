package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/proxylog"
	"github.com/assay/assay/internal/httpx"
)

const (
	maxCachedRequest = 4 << 20 // a longer one passes through
	maxServiceReply  = 256 << 20
)

// A Service is any HTTP service that takes and returns JSON. The proxy passes each
// request on, with its caller's credentials, and keeps the replies to POSTs of JSON
// of up to 4 MiB. It keeps only a 200 with JSON and no "error", and nothing that either
// side's Cache-Control forbids. The key is all of the request: its path, its body, and
// its headers but for those of tracing and [Options.IgnoreFields].
type Service struct {
	// URL is the service's address. A request's path is put after the URL's own, unless it starts with that.
	URL string

	// QueryFields are dotted paths, of which the first that a request has is its
	// text to match by meaning. A list stands for its last item, and a message for
	// its content. If there are any, a request with none of them is not cached.
	QueryFields []string

	// ResultsField is the reply's list of documents, for evictions, the log and the
	// error target. The default is "results". Any other value is compared as a whole.
	// Evicting any document drops the replies that list none.
	ResultsField string

	// An answer that a model samples, or a stream, is not cached without these. A
	// stream that is cached reaches its callers only once it is complete.
	CacheSampled, CacheStreams bool
}

type service struct {
	Service
	target    *url.URL
	transport *http.Transport
}

func newService(s Service) (*service, error) {
	target, err := url.Parse(s.URL)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" || target.User != nil {
		return nil, errors.New("the backend wants a URL such as http://host:port, with no password in it")
	}
	return &service{s, target, &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 64, IdleConnTimeout: 90 * time.Second,
	}}, nil
}

func (p *Proxy) serveService(w http.ResponseWriter, r *http.Request) {
	from := p.callerOf(r)
	if clean := path.Clean(r.URL.Path); clean != r.URL.Path && clean+"/" != r.URL.Path || len(from.tenant) > maxTenantBytes {
		fail(w, http.StatusBadRequest, fmt.Errorf("the path has dots or doubled slashes, or X-Context is over %d bytes", maxTenantBytes))
		return
	}
	// A model may take minutes, and a stream any time. A test's recorder has no deadline to lift.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	w.Header().Del("Content-Type")
	forward := httputil.ReverseProxy{
		Rewrite:   p.rewrite,
		Transport: &exchange{queryText: queryText{proxy: p, caller: from}},
		ErrorLog:  log.New(io.Discard, "", 0), // the caller sees a stream that breaks
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			w.Header().Set("Content-Type", "application/json")
			fail(w, http.StatusBadGateway, fmt.Errorf("backend: %w", err))
		},
	}
	forward.ServeHTTP(w, r)
}

func (p *Proxy) rewrite(r *httputil.ProxyRequest) {
	target := *p.service.target
	switch own := strings.TrimSuffix(target.Path, "/"); {
	case strings.HasPrefix(r.In.URL.Path+"/", own+"/"):
		target.Path, target.RawPath = "", ""
		r.SetURL(&target)
	case r.In.URL.Path == "/":
		r.SetURL(&target)
		r.Out.URL.Path, r.Out.URL.RawPath = target.Path, target.RawPath
	default:
		r.SetURL(&target)
	}
	for _, name := range keyHeaders {
		if values, ok := r.Out.Header[name]; ok {
			r.Out.Header[name] = slices.DeleteFunc(values, func(value string) bool { return p.isOwnKey(name, value) })
		}
	}
}

// An exchange is one request to the service, on its way through the tiers.
type exchange struct {
	queryText
	request *http.Request
	body    []byte
	loaded  atomic.Pointer[http.Header] // of the reply, if it was this request that went to the service
}

// RoundTrip answers from the tiers if it may.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	start, p := time.Now(), x.proxy
	key, cacheable, err := x.read(r)
	if err != nil {
		return nil, err
	}
	if !cacheable {
		return x.bypass(r, start)
	}
	reply, err := p.tiers.Get(r.Context(), key, x)
	header := http.Header{"Content-Type": {reply.Value.ContentType}}
	own := x.loaded.Load()
	if unkept, ok := errors.AsType[*unkeptError](err); ok {
		if own == nil && errors.Is(err, cache.ErrRefused) {
			return x.bypass(r, start) // it was for the request that this one waited on
		}
		p.metrics.observe("error", start)
		if header.Set("Content-Type", unkept.ContentType); own != nil {
			header = *own
		}
		return response(unkept.status, header, unkept.Body, "miss"), nil
	}
	if err != nil {
		p.metrics.observe("error", start)
		return nil, err
	}
	p.served(start, key, reply, proxylog.Row{Query: key.Query, Filter: key.Scope})
	if reply.Status == cache.Miss && own != nil {
		header = *own
	}
	if reply.Cosine > 0 {
		header.Set("X-Cache-Match", "semantic")
		header.Set("X-Cache-Cosine", strconv.FormatFloat(reply.Cosine, 'f', 4, 64))
	}
	return response(http.StatusOK, header, reply.Value.Body, reply.Status.String()), nil
}

func (x *exchange) bypass(r *http.Request, start time.Time) (*http.Response, error) {
	defer x.proxy.metrics.observe("bypass", start)
	resp, err := x.send(r)
	if err == nil {
		resp.Header.Set("X-Cache-Status", "bypass")
	}
	return resp, err
}

func (x *exchange) send(r *http.Request) (*http.Response, error) {
	x.proxy.backendCalls.Add(1)
	resp, err := x.proxy.service.transport.RoundTrip(r)
	if err != nil || resp.StatusCode >= http.StatusBadRequest {
		x.proxy.backendErrors.Add(1)
	}
	return resp, err
}

func response(status int, header http.Header, body []byte, cacheStatus string) *http.Response {
	header.Set("Content-Length", strconv.Itoa(len(body)))
	header.Set("X-Cache-Status", cacheStatus)
	return &http.Response{StatusCode: status, Header: header, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body))}
}

// An unkeptError is a reply that goes to its caller as it is, and is not stored.
type unkeptError struct {
	answer
	status int
}

func (r *unkeptError) Error() string { return http.StatusText(r.status) }

// Load implements [cache.Backend].
func (x *exchange) Load(ctx context.Context) (answer, error) {
	r := x.request.WithContext(ctx)
	r.Body = io.NopCloser(bytes.NewReader(x.body))
	resp, err := x.send(r)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	a := answer{ContentType: resp.Header.Get("Content-Type")}
	if a.Body, err = io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxServiceReply)); err != nil {
		return answer{}, fmt.Errorf("reading the reply: %w", err)
	}
	x.loaded.Store(&resp.Header)

	s, unkept := x.proxy.service, &unkeptError{a, resp.StatusCode}
	isJSON := json.Valid(a.Body)
	switch {
	case httpx.IsOutage(resp.StatusCode):
		return answer{}, unkept
	case resp.StatusCode != http.StatusOK || forbidsCaching(resp.Header) || resp.Header.Get("Content-Encoding") != "",
		isJSON && reportsError(a.Body), !isJSON && (!s.CacheStreams || !isStreamType(a.ContentType)):
		return answer{}, refusal{unkept}
	case isJSON:
		a.IDs = s.resultIDs(a.Body)
	}
	return a, nil
}
