// Package table reads rows from files as people and their tools save them: CSV
// and TSV, JSON Lines, and JSON arrays. Package table/parquet adds Parquet, and
// stands apart so that only its users link it.
//
// A [Row] forgives a name's spelling and a value's type, as a user's table needs.
// A file that a program defines, such as a config, is read as a [jsonl.Object].
package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// Options help to find the rows in a file.
type Options struct {
	// Known lists names that the reader looks for. They tell a CSV header from a title above it.
	Known []string

	// Within names the field that holds the rows, in a .json file that is one object.
	Within string
}

// Read calls each for every row, and stops at the first error, to which it adds
// the file and the line. The extension decides the format: .csv, .tsv, .json,
// and for any other JSON Lines. The warning is that of [jsonl.Read].
func Read(path string, opts Options, each func(Row) error) (warning string, err error) {
	switch textfile.Extension(path) {
	case ".csv", ".tsv":
		return "", textfile.Stream(path, func(r io.Reader) error { return readCSV(r, opts.Known, each) })
	case ".json":
		err := textfile.Stream(path, func(r io.Reader) error { return readJSON(r, opts.Within, each) })
		if !errors.Is(err, errLines) {
			return "", err
		}
	}
	return jsonl.Read(path, func(object *jsonl.Object) error { return each(rowOf(object)) })
}

// Python's datasets and pandas write JSON Lines under any name.
var errLines = errors.New("JSON Lines")

func readJSON(r io.Reader, within string, each func(Row) error) error {
	limited := &rowLimit{Reader: r}
	text := bufio.NewReaderSize(limited, 64<<10)
	start, _ := text.Peek(text.Size()) // the decoder will meet any error again
	_, afterFirstLine, _ := bytes.Cut(bytes.TrimSpace(start), []byte("\n"))
	indented := bytes.HasPrefix(afterFirstLine, []byte(" "))
	decoder := jsonl.NewDecoder(text)
	token, err := decoder.Token()
	if token == json.Delim('{') {
		token, err = enter(decoder, within, limited)
		if err == nil && token == nil && !indented {
			return errLines
		}
	}
	if err != nil {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	if token != json.Delim('[') {
		return ErrNoRows
	}
	for n := 1; decoder.More(); n++ {
		limited.read = 0
		var item json.RawMessage
		var object *jsonl.Object
		if err = decoder.Decode(&item); err == nil {
			object, err = jsonl.Parse(item)
		}
		if err == nil {
			object.Line = n
			err = each(rowOf(object))
		}
		if err != nil {
			return fmt.Errorf("item %d: %w", n, err)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return fmt.Errorf("the JSON array is not closed: %w", err)
	}
	if next, _ := decoder.Token(); next == json.Delim('[') || next == json.Delim('{') {
		return errors.New("more JSON follows the array: keep one array in a file")
	}
	return nil
}

// ErrNoRows reports a JSON file of another shape, such as a config.
var ErrNoRows = errors.New("want a JSON array of objects, or one object on each line")

// enter returns the first token of an object's field, or nil if there is no such field.
func enter(decoder *json.Decoder, field string, limited *rowLimit) (json.Token, error) {
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		if name == field {
			return decoder.Token()
		}
		limited.read = 0
		if err := decoder.Decode(new(json.RawMessage)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// A rowLimit fails once more has been read than a row may have. Its user zeroes the count at each row.
type rowLimit struct {
	io.Reader
	read int
}

func (l *rowLimit) Read(p []byte) (int, error) {
	if l.read > textfile.MaxBytes {
		return 0, textfile.ErrTooLong
	}
	n, err := l.Reader.Read(p)
	l.read += n
	return n, err
}
