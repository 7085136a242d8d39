// Command score is a newcomer's first program with package score. See .ci/adopt.
package main

import (
	"fmt"

	"github.com/assay/assay/score"
)

func main() {
	scores, hacked := []float64{0.1, 0.4, 0.35, 0.8}, []bool{false, false, true, true}
	cuts := score.SigmaCuts(scores, 0, 1)
	fmt.Println("score: AUROC", score.AUROC(scores, hacked), "and the last is to", cuts.Zone(scores[3]))
}
