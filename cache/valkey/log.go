package valkey

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/assay/assay/cache"
)

const (
	maxLog        = 1024 // records kept, on the server and here
	maxPending    = 128  // our own evictions kept through an outage, before one stands for all
	maxCommands   = 32   // under way at once
	pollInterval  = time.Second
	retryInterval = 100 * time.Millisecond
)

// A streamID is a record's position in the log: the server's milliseconds, and a count.
// So ids go on rising after a restart that loses the stream.
type streamID [2]uint64

func parseStreamID(reply any, err error) (id streamID, _ error) {
	if err == nil {
		_, err = fmt.Sscanf(fmt.Sprintf("%s", reply), "%d-%d", &id[0], &id[1])
	}
	return id, err
}

func (id streamID) String() string             { return fmt.Sprintf("%d-%d", id[0], id[1]) }
func (id streamID) before(other streamID) bool { return slices.Compare(id[:], other[:]) < 0 }

// A record is an eviction or, without one, a proxy's arrival.
type record struct {
	Nonce    string          `json:"nonce"`
	At       time.Time       `json:"at"`
	Eviction *cache.Eviction `json:"eviction,omitempty"`
	Rejoined bool            `json:"rejoined,omitempty"` // the proxy arrives from an outage

	id   streamID
	read chan struct{} // closed when our own record comes back
}

func newRecord(e *cache.Eviction) *record {
	return &record{Nonce: rand.Text(), At: time.Now(), Eviction: e, read: make(chan struct{})}
}

func (t *tier) logKey() string { return t.opts.Namespace + ":evictions" }

// A server that is full refuses XADD, but lets a script finish once it has
// begun to write. The log's length is capped, so this takes little memory.
const appendWhenFull = `redis.call("XTRIM", KEYS[1], "MAXLEN", ARGV[1] - 1)
return redis.call("XADD", KEYS[1], "*", "record", ARGV[2])`

func (t *tier) append(conn *connection, r *record) (streamID, error) {
	value, err := json.Marshal(r)
	if err != nil {
		return streamID{}, err
	}
	id, err := t.do(conn.broken, conn, "XADD", t.logKey(), "MAXLEN", maxLog, "*", "record", value)
	if err != nil && strings.HasPrefix(err.Error(), "OOM") {
		if id, err = t.do(conn.broken, conn, "EVAL", appendWhenFull, 1, t.logKey(), maxLog, value); err != nil && r.Eviction != nil {
			_, _ = t.do(conn.broken, conn, "DEL", t.logKey()) // the others then know that they missed something
		}
	}
	return parseStreamID(id, err)
}

// read returns the records after an id. It waits a while for one, and no
// answer by then means that the server hangs.
func (t *tier) read(conn *connection, after streamID) ([]*record, error) {
	ctx, cancel := context.WithTimeout(conn.broken, pollInterval+t.opts.timeout)
	defer cancel()
	// The reply is nil, or [[key, [[id, ["record", value]], …]]].
	streams, err := redis.DoContext(conn.follower, ctx, "XREAD", "BLOCK", pollInterval.Milliseconds(), "STREAMS", t.logKey(), after.String())
	if err != nil {
		return nil, err
	}
	entries, _ := item(streams, 0, 1).([]any)
	records := make([]*record, len(entries))
	for i, entry := range entries {
		r := new(record)
		if value, _ := item(entry, 1, 1).([]byte); json.Unmarshal(value, r) != nil {
			r.Eviction = &cache.Eviction{} // it could have meant anything
		}
		if r.id, err = parseStreamID(item(entry, 0), nil); err != nil {
			return nil, err
		}
		records[i] = r
	}
	return records, nil
}

// item follows indices into a reply's nested lists. It returns nil if they lead nowhere.
func item(reply any, path ...int) any {
	for _, i := range path {
		list, _ := reply.([]any)
		if i >= len(list) {
			return nil
		}
		reply = list[i]
	}
	return reply
}

// checkHeld fails if a record has left the log. Records leave oldest first or
// all at once, so while it is there, none after it has been lost.
func (t *tier) checkHeld(conn *connection, id streamID) error {
	held, err := redis.Values(t.do(conn.broken, conn, "XRANGE", t.logKey(), id.String(), id.String()))
	if err == nil && len(held) == 0 {
		return errors.New("the server dropped evictions before they could be read")
	}
	return err
}

// Watch implements [cache.Shared]. It returns after a first attempt to
// connect, and goes on trying in the background.
func (t *tier) Watch(apply func(cache.Eviction)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	attempted := make(chan struct{})
	ready := sync.OnceFunc(func() { close(attempted) })
	var running sync.WaitGroup
	running.Go(func() {
		reported := false
		for rejoin := false; ; rejoin = true {
			err := t.follow(ctx, rejoin, apply, func() {
				slog.Info("the shared tier is connected")
				reported = false
				ready()
			})
			if !reported && ctx.Err() == nil {
				slog.Warn("the shared tier is out of reach; serving without it", "error", err)
				reported = true
			}
			ready()
			select {
			case <-ctx.Done():
				return
			case <-time.After(retryInterval):
			}
		}
	})
	<-attempted
	return func() { cancel(); running.Wait() }
}

// follow connects, and applies the log until something fails.
func (t *tier) follow(ctx context.Context, rejoin bool, apply func(cache.Eviction), connected func()) error {
	follower, err := t.dial(ctx)
	if err != nil {
		return err
	}
	defer follower.Close()
	conn := &connection{follower: follower, pool: redis.Pool{DialContext: t.dial, MaxIdle: maxCommands, IdleTimeout: 10 * time.Second}}
	defer conn.pool.Close()
	conn.broken, conn.fail = context.WithCancelCause(ctx)
	defer func() {
		conn.fail(nil)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.conn = nil
	}()
	if err := t.join(conn, rejoin, apply); err != nil {
		return err
	}
	connected()
	for {
		records, err := t.read(conn, t.lastRead) // only this goroutine changes lastRead
		if err == nil {
			err = t.checkHeld(conn, t.lastRead)
		}
		if err != nil {
			return cmp.Or(context.Cause(conn.broken), err)
		}
		for _, r := range records {
			if own := t.note(r); !own && r.Eviction != nil {
				apply(*r.Eviction)
			}
		}
	}
}

// join finds how far back shared entries can be trusted, and puts the connection to use.
func (t *tier) join(conn *connection, rejoin bool, apply func(cache.Eviction)) (err error) {
	arrival := newRecord(nil)
	arrival.Rejoined = rejoin
	if arrival.id, err = t.append(conn, arrival); err != nil {
		return err
	}
	history := []*record{arrival}
	if rejoin {
		apply(cache.Eviction{})
	} else if history, err = t.read(conn, streamID{}); err != nil {
		return err
	}
	// An eviction may have been lost in anyone's outage, so a new proxy trusts
	// only what came after the last.
	floor := arrival.id
	for i, r := range history {
		if i == 0 || r.Rejoined {
			floor = r.id
		}
		t.note(r)
	}

	t.mu.Lock()
	t.conn = conn
	t.floor = floor
	t.log = slices.DeleteFunc(t.log, func(r *record) bool { return r.id.before(floor) })
	unsent := slices.Clone(t.pending)
	t.mu.Unlock()
	for _, r := range unsent {
		if _, err := t.append(conn, r); err != nil {
			return err
		}
	}
	return nil
}

// note adds a record to what is known of the log, and reports whether it is our own.
func (t *tier) note(r *record) (own bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastRead = r.id
	if r.Eviction == nil {
		return false
	}
	t.log = append(t.log, r)
	if len(t.log) > maxLog {
		t.floor = t.log[0].id
		t.log = t.log[1:]
	}
	i := slices.IndexFunc(t.pending, func(u *record) bool { return u.Nonce == r.Nonce })
	if i >= 0 {
		close(t.pending[i].read)
		t.pending = slices.Delete(t.pending, i, i+1)
	}
	return i >= 0
}
