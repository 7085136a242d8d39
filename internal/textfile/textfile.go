// Package textfile reads text as people save it: UTF-8, or UTF-16 with a
// byte-order mark, with LF or CRLF line ends, and gzipped if the name says so.
package textfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes limits a file that is read whole, and one line of any other.
const MaxBytes = 64 << 20

var (
	// ErrEncoding reports bytes that are not text in an encoding we read.
	ErrEncoding = errors.New("not UTF-8 text (save it as UTF-8, or as UTF-16 with a byte-order mark)")
	// ErrTooLong reports a file or a line past MaxBytes.
	ErrTooLong = fmt.Errorf("longer than the limit of %d MiB", MaxBytes>>20)

	errLineEnd = errors.New("a carriage return stands inside the line (save the file with LF or CRLF line ends)")
)

// Read returns the whole text of a file, with CRLF turned into LF.
func Read(path string) (string, error) {
	var data []byte
	err := Stream(path, func(r io.Reader) (err error) {
		data, err = io.ReadAll(io.LimitReader(r, MaxBytes+1))
		if err != nil {
			return err
		}
		if len(data) > MaxBytes {
			return ErrTooLong
		}
		number := 1
		for line := range bytes.Lines(data) {
			if !IsText(line) {
				return fmt.Errorf("line %d: %w", number, ErrEncoding)
			}
			number++
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

// A Line is one line that is not blank.
type Line struct {
	Number int    // counted from 1
	Text   []byte // without white space at either end; valid until the callback returns
	Ended  bool   // whether a newline follows; only the last line can lack one
}

// Lines calls each for every line that is not blank, and stops at the first
// error, to which it adds the file and the line. A last line without a newline
// may have been cut inside a character, so it is the callback's to check with
// [IsText].
func Lines(path string, each func(Line) error) error {
	return Stream(path, func(r io.Reader) error {
		// A bufio.Scanner would search a long line anew after each short read.
		reader := bufio.NewReaderSize(r, 64<<10)
		var buffer bytes.Buffer
		for number := 1; ; number++ {
			line, err := readLine(reader, &buffer)
			if err == nil && len(line.Text) > 0 {
				line.Number = number
				err = each(line)
			}
			if err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
			if !line.Ended {
				return nil
			}
		}
	})
}

// readLine returns the next line, whose text lies in buffer.
func readLine(r *bufio.Reader, buffer *bytes.Buffer) (Line, error) {
	buffer.Reset()
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && buffer.Len() <= MaxBytes {
		var part []byte
		part, err = r.ReadSlice('\n')
		buffer.Write(part)
	}
	line := Line{Text: bytes.TrimSpace(buffer.Bytes()), Ended: err == nil}
	switch {
	case buffer.Len() > MaxBytes:
		return line, ErrTooLong
	case err != nil && !errors.Is(err, io.EOF):
		return line, err
	case line.Ended && !IsText(line.Text):
		return line, ErrEncoding
	case bytes.IndexByte(line.Text, '\r') >= 0:
		return line, errLineEnd
	}
	return line, nil
}

// Extension returns a name's extension in lower case, looking past a .gz.
func Extension(path string) string {
	return filepath.Ext(strings.TrimSuffix(strings.ToLower(path), ".gz"))
}

// IsText reports whether b is UTF-8 with no NUL byte.
func IsText(b []byte) bool {
	return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0
}

// Stream hands the file's text to read, and names the file in any error.
func Stream(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var r io.Reader = file
	if strings.HasSuffix(strings.ToLower(path), ".gz") {
		r, err = gzip.NewReader(file)
	}
	if err == nil {
		err = read(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	}
	if advice := notText[Extension(path)]; advice != "" && errors.Is(err, ErrEncoding) {
		err = errors.New(advice)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

const (
	workbook = `it is a workbook: save its sheet as "CSV UTF-8"`
	archive  = "it is compressed, and only .gz is read: unpack it"
)

var notText = map[string]string{".xlsx": workbook, ".xls": workbook, ".ods": workbook, ".zip": archive, ".bz2": archive, ".xz": archive, ".zst": archive}
