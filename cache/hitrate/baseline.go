package hitrate

import (
	"cmp"
	"container/heap"
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/assay/assay/cache/internal/judge"
)

// optimalHits counts the hits of Belady's rule: store each key that misses,
// and evict the one whose next use is furthest off.
func optimalHits(s *judge.Stream, size int) (hits int) {
	never := int32(len(s.Events))
	nextUse := make([]int32, len(s.Events)) // by event
	upcoming := make([]int32, len(s.Keys))  // by key
	for i := never - 1; i >= 0; i-- {
		key := s.Events[i].Key
		nextUse[i] = cmp.Or(upcoming[key], never)
		upcoming[key] = i
	}
	// A held key is known by the time of its next use. Times that have passed
	// sink in the heap, below those of every held key.
	var held furthestFirst
	awaited := make([]bool, never+1)
	for i, next := range nextUse {
		if awaited[i] {
			hits++
		} else if i-hits >= size {
			awaited[held[0]] = false
			held[0] = next
			awaited[next] = true
			heap.Fix(&held, 0)
			continue
		}
		held = append(held, next)
		awaited[next] = true
		heap.Fix(&held, len(held)-1)
	}
	return hits
}

// furthestFirst is a heap that is changed only through heap.Fix, which spares
// each element a trip through an interface.
type furthestFirst []int32

func (h furthestFirst) Len() int           { return len(h) }
func (h furthestFirst) Less(i, j int) bool { return h[i] > h[j] }
func (h furthestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (furthestFirst) Push(any)             {}
func (furthestFirst) Pop() any             { return nil }

// lruHits counts the hits of a cache that evicts the least recently used entry,
// under the caps and the evictions that the player's own had.
func (p *player) lruHits(size int, ttl time.Duration) (hits int) {
	recent, elements, bytes := list.New(), make([]*list.Element, len(p.Keys)), int64(0)
	payload := func(event int32) int64 { return p.payloads[p.Events[event].Text] }
	remove := func(element *list.Element) int32 {
		from := recent.Remove(element).(int32)
		elements[p.Events[from].Key], bytes = nil, bytes-payload(from)
		return from
	}
	maxBytes := cmp.Or(p.opts.maxMemoryBytes, math.MaxInt64)
	// An eviction is applied to an entry when that is next asked for.
	pending, byDocument := p.evictions, map[string][]judge.Eviction{}
	evicted := func(key, from int32) bool {
		documents := p.documents(from)
		for _, document := range append([]string{""}, documents...) {
			for _, e := range slices.Backward(byDocument[document]) {
				if e.Before <= int(from) {
					break
				}
				if age := e.At - p.timeOf(int(from)); e.Selects(p.Keys[key], documents, age, age <= ttl) {
					return true
				}
			}
		}
		return false
	}
	for i, e := range p.Events {
		for ; len(pending) > 0 && pending[0].Before == i; pending = pending[1:] {
			documents := pending[0].Documents
			if documents == nil {
				documents = []string{""}
			}
			for _, document := range documents {
				byDocument[document] = append(byDocument[document], pending[0])
			}
		}
		from := int32(i) // the event that loaded the entry
		if element := elements[e.Key]; element != nil {
			held := remove(element)
			if p.timeOf(i)-p.timeOf(int(held)) <= ttl && (len(byDocument) == 0 || !evicted(e.Key, held)) {
				hits++
				from = held
			}
		}
		if payload(from) > maxBytes {
			continue
		}
		for bytes += payload(from); recent.Len() == size || bytes > maxBytes; {
			remove(recent.Back())
		}
		elements[e.Key] = recent.PushFront(from)
	}
	return hits
}
