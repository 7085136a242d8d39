package cpu

import (
	"runtime"
	"sync/atomic"
	"time"
)

// minParallel is the least work, in multiply-adds, that pays for another thread.
const minParallel = 1 << 19

// spinTime is how long a goroutine polls before it gives up its thread. Waking
// a thread takes as long as a small operation, and operations follow each
// other closely.
const spinTime = 200 * time.Microsecond

// A job is numbered tasks, which go to whichever worker is free.
type job struct {
	task           func(w *worker, i int)
	tasks, threads int
	taken, done    atomic.Int64
	finished       chan struct{}
}

func (j *job) work(w *worker) {
	for i := int(j.taken.Add(1)) - 1; i < j.tasks; i = int(j.taken.Add(1)) - 1 {
		w.scratch.reset()
		j.task(w, i)
		if int(j.done.Add(1)) == j.tasks {
			close(j.finished)
		}
	}
}

// threads returns how many goroutines to use for so much work.
func (d *Device) threads(work int) int { return max(1, min(len(d.workers), work/minParallel)) }

// parallel runs tasks 0 to n−1, which together cost about so much work.
func (d *Device) parallel(n, work int, task func(w *worker, i int)) {
	defer runtime.KeepAlive(d) // and so its pool
	threads := min(n, d.threads(work))
	own := d.workers[0]
	if threads <= 1 {
		for i := range n {
			own.scratch.reset()
			task(own, i)
		}
		return
	}
	j := &job{task: task, tasks: n, threads: threads, finished: make(chan struct{})}
	d.job.Store(j)
	for id := 1; id < threads; id++ {
		if d.workers[id].awake.CompareAndSwap(false, true) {
			go d.serve(id)
		}
	}
	j.work(own)
	if !poll(func() bool { return int(j.done.Load()) == n }) {
		<-j.finished
	}
	d.job.Store(nil)
}

// serve works on jobs for as long as they keep coming, so an idle device has
// no goroutines.
func (d *Device) serve(id int) {
	var j *job
	wanted := func() bool {
		j = d.job.Load()
		return j != nil && id < j.threads && int(j.taken.Load()) < j.tasks
	}
	for w := d.workers[id]; ; {
		for poll(wanted) {
			j.work(w)
		}
		// A job that came just now found this worker awake, and started no other.
		if w.awake.Store(false); !wanted() || !w.awake.CompareAndSwap(false, true) {
			return
		}
	}
}

// poll reports whether ready became true within spinTime.
func poll(ready func() bool) bool {
	for start := time.Now(); !ready(); runtime.Gosched() {
		if time.Since(start) > spinTime {
			return false
		}
	}
	return true
}

// valueCost is the work of a pass over one value, which is bound by memory.
const valueCost = 16

// eachRow runs row for every row of m.
func (d *Device) eachRow(m view, row func(w *worker, i int)) {
	work := m.rows * m.cols * valueCost
	parts := min(m.rows, 4*d.threads(work))
	d.parallel(parts, work, func(w *worker, part int) {
		lo, hi := share(m.rows, parts, part)
		for i := lo; i < hi; i++ {
			w.scratch.reset()
			row(w, i)
		}
	})
}

// share returns the bounds of one of so many nearly equal parts of n.
func share(n, parts, part int) (lo, hi int) { return n * part / parts, n * (part + 1) / parts }

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
