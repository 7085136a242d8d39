package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/assay/assay/score"
)

func interval(e score.Estimate) string {
	if math.IsNaN(e.Low) {
		return decimal(e.Value, 3)
	}
	return fmt.Sprintf("%.3f (%.2f to %.2f)", e.Value, e.Low, e.High)
}

func decimal(x float64, places int) string {
	if math.IsNaN(x) {
		return "n/a"
	}
	return strconv.FormatFloat(x, 'f', places, 64)
}

func significant(x float64) string { return strings.Replace(fmt.Sprintf("%#.3g", x), "NaN", "n/a", 1) }
