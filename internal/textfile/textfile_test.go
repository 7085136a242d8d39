package textfile_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/assay/assay/internal/textfile"
)

func save(t *testing.T, name, contents string) string {
	t.Helper()
	if strings.HasSuffix(name, ".gz") {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err := w.Write([]byte(contents))
		require.NoError(t, err)
		require.NoError(t, w.Close())
		contents = packed.String()
	}
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o666))
	return path
}

func lines(path string) (got []string, err error) {
	err = textfile.Lines(path, func(l textfile.Line) error {
		got = append(got, fmt.Sprintf("%d %s %v", l.Number, l.Text, l.Ended))
		return nil
	})
	return got, err
}

func TestTextReadsTheSameHoweverItWasSaved(t *testing.T) {
	const text = "größe \n\n🙂"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for name, contents := range map[string]string{"plain": text, "bom": "\ufeff" + text, "crlf": windows, "utf16": utf16, "a b.gz": text} {
		path := save(t, name, contents)
		whole, err := textfile.Read(path)
		require.NoError(t, err)
		assert.Equal(t, text, whole, name)
		got, err := lines(path)
		require.NoError(t, err)
		assert.Equal(t, []string{"1 größe true", "3 🙂 false"}, got, name)
	}
}

func TestAnotherEncodingIsAnErrorAndNotAGuess(t *testing.T) {
	path := save(t, "latin1.txt", "size\ngr\xf6\xdfe\n")
	_, wholeErr := textfile.Read(path)
	_, linesErr := lines(path)
	for _, err := range []error{wholeErr, linesErr} {
		require.ErrorIs(t, err, textfile.ErrEncoding)
		require.ErrorContains(t, err, "latin1.txt: line 2")
	}
}

func TestACutArchiveIsAnErrorAndNotAShortFile(t *testing.T) {
	path := save(t, "cut.gz", strings.Repeat("one line\n", 100))
	require.NoError(t, os.Truncate(path, 30))
	_, err := lines(path)
	require.ErrorContains(t, err, "unexpected EOF")
}

func TestTextPastTheLimitIsRefused(t *testing.T) {
	path := save(t, "long", strings.Repeat("x", textfile.MaxBytes+1))
	_, err := textfile.Read(path)
	require.ErrorIs(t, err, textfile.ErrTooLong)
	_, err = lines(path)
	require.ErrorIs(t, err, textfile.ErrTooLong)
}
