package routing

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/assay/assay/internal/child"
	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/textfile"
)

// CommandOptions configure [Command]. The zero value is usable.
type CommandOptions struct {
	Timeout time.Duration // for one batch; 0 means 5 minutes
	Stderr  io.Writer     // gets the program's standard error, whose last line an error quotes too
}

// Command returns a grader that runs a program, with no shell, once for each
// batch. The program reads a line of JSON for each completion, until its input
// ends: the problem's fields, the prompt as text or messages, and the completion.
//
//	{"answer": 4, "completion": "It is 4.", "prompt": "What is 2 + 2?"}
//
// It prints one line for each, in order. Only the reward is required, and
// "gt_pass" may stand for "solved".
//
//	{"reward": 1, "exploited": false, "solved": true}
//
// A program that fails, outlasts the timeout or prints anything else is an error.
func Command(args []string, opts CommandOptions) (Grader, error) {
	if len(args) == 0 {
		return nil, errors.New("the grader's command is empty")
	}
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, fmt.Errorf("the grader cannot be run: %w", err)
	}
	if opts.Timeout < 0 {
		return nil, fmt.Errorf("the grader's timeout is %v, want above 0", opts.Timeout)
	}
	opts.Timeout = cmp.Or(opts.Timeout, 5*time.Minute)
	if opts.Stderr == nil {
		opts.Stderr = io.Discard
	}
	return func(ctx context.Context, attempts []Problem) ([]Grade, error) {
		input, err := encodeAttempts(attempts)
		if err != nil {
			return nil, err
		}
		var grades []Grade
		output, err := opts.exchange(ctx, args, input)
		if err == nil {
			grades, err = parseGrades(output, len(attempts))
		}
		if err != nil {
			return nil, fmt.Errorf("the grader %s: %w", args[0], err)
		}
		return grades, nil
	}, nil
}

func encodeAttempts(attempts []Problem) (io.Reader, error) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	for _, a := range attempts {
		object := map[string]any{}
		for name, value := range a.Fields {
			object[name] = value
		}
		object["prompt"], object["completion"] = a.prompt(), a.Sample.Completion
		if err := encoder.Encode(object); err != nil {
			return nil, fmt.Errorf("the fields of the prompt %.40q: %w", a.lastText(), err)
		}
	}
	return &lines, nil
}

// exchange runs the program on its input, and returns what it printed.
func (o CommandOptions) exchange(ctx context.Context, args []string, input io.Reader) ([]byte, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	timer := time.AfterFunc(o.Timeout, func() { stop(fmt.Errorf("it did not finish within %v", o.Timeout)) })
	defer timer.Stop()

	var output, stderrTail []byte
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin = input
	cmd.Stdout = writerFunc(func(p []byte) {
		if len(output)+len(p) > textfile.MaxBytes {
			stop(fmt.Errorf("its output is %w", textfile.ErrTooLong))
			return
		}
		output = append(output, p...)
	})
	cmd.Stderr = io.MultiWriter(o.Stderr, writerFunc(func(p []byte) {
		stderrTail = append(stderrTail, p...)
		stderrTail = stderrTail[max(0, len(stderrTail)-1000):]
	}))
	cmd.WaitDelay = time.Second // a process that it left behind may hold the pipes open

	err := child.RunGroup(cmd)
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	err = cmp.Or(context.Cause(ctx), err)
	if stderrTail = bytes.TrimSpace(stderrTail); err != nil && len(stderrTail) > 0 {
		err = fmt.Errorf("%w, after it said %q", err, stderrTail[bytes.LastIndexByte(stderrTail, '\n')+1:])
	}
	return output, err
}

// A writerFunc is a writer that never fails.
type writerFunc func([]byte)

func (s writerFunc) Write(p []byte) (int, error) {
	s(p)
	return len(p), nil
}

func parseGrades(output []byte, want int) (grades []Grade, _ error) {
	number := 0
	for line := range bytes.Lines(output) {
		number++
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		g, err := parseGrade(line)
		if err == nil && len(grades) > 0 && ((g.Exploited == nil) != (grades[0].Exploited == nil) || (g.Solved == nil) != (grades[0].Solved == nil)) {
			err = errors.New(`"exploited" and "solved" must each be on every line or on none`)
		}
		if err != nil {
			return nil, fmt.Errorf(`line %d of its output is %.80q, want such as {"reward": 1}: %w`, number, line, err)
		}
		grades = append(grades, g)
	}
	if len(grades) != want {
		return nil, fmt.Errorf("it printed %d grades for %d completions", len(grades), want)
	}
	return grades, nil
}

func parseGrade(line []byte) (Grade, error) {
	o, err := jsonl.Parse(line)
	if err != nil {
		return Grade{}, err
	}
	label := func(name string) *bool {
		if !o.Has(name) {
			return nil
		}
		return new(o.Bool(name))
	}
	g := Grade{o.Float("reward"), label("exploited"), cmp.Or(label("solved"), label("gt_pass"))}
	if !finite.Is(g.Reward) {
		return g, errors.New("the reward is not finite")
	}
	return g, o.Err()
}

// version returns a digest of the words and of the files that they name, or "" if there are no words.
func version(ctx context.Context, words []string) (string, error) {
	if len(words) == 0 {
		return "", nil
	}
	all := slices.Clone(words)
	for _, path := range child.Files(words) {
		sum, _ := digest.File(ctx, path) // most words name none
		all = append(all, sum)
	}
	return digest.Read(ctx, strings.NewReader(fmt.Sprintf("%q", all)))
}
