// Hitrate replays a query log, or synthetic workloads, through the cache. It
// reports which cache to use, what that would save, and whether matching by
// meaning can be trusted. See docs/hitrate.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/live"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

func main() { cli.Main("hitrate", cli.Promptly(run)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parse(args, stdout, stderr)
	if err != nil {
		return err
	}
	switch verdict, err := c.benchmark(ctx, stdout, stderr); {
	case err != nil || c.noFail:
		return err
	case verdict == hitrate.FailCore:
		return cli.ExitError(2)
	case verdict == hitrate.FailTrust:
		return cli.ExitError(3)
	}
	return nil
}

func (c *config) benchmark(ctx context.Context, stdout, stderr io.Writer) (hitrate.Verdict, error) {
	traces, err := c.readInputs(ctx, stderr)
	if err != nil {
		return "", err
	}
	notes := c.unusedFlags(traces[0].Columns.Used)
	for _, note := range notes {
		fmt.Fprintln(stderr, "hitrate:", note)
	}
	if c.resultsDir != "" && !c.probe {
		if err := os.MkdirAll(c.resultsDir, 0o777); err != nil {
			return "", fmt.Errorf("--results-dir: %w", err)
		}
	}

	bars := cli.Progress{Out: stderr}
	c.model.Progress = bars.Counter("downloading")
	c.Progress = bars.Counter(map[bool]string{false: "embedding", true: "embedding, then querying"}[c.live.URL != ""])
	var release func()
	if c.Embedder, release, err = embedder.Open(ctx, c.model); err != nil {
		return "", err
	}
	defer release()
	if c.model.Kind == "api" {
		notes = append(notes, "The embedding provider is "+c.model.Provider+".")
	}
	if c.model.Kind != "synthetic" {
		notes = append(notes, "The embedding model is "+cmp.Or(c.model.Model, "the default")+".")
	}

	if c.probe {
		matrix, err := hitrate.Probe(ctx, c.Embedder)
		fmt.Fprint(stdout, matrix)
		return hitrate.Pass, err
	}
	if c.live.URL != "" {
		report, err := live.Run(ctx, traces, c.Options, c.live)
		if err != nil {
			return "", err
		}
		report.Notes = append(report.Notes, notes...)
		return report.Verdict, c.publish(report, stdout)
	}
	report, err := hitrate.Run(ctx, traces, c.Options)
	if err != nil {
		return "", err
	}
	report.Notes = append(report.Notes, notes...)
	if c.Semantic {
		report.Embedder = c.model.Kind
	}
	if d := report.Workloads[0].Decision; d != nil && slices.Contains(d.ProxyFlags, "--semantic") {
		d.ProxyFlags = append(d.ProxyFlags, embedder.Given(c.flags)...)
	}
	return report.Verdict, c.publish(report, stdout)
}

// readInputs returns the traces, and puts the other files' contents in the options.
func (c *config) readInputs(ctx context.Context, stderr io.Writer) (_ []trace.Trace, err error) {
	warn := func(warnings []string) {
		for _, warning := range warnings {
			fmt.Fprintln(stderr, "warning:", warning)
		}
	}
	readTexts := func(path string) ([]string, error) {
		if path == "" {
			return nil, nil
		}
		texts, warnings, err := trace.ReadTexts(path)
		warn(warnings)
		return texts, err
	}
	if c.Trace.Texts, err = readTexts(c.queriesFile); err != nil {
		return nil, err
	}
	if c.Documents, err = readTexts(c.docsFile); err != nil {
		return nil, err
	}
	if c.workload != "replay" {
		return trace.Generate(c.workload, c.Trace)
	}
	t, err := trace.ReadLog(ctx, c.traceFile, c.log)
	warn(t.Warnings)
	return []trace.Trace{t}, err
}

type report interface {
	Markdown() string
	Save(dir string) error
}

func (c *config) publish(r report, stdout io.Writer) error {
	if _, err := io.WriteString(stdout, r.Markdown()); err != nil || c.resultsDir == "" {
		return err
	}
	return r.Save(c.resultsDir)
}
