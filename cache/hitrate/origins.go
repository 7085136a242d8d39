package hitrate

import (
	"fmt"

	"github.com/zeebo/blake3"
)

// origins work out whose answer a proxy served, which its replies don't say. A
// hit is semantic if it has the very results, scores included, that another query
// of its scope got on a miss. So entries from before the run go unnoticed.
type origins struct {
	events []event
	loaded map[origin]int32 // the last event that missed with these results
	own    map[int32]origin // by key, the results of its last miss
	hits   []hit
}

type origin struct {
	scope   int32
	results [32]byte
}

func (o *origins) note(at int32, reply liveReply) {
	if len(reply.Results) == 0 {
		return
	}
	e := o.events[at]
	from := origin{e.scope, blake3.Sum256(fmt.Append(nil, reply.Results))}
	if reply.Status == "miss" {
		o.loaded[from] = at
		o.own[e.key] = from
	} else if source, ok := o.loaded[from]; ok && o.own[e.key] != from {
		o.hits = append(o.hits, hit{at: at, from: source})
	}
}
