package cache

import (
	"slices"
	"sync/atomic"
)

// A policy chooses what to evict. It is S3-FIFO (Yang et al., SOSP 2023): new
// keys wait in a small queue, and move to the main queue if they are hit twice
// there. Otherwise they leave a ghost, a record of the key without its value, and
// move to main if they come back. Main reinserts an entry once for each hit, up to three.
//
// Three rules are added to that.
//
//   - The queues trade space. A key that returns just after its eviction would
//     have been a hit had its queue been a little longer, so that queue grows.
//     The small queue starts at 10% of the entries, and stays between 1% and 90%.
//   - A ghost displaces an entry of main only if it was used more recently than
//     that entry. So a loop too long for the cache keeps a fixed part of itself
//     there, where it would otherwise chase all of itself out. A cache of n
//     entries has n + min(n, 32,768) ghosts from the small queue.
//   - The first keys fill main, so that there is such a part to keep.
type policy[K comparable, V any] struct {
	now atomic.Uint32 // logical time: the number of keys admitted
	_   [64]byte      // every hit reads now, and none reads what follows

	queues [2]queue[K, V]
	ghosts [2]ghosts // of each queue

	// Both are zero until the first eviction. Under a byte cap, the number of
	// entries that fit can only be learnt by filling up, and it varies.
	capacity, smallTarget int

	stats Stats
}

type queueID uint32

const (
	smallQueue queueID = iota
	mainQueue
)

const usesToPromote = 2

func (p *policy[K, V]) len() int { return p.queues[smallQueue].live + p.queues[mainQueue].live }

// admit chooses the queue for a new key.
func (p *policy[K, V]) admit(hash uint64) queueID {
	now := p.now.Add(1)
	for _, from := range [...]queueID{mainQueue, smallQueue} {
		used, distance, ok := p.ghosts[from].take(hash)
		if !ok {
			continue
		}
		p.stats.GhostHits++
		if distance < p.nearMiss() {
			p.grow(from)
		}
		if p.mainHasRoom() || idle(now, used) < idle(now, p.mainVictim().usage.lastUse()) {
			return mainQueue
		}
		break
	}
	return smallQueue
}

// nearMiss is how soon after its eviction a key must return for its queue to grow.
func (p *policy[K, V]) nearMiss() int { return max(1, p.capacity/10) }

func (p *policy[K, V]) grow(q queueID) {
	if q == smallQueue {
		p.setSmallTarget(p.smallTarget + 1)
	} else {
		p.setSmallTarget(p.smallTarget - 1)
	}
}

func (p *policy[K, V]) setSmallTarget(target int) {
	p.smallTarget = max(1, p.capacity/100, min(target, p.capacity-p.capacity/10))
}

func (p *policy[K, V]) mainHasRoom() bool {
	return p.queues[mainQueue].live < max(1, p.capacity-p.smallTarget)
}

func (p *policy[K, V]) add(n *node[K, V], to queueID) {
	n.usage.reset(to, p.now.Load())
	p.queues[to].push(n)
}

// takeVictim removes from its queue the node that should make way for a new
// one in the queue named. The queues must not both be empty.
func (p *policy[K, V]) takeVictim(incoming queueID) *node[K, V] {
	p.learnCapacity()
	small, main := &p.queues[smallQueue], &p.queues[mainQueue]
	limit := p.smallTarget
	if incoming == smallQueue {
		limit--
	}
	for small.live > limit || main.live == 0 {
		n := small.pop()
		if n.usage.uses() >= usesToPromote {
			p.stats.Promotions++
		} else if warm := p.stats.SmallEvictions+p.stats.MainEvictions > 0; warm || !p.mainHasRoom() {
			return n
		}
		n.usage.reset(mainQueue, n.usage.lastUse())
		main.push(n)
	}
	p.mainVictim()
	return main.pop()
}

func (p *policy[K, V]) learnCapacity() {
	if p.capacity == 0 {
		p.smallTarget = p.len() / 10
	}
	p.capacity = p.len()
	p.setSmallTarget(p.smallTarget)
	// A long memory is cheap for a small cache, and helps it most.
	p.ghosts[smallQueue].resize(p.capacity + min(p.capacity, 1<<15))
	p.ghosts[mainQueue].resize(p.nearMiss())
}

// mainVictim turns the main queue until its oldest node has no uses left.
func (p *policy[K, V]) mainVictim() *node[K, V] {
	main := &p.queues[mainQueue]
	// The limit matters only if readers add uses as fast as they are spent.
	for range maxUses * main.live {
		if !main.oldest().usage.spend() {
			break
		}
		main.push(main.pop())
	}
	return main.oldest()
}

// evicted records that a node from takeVictim has left the store.
func (p *policy[K, V]) evicted(n *node[K, V], hash uint64) {
	from := n.usage.queue()
	p.ghosts[from].add(hash, n.usage.lastUse())
	if from == smallQueue {
		p.stats.SmallEvictions++
	} else {
		p.stats.MainEvictions++
	}
}

// deleted records that a node has left the store while it was in a queue.
func (p *policy[K, V]) deleted(n *node[K, V]) {
	q := &p.queues[n.usage.queue()]
	q.live--
	if len(q.nodes) > 2*q.live {
		q.nodes = slices.DeleteFunc(q.nodes, (*node[K, V]).removed)
	}
}

func (n *node[K, V]) removed() bool { return n.item.Load() == nil }

// A queue is first in, first out. Deleted nodes stay until they reach the
// front or outnumber the rest, which saves every node two links.
type queue[K comparable, V any] struct {
	nodes []*node[K, V]
	live  int
}

func (q *queue[K, V]) push(n *node[K, V]) {
	q.nodes = append(q.nodes, n)
	q.live++
}

func (q *queue[K, V]) oldest() *node[K, V] {
	for q.nodes[0].removed() {
		q.nodes[0], q.nodes = nil, q.nodes[1:]
	}
	return q.nodes[0]
}

func (q *queue[K, V]) pop() *node[K, V] {
	n := q.oldest()
	q.nodes[0], q.nodes = nil, q.nodes[1:]
	q.live--
	return n
}

// A usage packs a node's logical time of last use (29 bits), its queue (1) and
// its count of uses (2).
type usage struct{ word atomic.Uint32 }

const (
	maxUses    = 3
	queueShift = 2
	timeShift  = 3
)

func (u *usage) uses() uint32    { return u.word.Load() & maxUses }
func (u *usage) queue() queueID  { return queueID(u.word.Load() >> queueShift & 1) }
func (u *usage) lastUse() uint32 { return u.word.Load() >> timeShift }

func (u *usage) reset(q queueID, lastUse uint32) {
	u.word.Store(lastUse<<timeShift | uint32(q)<<queueShift)
}

// touch records a hit. It writes nothing for an entry that is already hot, and
// gives way to a concurrent writer.
func (u *usage) touch(now uint32) {
	old := u.word.Load()
	if word := now<<timeShift | old&(1<<queueShift) | min(old&maxUses+1, maxUses); word != old {
		u.word.CompareAndSwap(old, word)
	}
}

// spend takes away one use, if there is one. Readers only add uses, so the
// count can't reach zero between the two steps.
func (u *usage) spend() bool {
	if u.uses() == 0 {
		return false
	}
	u.word.Add(^uint32(0))
	return true
}

// idle orders times of last use by how long ago they were, across wrap-around.
func idle(now, lastUse uint32) uint32 { return (now - lastUse) << timeShift }
