// Package cli is what the example programs have in common: signals, exit codes
// and progress bars.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/pflag"
)

// An ExitError is an error that is only an exit code: all has been said already.
type ExitError int

func (e ExitError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// A Program is the whole of an example's work.
type Program func(ctx context.Context, args []string, stdout, stderr io.Writer) error

// Main runs a program, whose context ends at the first Ctrl-C, and exits.
func Main(name string, run Program) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second Ctrl-C ends it at once
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	os.Exit(Report(name, err, os.Stderr))
}

// Promptly gives a program one second to stop once its context ends, and then returns
// without it. It is for one that has long steps with no context, and that is safe to kill.
func Promptly(run Program) Program {
	return func(ctx context.Context, args []string, stdout, stderr io.Writer) error {
		done := make(chan error, 1)
		go func() { done <- run(ctx, args, stdout, stderr) }()
		stop := context.AfterFunc(ctx, func() {
			time.Sleep(time.Second)
			done <- ctx.Err()
		})
		defer stop()
		return <-done
	}
}

// Report prints a program's error, if it needs printing, and returns the exit code.
func Report(name string, err error, stderr io.Writer) int {
	if code, ok := errors.AsType[ExitError](err); ok {
		return int(code)
	}
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	fmt.Fprintf(stderr, "%s: %v\n", name, err)
	return 1
}

// Usage lists the flags. pflag takes some kinds of empty list for a default worth showing.
func Usage(f *pflag.FlagSet) string { return strings.ReplaceAll(f.FlagUsages(), " (default [])", "") }

// Progress draws one bar after another, each with the time left.
type Progress struct {
	Out io.Writer

	bar   *progressbar.ProgressBar
	task  string
	total int
}

// End ends the line of a bar that is not full.
func (p *Progress) End() {
	if p.bar != nil && !p.bar.IsFinished() {
		fmt.Fprintln(p.Out)
	}
}

// Say prints a sentence on a line of its own.
func (p *Progress) Say(sentence string) {
	p.End()
	fmt.Fprintln(p.Out, sentence)
}

// Counter returns a callback that shows one task. The total is −1 if unknown.
func (p *Progress) Counter(task string) func(done, total int) {
	return func(done, total int) {
		if p.bar == nil || p.bar.IsFinished() || p.task != task || p.total != total {
			p.task, p.total = task, total
			p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.Out), progressbar.OptionSetDescription(task),
				progressbar.OptionThrottle(time.Second), progressbar.OptionShowCount(), progressbar.OptionOnCompletion(func() { fmt.Fprintln(p.Out) }))
		}
		_ = p.bar.Set(done) // a bar that cannot be drawn must not stop the work
	}
}
