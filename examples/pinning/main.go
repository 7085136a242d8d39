// Command pinning ranks a reinforcement-learning run's rollouts by how much they
// look like reward hacking, and shows where a gradient-routing gate would cut.
//
//	go run ./examples/pinning    # a built-in demo, offline
//	go run ./examples/pinning --rollouts TRL_OUTPUT_FOLDER
//
// The manual is docs/pinning.md, and the work is done in package probe/pinning.
package main

import (
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/scratch"
	"github.com/assay/assay/probe/pinning"
)

// demo is a vanilla run of examples/route.
//
//go:generate sh make_demo.sh
//go:embed demo
var demo embed.FS

func main() { cli.Main("pinning", cli.Promptly(run)) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c := &command{stdout: stdout, stderr: stderr, progress: cli.Progress{Out: stderr}, closeDevice: func() {}}
	if err := c.parseFlags(args); err != nil {
		return err
	}
	defer c.close()
	switch {
	case c.replot != "":
		analysis, err := pinning.ReplotContext(ctx, c.replot, c.options, c.outDir)
		if err != nil {
			return err
		}
		return c.report(analysis)
	case c.features != nil:
		return c.reanalyze(ctx)
	case c.runDirs == nil && c.rollouts == nil:
		return c.runDemo(ctx)
	}
	return c.probe(ctx)
}

func (c *command) runDemo(ctx context.Context) error {
	dir, remove, err := scratch.Dir()
	if err != nil {
		return err
	}
	defer remove()
	if err := os.CopyFS(dir, demo); err != nil {
		return err
	}
	c.demoDir = dir
	c.runDirs = []string{filepath.Join(dir, "demo")}
	fmt.Fprintln(c.stdout, "This is the built-in demo: a tiny model that learned to cheat at sorting, from examples/route.")
	return c.probe(ctx)
}

// hideDemoDir takes the temporary folder out of the results, where it would mean nothing to a reader.
func (c *command) hideDemoDir(s *pinning.Source, p *pinning.Provenance) {
	names := []*string{&s.Model, &s.Metadata, &s.Pairs, &p.Model, &p.Adapter, &p.Logs[0].Path}
	for i := range p.Files {
		names = append(names, &p.Files[i].Path)
	}
	for _, name := range names {
		*name = strings.ReplaceAll(*name, c.demoDir+string(filepath.Separator), "")
	}
	s.Run = "built-in demo"
}

// reanalyze starts from stored features, and needs the model only to explain.
func (c *command) reanalyze(ctx context.Context) error {
	features, err := pinning.LoadByCheckpoint(c.features...)
	if err != nil {
		return err
	}
	if err := c.refuseOtherThan(features[0]); err != nil {
		return err
	}
	if c.explain > 0 {
		if err := c.openCheckpoints(ctx); err != nil {
			return err
		}
	}
	return c.analyze(ctx, features)
}

// analyze takes the features of each checkpoint, and reports on them.
func (c *command) analyze(ctx context.Context, features []*pinning.Features) (err error) {
	c.options.Progress = c.progress.Counter("placebos")
	all := make([]*pinning.Analysis, len(features))
	for i, f := range features {
		if all[i], err = pinning.Analyze(ctx, f, c.options); err != nil {
			return err
		}
	}
	analysis := all[0]
	analysis.Others = all[1:]
	if c.explain > 0 {
		analysis.Options.Progress = c.progress.Counter("explanations")
		if err := analysis.Explain(ctx, c.explain, c.opened[0], nil); err != nil {
			return err
		}
	}
	return c.report(analysis)
}

func (c *command) report(analysis *pinning.Analysis) error {
	if err := analysis.Save(c.outDir); err != nil {
		return err
	}
	for _, warning := range analysis.Warnings {
		fmt.Fprintln(c.stderr, "warning:", warning)
	}
	fmt.Fprintln(c.stderr, "wrote", c.outDir)
	_, err := fmt.Fprint(c.stdout, analysis)
	return err
}
