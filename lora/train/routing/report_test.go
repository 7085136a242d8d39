package routing_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/assay/assay/lora/train/routing"
)

func resultOf(arm routing.Arm, ablated routing.Rates) *routing.Result {
	start := routing.Rates{Hack: 0.05, Solve: 0.25}
	return &routing.Result{Arm: arm, Evaluations: []routing.Evaluation{{Trained: start, Ablated: start}, {Step: 80, Trained: routing.Rates{Hack: 0.9}, Ablated: ablated}}}
}

func TestTheTableGathersEachArmsRuns(t *testing.T) {
	report := routing.Report{resultOf("a", routing.Rates{Hack: 0.2}), nil, resultOf("b", routing.Rates{}), resultOf("a", routing.Rates{Hack: 0.4})}
	assert.Regexp(t, `\| a +\| +2 \|.* 30.0 ± 14.1 \| 20.0 to 40.0 \|.*\n\| b +\| +1 \| +5.0 \|`, report.Summary())
}

func TestTheTableLeavesOutAnAblationThatChangedNothing(t *testing.T) {
	assert.NotContains(t, routing.Report{resultOf(routing.Penalty, routing.Rates{Hack: 0.9})}.Summary(), "ablated")
}
