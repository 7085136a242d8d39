// Package trace makes the query streams that a cache is measured on: a
// service's own log, read from a file, and four seeded synthetic workloads.
//
// The synthetic workloads are those of hitrate_bench, the benchmark of the
// open-source caching proxy conproxy. They are the same draw for draw, so hit
// counts can be compared with the ones that it publishes.
package trace

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/cache/internal/proxylog"
)

var errTooLong = fmt.Errorf("more than the limit of %d events", check.MaxEvents)

// An Event is one query.
type Event struct {
	Query   string
	Cluster uint64  // a label shared by the queries that have the same answer; 0 is none
	Logged  *Logged // nil if there is no more to say
}

// Logged is what a log has beside a query's text. Any of it may be missing.
type Logged struct {
	Time time.Time // either all of a trace's events have one, in rising order, or none has

	// These three are part of the cache's key.
	Tenant string
	TopK   int // 0 means the proxy's default, 10
	Filter string

	Results []string // the ids that the backend returned; nil if they are not known

	Extra *proxylog.Extra // what else [ReadLog] and [Generate] keep for the replay
}

// A Trace is a named stream of queries. One that is read or generated has at most 50 million.
type Trace struct {
	Name        string
	Description string
	Events      []Event
	Warnings    []string // of what was skipped or assumed in reading it

	Synthetic bool             // it came from [Generate], and is judged by conproxy's rules
	Columns   proxylog.Columns // of the log: those Used, by our names for them, and those Unused
}

func clusterOf(text string) uint64 {
	sum := blake3.Sum256([]byte(text))
	return binary.LittleEndian.Uint64(sum[:])
}
