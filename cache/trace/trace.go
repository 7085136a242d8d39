// Package trace makes the query streams that a cache is measured on: four
// seeded synthetic workloads, and recordings read from files.
//
// The synthetic workloads are those of conproxy's hitrate_bench, draw for
// draw, so hit counts can be compared with the ones that it publishes.
package trace

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

var errTooLong = fmt.Errorf("more than the limit of %d events", check.MaxEvents)

// An Event is one query.
type Event struct {
	Query   string
	Cluster uint64 // shared by the queries that have the same answer
	Phase   int    // 0, 1 or 2: the part of a scan or flip workload
}

// A Trace is a named stream of queries. One that is read or generated has at most 50 million.
type Trace struct {
	Name        string
	Description string
	Events      []Event
	Warnings    []string // of what Read skipped
}

// Read loads a recording. A file named .txt holds one query a line. Any other
// holds JSON Lines of {"query", "cluster_id"?}, where the cluster is an integer
// or a string, and defaults to the query's hash. Either may be gzipped.
func Read(path string) (Trace, error) {
	t := Trace{Name: "replay", Description: "replay of " + filepath.Base(path)}
	if err := checkLength(path); err != nil {
		return Trace{}, err
	}
	add := func(query string, cluster uint64) error {
		if len(t.Events) == check.MaxEvents {
			return errTooLong
		}
		t.Events = append(t.Events, Event{Query: query, Cluster: cluster})
		return nil
	}
	var err error
	if textfile.Extension(path) == ".txt" {
		err = eachLine(path, func(query string) error { return add(query, clusterOf(query)) })
	} else {
		var warning string
		warning, err = jsonl.Read(path, func(row *jsonl.Object) error {
			query := row.String("query")
			if strings.TrimSpace(query) == "" {
				return errors.New(`field "query" is blank`)
			}
			return add(query, readCluster(row, query))
		})
		if warning != "" {
			t.Warnings = []string{warning}
		}
	}
	if err != nil {
		return Trace{}, err
	}
	if len(t.Events) == 0 {
		return Trace{}, fmt.Errorf("%s: the trace is empty", path)
	}
	return t, nil
}

func readCluster(row *jsonl.Object, query string) uint64 {
	const field = "cluster_id"
	if !row.Has(field) {
		return clusterOf(query)
	}
	raw := string(row.Raw(field))
	var label string
	if json.Unmarshal([]byte(raw), &label) == nil {
		raw = label // "7" and 7 are one cluster
	}
	if id, err := strconv.ParseUint(raw, 10, 64); err == nil {
		return id
	}
	if label != "" {
		return clusterOf(label)
	}
	return uint64(row.Int(field))
}

// ReadTexts loads a list of queries for [Options.Texts]: one a line, or the
// second field of a line that has tabs, as in MS MARCO's "id<TAB>query".
// It warns if the file looks like a table, and yet some lines have no tab.
func ReadTexts(path string) (texts, warnings []string, err error) {
	if err := checkLength(path); err != nil {
		return nil, nil, err
	}
	whole, first := 0, ""
	err = eachLine(path, func(line string) error {
		if _, rest, ok := strings.Cut(line, "\t"); ok {
			line, _, _ = strings.Cut(rest, "\t")
		} else {
			whole, first = whole+1, cmp.Or(first, line)
		}
		if line = strings.TrimSpace(line); line == "" {
			return errors.New("the second field is blank")
		}
		if len(texts) == check.MaxEvents {
			return errTooLong
		}
		texts = append(texts, line)
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if len(texts) == 0 {
		return nil, nil, fmt.Errorf("%s: the file has no queries", path)
	}
	if kind := textfile.Extension(path); whole > 0 && (whole < len(texts) || kind == ".tsv" || kind == ".csv") {
		warnings = append(warnings, fmt.Sprintf("%s: %d of %d lines have no tab, so each is taken whole, as %.60q is", path, whole, len(texts), first))
	}
	return texts, warnings, nil
}

// checkLength counts a file's lines, which refuses one that is too long in a
// fraction of the time and none of the memory. A pipe can be read only once.
func checkLength(path string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	lines := 0
	return textfile.Lines(path, func(textfile.Line) error {
		if lines++; lines > check.MaxEvents {
			return errTooLong
		}
		return nil
	})
}

func eachLine(path string, each func(string) error) error {
	return textfile.Lines(path, func(line textfile.Line) error {
		if !textfile.IsText(line.Text) {
			return textfile.ErrEncoding
		}
		return each(string(line.Text))
	})
}

func clusterOf(text string) uint64 {
	sum := blake3.Sum256([]byte(text))
	return binary.LittleEndian.Uint64(sum[:])
}
