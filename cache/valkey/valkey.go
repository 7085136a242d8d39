// Package valkey lets proxies share entries and evictions through one Valkey or
// Redis server.
//
// Evictions go into a log, a stream that every proxy follows. They delete
// nothing on the server. Instead each entry carries the position that its writer
// had reached in the log when the load began, and a reader rejects it if a
// later eviction selects it. So an eviction takes constant time, and it wins
// over a load that is under way on any proxy.
//
// A full server still takes evictions. If it drops the log to make room, each
// proxy notices, and treats that as an outage.
//
// While the server can't be reached, a proxy serves on its own and keeps its
// evictions to send later. On its return it can't know what it missed, so it
// empties its own store and trusts no shared entry from before. It tells the
// default [log/slog] logger of both.
package valkey

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"
	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/cache"
	"github.com/assay/assay/cache/internal/shared"
)

// Options configure [New].
type Options struct {
	// URL is redis://user:password@host:port/db, or the same with valkey://, or
	// with rediss:// or valkeys:// for TLS.
	URL string

	// Namespace starts every key. The default is "assay". Within one, evictions
	// reach every proxy, and entries those with the same backend and embedder.
	Namespace string

	timeout time.Duration // for each command
}

type tier struct {
	opts  Options
	turns *semaphore.Weighted // since a pool that makes callers wait panics if it is closed meanwhile

	mu       sync.RWMutex
	conn     *connection // nil while disconnected
	floor    streamID    // the log is known from here on
	lastRead streamID    // the last record read
	log      []*record   // the evictions after floor, in order
	pending  []*record   // our own evictions, until they come back in the log
}

// A connection is used until anything goes wrong with it, and is then replaced.
type connection struct {
	follower redis.Conn // which is never redialled, so that no outage goes unnoticed
	pool     redis.Pool // for all but the wait for records
	broken   context.Context
	fail     context.CancelCauseFunc
}

// New returns a shared tier, without contacting the server. Each proxy needs one of its
// own, which it connects when it is made and disconnects when it is closed.
func New(opts Options) (cache.Shared, error) {
	if _, err := url.Parse(opts.URL); err != nil || !serverURL.MatchString(opts.URL) {
		return nil, errors.New("valkey: want a URL such as redis://user:password@host:6379/0") // err may quote the password
	}
	opts.Namespace = cmp.Or(opts.Namespace, "assay")
	opts.timeout = cmp.Or(opts.timeout, 500*time.Millisecond)
	return &tier{opts: opts, turns: semaphore.NewWeighted(maxCommands)}, nil
}

var serverURL = regexp.MustCompile(`^(redis|valkey)s?://[^/?#]*(/\d*)?$`)

func (t *tier) dial(ctx context.Context) (redis.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.timeout)
	defer cancel()
	return redis.DialURLContext(ctx, t.opts.URL, redis.DialTLSHandshakeTimeout(t.opts.timeout))
}

// Connected reports whether the server is being followed.
func (t *tier) Connected() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.conn != nil
}

func (t *tier) do(ctx context.Context, conn *connection, command string, args ...any) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, t.opts.timeout)
	defer cancel()
	if err := t.turns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.turns.Release(1)
	c, err := conn.pool.GetContext(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return redis.DoContext(c, ctx, command, args...)
}

// stored is an entry on the server.
type stored struct {
	Since streamID `json:"since"`
	shared.Entry
}

// Fetch implements [cache.Shared]. Any failure of the server is a miss.
func (t *tier) Fetch(ctx context.Context, key cache.Key, ttl time.Duration, load func() (shared.Entry, error)) (shared.Entry, error) {
	t.mu.RLock()
	conn, since := t.conn, t.lastRead
	t.mu.RUnlock()
	if conn == nil {
		return load()
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", key))
	name := fmt.Sprintf("%s:entry:%x", t.opts.Namespace, hash)
	var s stored
	if value, err := redis.Bytes(t.do(ctx, conn, "GET", name)); err == nil && json.Unmarshal(value, &s) == nil && t.valid(key, s) {
		return s.Entry, nil
	}

	entry, err := load()
	if err != nil {
		return entry, err
	}
	if value, err := json.Marshal(stored{since, entry}); err == nil {
		_, _ = t.do(ctx, conn, "SET", name, value, "PX", max(ttl.Milliseconds(), 1))
	}
	return entry, nil
}

func (t *tier) valid(key cache.Key, s stored) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	selects := func(r *record) bool { return r.Eviction.Selects(key, s.Documents, r.At.Sub(s.Loaded), true) }
	return t.conn != nil && len(s.Value) > 0 && !s.Since.before(t.floor) &&
		!slices.ContainsFunc(t.pending, selects) &&
		!slices.ContainsFunc(t.log, func(r *record) bool { return s.Since.before(r.id) && selects(r) })
}

// Evict implements [cache.Shared]. If the server is up, it returns when the
// eviction is in the log. The other proxies apply it a moment later.
func (t *tier) Evict(ctx context.Context, e cache.Eviction) {
	r := newRecord(&e)
	t.mu.Lock()
	if len(t.pending) == maxPending {
		r.Eviction = &cache.Eviction{} // one that covers them all
		t.pending = nil
	}
	t.pending = append(t.pending, r)
	conn := t.conn
	t.mu.Unlock()
	if conn == nil {
		return
	}
	if _, err := t.append(conn, r); err != nil {
		conn.fail(err) // the next connection sends it
	}
	select {
	case <-r.read:
	case <-conn.broken.Done():
	case <-ctx.Done():
	case <-time.After(t.opts.timeout):
	}
}
