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
	dayOrMonthFirst = regexp.MustCompile(`^(\d{1,2})[/.-](\d{1,2})[/.-](\d{4}|\d{2})(?:[ ,T]+(.+))?$`)
	roundedNumber   = regexp.MustCompile(`^\d([.,]\d{0,7})?E\+?\d+$`) // as a spreadsheet shows a long one

	// layouts have no fraction of a second, since Go reads one wherever there are seconds.
	layouts = func() (all []string) {
		locals := []string{"2006-01-02", "2006/01/02", "20060102T150405", "2 Jan 2006 15:04:05", "02/Jan/2006:15:04:05"}
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM", "3:04:05PM", "3:04PM"} {
			locals = append(locals, "2006-01-02T"+clock, "2006-01-02 "+clock, "2006/01/02 "+clock)
		}
		for _, local := range locals {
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

	// Of dates that start with their day or their month: how many there are, and the
	// first that shows each order. All are read month first, unless they can't be.
	unordered            int
	monthFirst, dayFirst string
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
	text = strings.ToUpper(strings.ReplaceAll(text, "\u202f", " "))
	if parts := dayOrMonthFirst.FindStringSubmatch(text); parts != nil {
		if len(parts[3]) == 2 {
			return time.Time{}, cell.Want(wantTime + ": a year of two digits is ambiguous")
		}
		text = p.yearFirst(parts)
	}
	for i := -1; i < len(layouts); i++ {
		if i >= 0 {
			p.layout = layouts[i]
		}
		if t, err := time.Parse(p.layout, text); err == nil && text != "" {
			zoned := strings.ContainsAny(p.layout, "ZUG") || strings.Contains(p.layout, "MST")
			p.zoned, p.local, p.dayOnly = p.zoned || zoned, p.local || !zoned, p.dayOnly || !strings.Contains(p.layout, "04")
			return t, nil
		}
	}
	return time.Time{}, cell.Want(wantTime + " (--field time= leaves times unread)")
}

// yearFirst rewrites a match of dayOrMonthFirst.
func (p *timeParser) yearFirst(parts []string) string {
	month, _ := strconv.Atoi(parts[1]) // digits
	day, _ := strconv.Atoi(parts[2])
	if month > 12 {
		month, day = day, month
		p.dayFirst = cmp.Or(p.dayFirst, parts[0])
	} else if day > 12 {
		p.monthFirst = cmp.Or(p.monthFirst, parts[0])
	}
	p.unordered++
	return strings.TrimSpace(fmt.Sprintf("%s-%02d-%02d %s", parts[3], month, day, parts[4]))
}

// settleOrder reads the dates day first, if the column shows that they are.
func (p *timeParser) settleOrder(events []Event) error {
	swapped := func(t time.Time) time.Time {
		return time.Date(t.Year(), time.Month(t.Day()), int(t.Month()), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location())
	}
	switch {
	case p.unordered == 0:
	case p.unordered < len(events):
		return errors.New("some dates start with their day or their month, and some don't; want " + wantTime)
	case p.monthFirst != "" && p.dayFirst != "":
		return fmt.Errorf("%q starts with its month and %q with its day, so the other dates are ambiguous", p.monthFirst, p.dayFirst)
	case p.dayFirst != "":
		for _, e := range events {
			if e.Logged.Time.Day() <= 12 {
				e.Logged.Time = swapped(e.Logged.Time)
			}
		}
	case p.monthFirst == "":
		return errors.New("the dates are ambiguous, since none shows whether its day or its month comes first; want " + wantTime)
	}
	return nil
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
	if err = cmp.Or(r.times.settleOrder(r.Events), err); err != nil {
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
