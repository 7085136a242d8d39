package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/assay/assay/internal/digest"
)

// digests returns the digests of files that are yet to be written.
func digests(files map[string]chunks) (map[string]string, error) {
	sums := map[string]string{}
	for name, contents := range files {
		sum := sha256.New()
		if err := contents.writeTo(sum); err != nil {
			return nil, err
		}
		sums[name] = hex.EncodeToString(sum.Sum(nil))
	}
	return sums, nil
}

// storedDigests returns the digests of those of the files that exist.
func storedDigests(ctx context.Context, names []string, pathOf func(name string) string) (map[string]string, error) {
	sums := map[string]string{}
	for _, name := range names {
		switch sum, err := digest.File(ctx, pathOf(name)); {
		case sum != "":
			sums[name] = sum
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return sums, nil
}

// differing lists the names whose digests are not the same in a and b.
func differing(a, b map[string]string) string {
	names := slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
	names = slices.DeleteFunc(names, func(name string) bool { return a[name] == b[name] })
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
