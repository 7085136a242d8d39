//go:build cgo && linux

// Package nvidia calls NVIDIA's driver, cuBLAS and NVRTC, which it loads at run
// time. Every status that they return becomes an error that names the call.
package nvidia

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// A library is one of the three. Its functions take a range of slots in the table of calls.h.
type library struct {
	title      string
	name       string // of its file, before the version
	companion  string // a file beside it that it loads by name alone
	first, end int    // its slots
}

var (
	driver = library{"the NVIDIA driver", "libcuda.so", "", C.slot_cuInit, C.slot_cublasCreate_v2}
	cublas = library{"cuBLAS", "libcublas.so", "libcublasLt.so", C.slot_cublasCreate_v2, C.slot_nvrtcGetErrorString}
	nvrtc  = library{"NVRTC", "libnvrtc.so", "libnvrtc-builtins.so", C.slot_nvrtcGetErrorString, C.slots}
)

// newTable also serves the tests, which cannot name a C type.
func newTable() *C.table { return new(C.table) }

// bind fills the library's slots from a file.
func (l library) bind(t *C.table, path string) error {
	handle, err := dlopen(path)
	if err != nil {
		return err
	}
	for slot := l.first; slot < l.end; slot++ {
		name := C.symbol(C.int(slot))
		t.at[slot] = C.uintptr_t(uintptr(C.dlsym(handle, name)))
		if t.at[slot] == 0 {
			return fmt.Errorf("%s has no %s", path, C.GoString(name))
		}
	}
	return nil
}

// dlopen loads a file for good: these libraries start threads, and cannot be unloaded safely.
func dlopen(path string) (unsafe.Pointer, error) {
	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	handle := C.dlopen(name, C.RTLD_NOW|C.RTLD_LOCAL)
	if handle == nil {
		return nil, errors.New(C.GoString(C.dlerror()))
	}
	return handle, nil
}

// load binds the first file that will load, trying each folder for each
// version in turn. The folder "" stands for the system's own search.
func (l library) load(t *C.table, folders []string, versions ...int) error {
	var broken []error
	for _, version := range versions {
		for _, file := range l.candidates(folders, version) {
			for _, companion := range file.companions {
				_, _ = dlopen(companion) // if it is needed, the library's own error says so
			}
			err := l.bind(t, file.path)
			if err == nil {
				return nil
			}
			if !file.absent(err) {
				broken = append(broken, err)
			}
		}
	}
	if broken != nil {
		return fmt.Errorf("%s does not load: %w", l.title, errors.Join(broken...))
	}
	return l.missing(folders, versions)
}
