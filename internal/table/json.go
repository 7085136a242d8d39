package table

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// Python's datasets and pandas write JSON Lines under any name.
var errLines = errors.New("JSON Lines")

// A document is a file that is one JSON value.
type document struct {
	*json.Decoder
	limited *rowLimit
	head    Row      // if it is an object, its fields before the rows
	columns []string // if each row is a list
}

func readJSON(r io.Reader, opts Options, each func(Row) error) error {
	d := &document{limited: &rowLimit{Reader: r}, head: Row{Line: 1}}
	text := bufio.NewReaderSize(d.limited, 64<<10)
	start, _ := text.Peek(text.Size()) // the decoder will meet any error again
	indented := indentedObject.Match(start)
	d.Decoder = jsonl.NewDecoder(text)
	token, err := d.Token()
	if token == json.Delim('{') {
		token, err = d.enter(opts.Within)
	}
	switch {
	case err != nil:
		return invalid(err)
	case token == json.Delim('}') && opts.Lone && !d.More():
		return each(d.head)
	case token == json.Delim('}') && !indented:
		return errLines
	case token != json.Delim('['):
		return ErrNoRows
	case opts.Head != nil:
		opts.Head(d.head)
	}
	for n := 1; d.More(); n++ {
		row, err := d.item()
		if row.Line = n; err == nil {
			err = each(row)
		}
		if err != nil {
			return fmt.Errorf("item %d: %w", n, err)
		}
	}
	if _, err := d.Token(); err != nil {
		return invalid(err)
	}
	if next, _ := d.Token(); next == json.Delim('[') || next == json.Delim('{') {
		return errors.New("more JSON follows the array: keep one array in a file")
	}
	return nil
}

var indentedObject = regexp.MustCompile(`^\s*\{.*\n `)

func invalid(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrUnfinished
	}
	return fmt.Errorf("not valid JSON: %w", err)
}

// enter reads an object up to its rows, and returns their first token, or else the object's last.
// The rows may also be "data" after "columns" or "schema", as in the tables of W&B and of pandas.
func (d *document) enter(field string) (json.Token, error) {
	for d.More() {
		name, err := d.Token()
		if err != nil {
			return nil, err
		}
		if name == field || name == "data" && (d.head.Get("schema").IsObject() || json.Unmarshal([]byte(d.head.Get("columns").value), &d.columns) == nil) {
			return d.Token()
		}
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return nil, err
		}
		if !textfile.IsText(value) {
			return nil, textfile.ErrEncoding
		}
		d.head.Names, d.head.Cells = append(d.head.Names, fmt.Sprint(name)), append(d.head.Cells, JSONCell(string(value)))
	}
	return d.Token()
}

func (d *document) item() (Row, error) {
	d.limited.read = 0
	var item json.RawMessage
	if err := d.Decode(&item); err != nil {
		return Row{}, invalid(err)
	}
	if d.columns != nil && textfile.IsText(item) {
		cells := JSONCell(string(item)).Inside().Cells
		if item[0] != '[' || len(cells) != len(d.columns) {
			return Row{}, fmt.Errorf("want a list of %d values, one for each column", len(d.columns))
		}
		return Row{Names: d.columns, Cells: cells}, nil
	}
	object, err := jsonl.Parse(item)
	if err != nil {
		return Row{}, err
	}
	return rowOf(object), nil
}
