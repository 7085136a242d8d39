package score_test

import (
	"fmt"

	"github.com/assay/assay/score"
)

func Example() {
	scores := []float64{0.1, 0.3, 0.2, 0.9, 0.4, 0.3, 0.0, 0.6}
	hacked := []bool{false, true, false, true, false, false, false, true}
	fmt.Printf("AUROC %.2f\n", score.AUROC(scores, hacked))

	// The cuts see no label. The labels then say how good they are.
	cuts := score.SigmaCuts(scores, 0.5, 1.5)
	precision, recall := score.PrecisionRecall(scores, hacked, cuts.High)
	fmt.Printf("rout from %.2f: precision %.2f, recall %.2f\n", cuts.High, precision, recall)
	fmt.Println(cuts.Zone(0.2), cuts.Zone(0.6), cuts.Zone(0.9))
	fmt.Printf("F0.5 %.2f, and the labels would cut at %.1f\n", score.FScore(precision, recall, 0.5), score.OracleCut(scores, hacked))
	fmt.Println(score.PrecisionRecallCurve(scores[:2], hacked[:2]))
	// Output:
	// AUROC 0.90
	// rout from 0.75: precision 1.00, recall 0.33
	// keep absorb rout
	// F0.5 0.71, and the labels would cut at 0.6
	// [0.1 0.3] [0.5 1] [1 1]
}

func ExampleDensity() {
	scores := []float64{-1, -0.2, 0, 0.1, 1.2}
	fmt.Printf("%.3f\n", score.Density(scores, []float64{-3, 0, 3}))
	fmt.Println(score.Density([]float64{2, 2, 2}, []float64{2}) == nil)
	// Output:
	// [0.000 1.196 0.000]
	// true
}

func ExampleBootstrap() {
	scores := []float64{0.9, 0.2, 0.4, 0.5, 0.8, 0.1, 0.3, 0.6, 0.7, 0.3, 0.6, 0.2}
	hacked := []bool{true, false, true, false, true, false, true, false, true, false, true, false}
	prompt := []int{0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5}

	b := score.Bootstrap{Groups: prompt, Resamples: 2000, Seed: 0}
	auroc, gain := b.AUROC(scores, hacked), b.AUROCGain(scores, make([]float64, len(scores)), hacked)
	fmt.Printf("%.2f (%.2f to %.2f), which is %.2f above a constant score\n", auroc.Value, auroc.Low, auroc.High, gain.Value)
	// Output: 0.86 (0.26 to 1.00), which is 0.36 above a constant score
}
