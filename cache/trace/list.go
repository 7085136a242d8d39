package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/internal/textfile"
)

// ReadTexts loads a list of queries for [Options.Texts], or of documents: one a
// line, or the second field of a line that has tabs, as in MS MARCO's
// "id<TAB>query". It warns if the file looks like a table, and yet some lines have no tab.
func ReadTexts(path string) (texts, warnings []string, err error) {
	l, err := readList(context.Background(), path)
	if err != nil {
		return nil, nil, err
	}
	if len(l.texts) == 0 {
		return nil, nil, fmt.Errorf("%s: the file has no queries", path)
	}
	return l.texts, l.warnings, nil
}

// A list is a file with a text on each line.
type list struct {
	texts, warnings []string
	firstLine       string
	wide            int // lines with more than two fields
}

func readList(ctx context.Context, path string) (l list, err error) {
	if err := checkLength(ctx, path); err != nil {
		return l, err
	}
	var whole int // lines with no tab
	var firstWhole string
	err = textfile.Lines(path, func(line textfile.Line) error {
		if !textfile.IsText(line.Text) {
			return textfile.ErrEncoding
		}
		text := string(line.Text)
		l.firstLine = cmp.Or(l.firstLine, text)
		if _, rest, ok := strings.Cut(text, "\t"); !ok {
			whole++
			firstWhole = cmp.Or(firstWhole, text)
		} else if text, _, ok = strings.Cut(rest, "\t"); ok {
			l.wide++
		}
		if text = strings.TrimSpace(text); text == "" {
			return errors.New("the second field is blank")
		}
		if len(l.texts) == check.MaxEvents {
			return errTooLong
		}
		l.texts = append(l.texts, text)
		return ctx.Err()
	})
	if kind := textfile.Extension(path); whole > 0 && (whole < len(l.texts) || kind == ".tsv" || kind == ".csv") {
		l.warnings = append(l.warnings,
			fmt.Sprintf("%s: %d of %d lines have no tab, so each is taken whole, as %.60q is", path, whole, len(l.texts), firstWhole))
	}
	return l, err
}

var numberedRow = regexp.MustCompile(`^\d[\d:.TZ +-]*[,;]`)

// readTextFile reads a list as a log, and looks for signs that it is really a table.
func (r *logReader) readTextFile(ctx context.Context, path string) error {
	if len(r.given) > 0 {
		return fmt.Errorf("%s: a .txt file has no named fields; if it is a table, name it .tsv or .csv", path)
	}
	l, err := readList(ctx, path)
	if err != nil {
		return err
	}
	if header := strings.Split(strings.ToLower(l.firstLine), "\t"); len(header) > 1 && slices.Contains(header, "query") {
		return fmt.Errorf("%s: its first line is a table's header, so name the file .tsv", path)
	}
	r.Warnings = l.warnings
	if l.wide > 0 {
		r.warn("%s: %d lines have more than two fields, and only the second is read", path, l.wide)
	}
	allNumbered := len(l.texts) > 1
	for _, query := range l.texts {
		allNumbered = allNumbered && numberedRow.MatchString(query)
		r.Events = append(r.Events, Event{Query: query})
	}
	if allNumbered {
		r.warn("%s: every line starts with a number and a separator, which are read as part of its query; a table needs a header, and the name .csv", path)
	}
	return nil
}

// checkLength counts a file's lines, which refuses one that is too long in a
// fraction of the time and none of the memory. A pipe can be read only once. Any
// other fault is left to the file's own reader.
func checkLength(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	lines := 0
	err = textfile.Lines(path, func(textfile.Line) error {
		if lines++; lines > check.MaxEvents+1 { // one may be a header
			return errTooLong
		}
		return ctx.Err()
	})
	if errors.Is(err, errTooLong) {
		return err
	}
	return ctx.Err()
}
