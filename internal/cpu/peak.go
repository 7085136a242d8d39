package cpu

import "time"

// Peak times the kernel's multiply-adds on registers alone, on all the threads
// at once. That bounds any fp32 product. It returns operations a second, or 0 if
// the kernel has no such loop.
func (d *Device) Peak() float64 {
	const multiplies = 1 << 26
	if d.kernels.limit == nil {
		return 0
	}
	tasks := 32 * len(d.workers)
	start := time.Now()
	d.parallel(tasks, len(d.workers)*minParallel, func(w *worker, _ int) { w.limit(multiplies) })
	return 2 * multiplies * float64(tasks) / time.Since(start).Seconds()
}
