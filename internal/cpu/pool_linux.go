package cpu

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapFloats returns nil if it fails. It asks for huge pages: a pass touches
// gigabytes, and each small page costs a fault and an entry in the TLB.
func mapFloats(n int) (values []float32, release func()) {
	bytes, err := unix.Mmap(-1, 0, 4*n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, nil
	}
	_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // only advice
	release = func() { _ = unix.Munmap(bytes) } // fails only for what Mmap did not return
	return unsafe.Slice((*float32)(unsafe.Pointer(&bytes[0])), n), release
}
