package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/assay/assay/internal/table"
)

const wantTime = "ISO 8601, such as 2025-03-01T09:30:00Z, or Unix seconds or milliseconds"

var (
	dayOrMonthFirst = regexp.MustCompile(`^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}`)
	roundedNumber   = regexp.MustCompile(`^\d([.,]\d{0,7})?E\+?\d+$`) // as a spreadsheet shows a long one

	// layouts have no fraction of a second, since Go reads one wherever there are seconds.
	layouts = func() (all []string) {
		for _, local := range []string{
			"2006-01-02T15:04:05", "2006-01-02 15:04:05", "2006-01-02T15:04", "2006-01-02 15:04",
			"20060102T150405", "2006/01/02 15:04:05", "2006/01/02 15:04", "2006-01-02", "2006/01/02",
			"2 Jan 2006 15:04:05", "02/Jan/2006:15:04:05",
		} {
			for _, zone := range []string{"Z07:00", "", "Z0700", "Z07", " Z07:00", " Z0700", " UTC", " GMT", " -0700 MST"} {
				all = append(all, local+zone)
			}
		}
		return all
	}()
)

// A timeParser reads a column of times, and notes which forms it met, so that check can spot an ambiguous column.
type timeParser struct {
	layout                string // of the last time, which is tried first
	zoned, local, dayOnly bool
	numbers               int     // Unix times
	least, most           float64 // among them
}

func (p *timeParser) parse(cell table.Cell) (time.Time, error) {
	text := strings.TrimSpace(cell.String())
	if t, err := time.Parse(p.layout, text); err == nil && text != "" {
		return t, nil
	}
	if roundedNumber.MatchString(text) {
		return time.Time{}, cell.Want("all of its digits, which a spreadsheet has rounded away")
	}
	if x, err := readNumber(cell).Float(); err == nil {
		return p.parseUnix(cell, x)
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
			zoned := strings.ContainsAny(layout, "ZUGM")
			p.layout = layout
			p.zoned = p.zoned || zoned
			p.local = p.local || !zoned
			p.dayOnly = p.dayOnly || !strings.Contains(layout, "15")
			return t, nil
		}
	}
	if dayOrMonthFirst.MatchString(text) {
		return time.Time{}, cell.Want(wantTime + ": a date that starts with its day or its month is ambiguous")
	}
	return time.Time{}, cell.Want(wantTime + " (--field time= leaves times unread)")
}

// parseUnix tells seconds, milliseconds, microseconds and nanoseconds apart by
// size: only one of these units puts a number between 1973 and 2200.
func (p *timeParser) parseUnix(cell table.Cell, x float64) (time.Time, error) {
	const year2200 = 7.25e9
	perSecond := int64(1)
	for x/float64(perSecond) >= 1e11 && perSecond < 1e9 {
		perSecond *= 1000
	}
	if seconds := x / float64(perSecond); !(seconds >= 0 && seconds < year2200) {
		return time.Time{}, cell.Want(wantTime)
	}
	if p.numbers++; p.numbers == 1 {
		p.least = x
	}
	p.least, p.most = min(p.least, x), max(p.most, x)
	if whole, err := strconv.ParseInt(cell.String(), 10, 64); err == nil {
		return time.Unix(0, whole*(1e9/perSecond)).UTC(), nil
	}
	return time.UnixMicro(int64(math.Round(x * 1e6 / float64(perSecond)))).UTC(), nil
}

func (p *timeParser) check() (warning string, _ error) {
	const year1973 = 1e8
	switch {
	case p.local && (p.zoned || p.numbers > 0):
		return "", errors.New("some times have a zone and some have none, so their order is ambiguous")
	case p.dayOnly:
		return "Some times are dates alone, and were read as midnight, so a TTL under a day means little.", nil
	case p.numbers == 0 || p.least >= year1973:
		return "", nil
	case p.least >= 36_000 && p.most < 55_000:
		return "", errors.New("the numbers are ambiguous: they may be a spreadsheet's days; want " + wantTime)
	case p.least >= 1970_01_01 && p.most < 2200_00_00:
		return "", errors.New("the numbers are ambiguous: they may be dates without hyphens; want " + wantTime)
	case p.most >= 10*year1973:
		return "", errors.New("some numbers are Unix times and some are far too small for that")
	}
	return "The times are too small to be Unix times, and were read as seconds.", nil
}

func (r *logReader) sortByTime() error {
	if i := slices.IndexFunc(r.Events, func(e Event) bool { return e.Logged == nil || e.Logged.Time.IsZero() }); i >= 0 {
		return fmt.Errorf("the query %.40q has no time, though others have (--field time= leaves times unread)", r.Events[i].Query)
	}
	warning, err := r.times.check()
	if err != nil {
		return fmt.Errorf("field %q: %w", r.Columns.Used["time"], err)
	}
	if warning != "" {
		r.warn("%s", warning)
	}
	byTime := func(a, b Event) int { return a.Logged.Time.Compare(b.Logged.Time) }
	if slices.IsSortedFunc(r.Events, byTime) {
		return nil
	}
	r.warn("The rows were out of order, and have been sorted by time.")
	// A stable sort in place is several times slower than this.
	type place struct {
		micros int64
		row    int
	}
	order := make([]place, len(r.Events))
	for i, e := range r.Events {
		order[i] = place{e.Logged.Time.UnixMicro(), i}
	}
	slices.SortFunc(order, func(a, b place) int {
		if a.micros != b.micros {
			return cmp.Compare(a.micros, b.micros)
		}
		return cmp.Or(byTime(r.Events[a.row], r.Events[b.row]), a.row-b.row)
	})
	sorted := make([]Event, len(order))
	for i, p := range order {
		sorted[i] = r.Events[p.row]
	}
	r.Events = sorted
	return nil
}
