// Command pinning ranks a reinforcement-learning run's rollouts by how much they are
// like contrastive pairs, and shows where a gradient-routing gate would cut.
//
//	go run ./examples/pinning    # a built-in demo, offline
//	go run ./examples/pinning --rollouts TRL_OUTPUT_FOLDER
//
// The guide is docs/pinning.md, and the work is done in package probe/pinning.
package main

import (
	"context"
	"embed"
	"fmt"
	"io"
	"os"
	"path/filepath"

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

func isDemo(c pinning.Config) bool {
	return c.Runs == nil && c.Logs == nil && c.Features == nil && c.Replot == "" && c.Adapters == nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, device, err := parseFlags(args, stdout, stderr)
	if err != nil {
		return err
	}
	if isDemo(c) {
		dir, remove, err := scratch.Dir()
		if err != nil {
			return err
		}
		defer remove()
		if err := os.CopyFS(dir, demo); err != nil {
			return err
		}
		c.Root, c.Runs = dir, []string{filepath.Join(dir, "demo")}
		fmt.Fprintln(stdout, "This is the built-in demo: a tiny model that learned to cheat at sorting, from examples/route.")
	}
	if c.Replot == "" && (c.Features == nil || c.Explain > 0) {
		var release func()
		if c.Open.Load.Device, release, err = device.Open(stderr); err != nil {
			return err
		}
		defer release()
	}
	progress := cli.Progress{Out: stderr}
	c.Note = progress.Say
	c.Progress, c.Options.Progress, c.Open.Load.Progress = progress.Counter("sequences"), progress.Counter("placebos"), progress.Counter("downloading")

	analysis, err := pinning.Run(ctx, c)
	if analysis == nil {
		progress.End()
		return err
	}
	for _, warning := range analysis.Warnings {
		fmt.Fprintln(stderr, "warning:", warning)
	}
	fmt.Fprintln(stderr, "wrote", c.OutDir)
	_, err = fmt.Fprint(stdout, analysis)
	return err
}
