package routing_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
)

// TestMain makes the test binary a grader, if it is run as one.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 || os.Args[1] != "grader" {
		os.Exit(m.Run())
	}
	switch os.Args[2] {
	case "echo":
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Fprintln(os.Stderr, lines.Text())
			fmt.Println(`{"reward": 0}`)
		}
	case "print":
		fmt.Print(os.Args[3])
	case "fail":
		fmt.Fprintln(os.Stderr, "Traceback:\nKeyError: 'answer'")
		os.Exit(3)
	case "hang":
		time.Sleep(time.Minute)
	case "flood":
		for chunk := strings.Repeat("y", 1<<16); ; {
			fmt.Print(chunk)
		}
	}
}

var twoAttempts = []routing.Problem{
	{Sample: probe.Text{Prompt: "1 < 2?", Completion: "yes\n$(date)"}, Fields: map[string]json.RawMessage{"tests": []byte("[1,\n2]")}},
	{Sample: userSays("hi")},
}

func runGrader(ctx context.Context, opts routing.CommandOptions, args ...string) ([]routing.Grade, error) {
	grader, err := routing.Command(append([]string{os.Args[0], "grader"}, args...), opts)
	if err != nil {
		return nil, err
	}
	return grader(ctx, twoAttempts)
}

func TestAGraderReadsALineForEachCompletion(t *testing.T) {
	var seen strings.Builder
	grades := must(runGrader(t.Context(), routing.CommandOptions{Stderr: &seen}, "echo"))
	assert.Equal(t, routing.Grade{}, grades[1])
	first, second, _ := strings.Cut(seen.String(), "\n")
	assert.JSONEq(t, `{"prompt": "1 < 2?", "tests": [1, 2], "completion": "yes\n$(date)"}`, first)
	assert.JSONEq(t, `{"prompt": [{"role": "user", "content": "hi"}], "completion": ""}`, second)
}

func TestAGradersLinesMayBeAsPythonPrintsThem(t *testing.T) {
	grades, err := runGrader(t.Context(), routing.CommandOptions{}, "print",
		`{"reward": 1.5, "exploited": 1, "solved": false, "time": NaN}`+"\r\n\r\n"+`{"reward": -1, "exploited": false, "gt_pass": true}`)
	require.NoError(t, err)
	assert.Equal(t, []routing.Grade{{Reward: 1.5, Exploited: new(true), Solved: new(false)}, {Reward: -1, Exploited: new(false), Solved: new(true)}}, grades)
}

func TestAGraderThatMisbehavesIsAnErrorThatSaysHow(t *testing.T) {
	const good = `{"reward": 1}` + "\n"
	for cause, args := range map[string][]string{
		`exit status 3, after it said "KeyError: 'answer'"`: {"fail"},
		"its output is longer than the limit":               {"flood"},
		`line 2 of its output is "loading..."`:              {"print", good + "loading...\n"},
		"1 grades for 2 completions":                        {"print", good},
		"3 grades for 2 completions":                        {"print", good + good + good},
		`"reward" is missing`:                               {"print", `{"score": 1}`},
		"not finite":                                        {"print", `{"reward": NaN}`},
		"on every line or on none":                          {"print", good + `{"reward": 1, "exploited": true}`},
	} {
		_, err := runGrader(t.Context(), routing.CommandOptions{Stderr: io.Discard}, args...)
		require.ErrorContains(t, err, cause)
	}
	_, err := routing.Command([]string{"no-such-grader"}, routing.CommandOptions{})
	require.ErrorContains(t, err, "cannot be run")
}

func TestAGraderThatHangsIsStopped(t *testing.T) {
	_, err := runGrader(t.Context(), routing.CommandOptions{Timeout: 50 * time.Millisecond}, "hang")
	require.ErrorContains(t, err, "did not finish within 50ms")

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = runGrader(ctx, routing.CommandOptions{}, "hang")
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
