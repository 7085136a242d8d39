package hub

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/ondisk"
)

var (
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
	sha256Hash = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// plainName is what a server may call a commit or a blob.
	plainName = regexp.MustCompile(`^\w[\w.+=-]{0,127}$`)
)

// cache is one model's part of Python's cache:
//
//	models--org--name/blobs/<etag>
//	models--org--name/refs/<revision>             holds the commit
//	models--org--name/snapshots/<commit>/<file>   links to the blob
//	models--org--name/.no_exist/<commit>/<file>   the commit has no such file
//	.locks/models--org--name/<etag>.lock          held while the blob downloads
type cache struct{ dir, locks string }

func newCache(root, repo string) cache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return cache{filepath.Join(root, folder), filepath.Join(root, ".locks", folder)}
}

// commit returns the commit that a revision was last seen at, or "".
func (c cache) commit(revision string) string {
	data, _ := os.ReadFile(filepath.Join(c.dir, "refs", revision)) // absent at first
	if commit := strings.TrimSpace(string(data)); plainName.MatchString(commit) {
		return commit
	}
	return ""
}

func (c cache) setCommit(revision, commit string) {
	if c.commit(revision) != commit {
		_ = atomicfile.WriteBytes(filepath.Join(c.dir, "refs", revision), []byte(commit)) // the cache may be read-only
	}
}

// lookup reports whether the cache knows of a file: its path, or its absence.
func (c cache) lookup(commit, name string) (path string, known bool, err error) {
	path = filepath.Join(c.dir, "snapshots", commit, name)
	switch {
	case commit == "":
	case ondisk.IsFile(path):
		return path, true, nil
	case c.isMarked(absent, commit, name):
		return "", true, errNoFile
	}
	return "", false, nil
}

// An empty file in one of these folders marks a file of the model as missing.
const (
	absent = ".no_exist"
	// notServed is our own, for a mirror's 404 that names no commit. The Hub may
	// still have the file, so the mark counts only when the server is out of reach.
	notServed = ".not_served"
)

func (c cache) mark(folder, commit, name string) {
	if !c.isMarked(folder, commit, name) {
		_ = atomicfile.WriteBytes(filepath.Join(c.dir, folder, commit, name), nil) // the cache may be read-only
	}
}

func (c cache) isMarked(folder, commit, name string) bool {
	return commit != "" && ondisk.IsFile(filepath.Join(c.dir, folder, commit, name))
}

// store returns the path of a file in its snapshot. If the blob is not there
// yet, fill must complete it, from whatever an earlier attempt left.
func (c cache) store(ctx context.Context, remote remoteFile, name string, fill func(partial *os.File) error) (string, error) {
	path := filepath.Join(c.dir, "snapshots", remote.commit, name)
	blob := filepath.Join(c.dir, "blobs", remote.etag)
	if ondisk.IsFile(path) {
		return path, nil
	}
	for _, dir := range []string{filepath.Dir(path), filepath.Dir(blob), c.locks} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return "", err
		}
	}
	lock := flock.New(filepath.Join(c.locks, remote.etag+".lock"), flock.SetPermissions(0o664))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return "", err
	}
	defer lock.Close()
	if ondisk.IsFile(path) { // another process was first
		return path, nil
	}
	if !ondisk.IsFile(blob) {
		if err := complete(blob, fill); err != nil {
			return "", err
		}
	}
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return "", err
	}
	if os.Symlink(target, path) != nil && !ondisk.IsFile(path) {
		// Windows lets few users make links. Python moves the blob too.
		return path, os.Rename(blob, path)
	}
	return path, nil
}

func complete(blob string, fill func(partial *os.File) error) error {
	partial, err := os.OpenFile(blob+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if err = fill(partial); err == nil {
		err = partial.Sync()
	}
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), blob)
}
