package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/textfile"
)

func readCSV(r io.Reader, known []string, each func(Row) error) error {
	limited := &rowLimit{Reader: r}
	text := bufio.NewReaderSize(limited, 64<<10)
	start, _ := text.Peek(text.Size()) // the reader will meet any error again
	if bytes.IndexByte(start, 0) >= 0 {
		return textfile.ErrEncoding
	}
	if first, _, _ := bytes.Cut(start, []byte("\n")); bytes.Contains(bytes.TrimSpace(first), []byte("\r")) {
		return errors.New("its lines end in a carriage return alone (save the file with LF or CRLF line ends)")
	}
	separator, offset := findHeader(start, known)
	above := bytes.Count(start[:offset], []byte("\n"))
	_, _ = text.Discard(offset) // it has been buffered
	reader := csv.NewReader(text)
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	cellKind := csvDecimalComma
	if separator == ',' {
		cellKind = csvCell
	}

	var header []string
	for {
		limited.read = 0
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d: %w (a cell with a quotation mark must be quoted, and the mark doubled)", above+bad.StartLine, bad.Err)
		}
		if err != nil {
			return err
		}
		line, _ := reader.FieldPos(0)
		row := Row{Line: above + line, Names: header}
		switch {
		case slices.ContainsFunc(record, func(s string) bool { return !textfile.IsText([]byte(s)) }):
			err = textfile.ErrEncoding
		case filled(record) == 0 || slices.Equal(record, header): // joined files repeat their header
		case header == nil:
			header = record
		case len(record) < len(header) || filled(record[len(header):]) > 0:
			err = fmt.Errorf("the row has %d cells, and the header %d (the separator is %q)", len(record), len(header), separator)
		default:
			row.Cells = make([]Cell, len(header))
			for i := range header {
				row.Cells[i] = Cell{value: record[i], kind: cellKind}
			}
			err = each(row)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", row.Line, err)
		}
	}
}

// findHeader returns the separator, and where the header starts. Of the first
// lines it takes the earliest with the most known names, or with none the widest.
func findHeader(start []byte, known []string) (separator rune, offset int) {
	const maxLines = 30
	separator = ','
	var bestKnown, bestWidth, at int
	lines := bytes.SplitAfterN(start, []byte("\n"), maxLines+1)
	for _, line := range lines[:min(len(lines), maxLines)] {
		for _, candidate := range ",;\t" {
			reader := csv.NewReader(bytes.NewReader(line))
			reader.Comma = candidate
			record, err := reader.Read()
			if err != nil {
				continue
			}
			width := filled(record)
			names := filled(slices.DeleteFunc(record, func(name string) bool {
				return !slices.ContainsFunc(known, func(k string) bool { return SameName(k, name) })
			}))
			// Width alone never beats a line that was already a table's, since data may hold any separator.
			widthCounts := at == offset || bestKnown == 0 && bestWidth < 2
			if names > bestKnown || names == bestKnown && width > bestWidth && widthCounts {
				bestKnown, bestWidth = names, width
				separator, offset = candidate, at
			}
		}
		at += len(line)
	}
	return separator, offset
}

func filled(cells []string) (n int) {
	for _, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}

// WriteCSV writes rows, in which no cell can act as a spreadsheet's formula:
// text that starts like one gets an apostrophe before it. Numbers stay as they are.
func WriteCSV(w io.Writer, rows [][]string) error {
	out := csv.NewWriter(w)
	for _, row := range rows {
		row = slices.Clone(row)
		for i, cell := range row {
			if startsLikeFormula(cell) {
				row[i] = "'" + cell
			}
		}
		if err := out.Write(row); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

func startsLikeFormula(cell string) bool {
	if _, err := strconv.ParseFloat(cell, 64); cell == "" || err == nil && strings.Trim(cell, "0123456789.eE+-") == "" {
		return false
	}
	return strings.ContainsAny(cell[:1], "\t\r\n") || strings.IndexAny(strings.TrimSpace(cell), "=+-@＝＋－＠") == 0
}
