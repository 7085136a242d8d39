// Hitrate replays query workloads through the cache, and reports what it would
// save and whether matching by meaning can be trusted. See docs/hitrate.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

func main() { cli.Main("hitrate", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parse(args, stdout)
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
	notes := c.idleFlags()
	for _, note := range notes {
		fmt.Fprintln(stderr, "hitrate:", note)
	}
	traces, err := c.traces(stderr)
	if err != nil {
		return "", err
	}
	if c.resultsDir != "" && !c.probe {
		if err := os.MkdirAll(c.resultsDir, 0o777); err != nil {
			return "", fmt.Errorf("--results-dir: %w", err)
		}
	}

	// Each stage reports when it passes another tenth of its work.
	var shown string
	c.Progress = func(stage string, done, total int) {
		if line := fmt.Sprintf("%s: %d%%", stage, 10*done/max(1, total)*10); line != shown {
			fmt.Fprintln(stderr, line)
			shown = line
		}
	}
	c.model.Progress = func(file string, done, total int64) { c.Progress(file, int(done>>10), int(total>>10)) }
	var release func()
	if c.Embedder, release, err = embedder.Open(ctx, c.model); err != nil {
		return "", err
	}
	defer release()
	if c.EmbedderName = c.model.Kind; c.model.Kind == "api" {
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
		report, err := hitrate.RunLive(ctx, traces, c.Options, c.live)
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
	return report.Verdict, c.publish(report, stdout)
}

func (c *config) traces(stderr io.Writer) (traces []trace.Trace, err error) {
	if c.queriesFile != "" {
		var warnings []string
		if c.Trace.Texts, warnings, err = trace.ReadTexts(c.queriesFile); err != nil {
			return nil, err
		}
		for _, warning := range warnings {
			fmt.Fprintln(stderr, "warning:", warning)
		}
	}
	if c.workload != "replay" {
		return trace.Generate(c.workload, c.Trace)
	}
	t, err := trace.Read(c.traceFile)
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
