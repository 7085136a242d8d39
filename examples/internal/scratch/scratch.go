// Package scratch makes temporary folders that the next run removes if this one is killed.
package scratch

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// A folder's owner locks a file in it, and the system drops the lock when the process ends.
const (
	prefix   = "assay-scratch-"
	lockFile = ".lock"
)

// Dir makes a folder in TMPDIR, and returns a function that removes it.
func Dir() (dir string, remove func(), err error) {
	removeAbandoned()
	if dir, err = os.MkdirTemp("", prefix); err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(dir, lockFile))
	_ = lock.Lock() // where there are no locks, no other run can take one either
	return dir, func() { _ = errors.Join(lock.Close(), os.RemoveAll(dir)) }, nil
}

// removeAbandoned is only tidying, so it reports no failure.
func removeAbandoned() {
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		dir := filepath.Join(os.TempDir(), entry.Name())
		if files, _ := os.ReadDir(dir); len(files) < 2 { // its owner may not have locked it yet
			continue
		}
		lock := flock.New(filepath.Join(dir, lockFile))
		if free, _ := lock.TryLock(); free {
			_ = errors.Join(lock.Close(), os.RemoveAll(dir))
		}
	}
}
