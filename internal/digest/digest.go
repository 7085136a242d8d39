// Package digest takes the SHA-256 of files.
package digest

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
)

// File returns a file's SHA-256, as sha256sum prints it. A pipe, which can be read only once, has none.
func File(ctx context.Context, path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(ctx, file)
}

// Read returns the SHA-256 of the rest of r, in hexadecimal. It stops when ctx ends.
func Read(ctx context.Context, r io.Reader) (string, error) {
	sum := sha256.New()
	for ctx.Err() == nil {
		if _, err := io.CopyN(sum, r, 4<<20); errors.Is(err, io.EOF) {
			return hex.EncodeToString(sum.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
