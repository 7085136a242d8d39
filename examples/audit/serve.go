package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/serve"
)

func (c *command) listen() (err error) {
	if !c.flags.Changed("serve") {
		return nil
	}
	if c.server, err = serve.Listen(c.address, os.Getenv(c.keyVariable)); errors.Is(err, serve.ErrNoKey) {
		return fmt.Errorf("--serve: %w: set %s", err, c.keyVariable)
	} else if err != nil {
		return fmt.Errorf("--serve: %w", err)
	}
	c.closers = append(c.closers, c.server.Close)
	return nil
}

func (c *command) serveScores(ctx context.Context) error {
	m, err := c.openMonitor(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.stdout, "Scoring at %s/score\n", c.server.URL)
	return c.server.Serve(ctx, serve.Scorer(m))
}

func (c *command) servePage(ctx context.Context, found *audit.Audit, given []audit.Mark) error {
	page, err := serve.NewPage(ctx, found, c.outDir, given)
	if err != nil {
		return err
	}
	fmt.Fprintf(c.stdout, "Open %s to read and mark the rollouts.\nEach mark goes to %s as you make it. Ctrl-C ends this.\n", c.server.URL, c.inside("marks.csv"))
	if err := c.server.Serve(ctx, page); err != nil {
		return err
	}
	fmt.Fprintln(c.stdout)
	return c.finish(context.WithoutCancel(ctx), page.Audit())
}

// followRun prints each step that is new or has grown, and ends with the report.
func (c *command) followRun(ctx context.Context) error {
	m, err := c.openMonitor(ctx)
	if err != nil {
		return err
	}
	var last *audit.Audit
	printed := map[int64]audit.Share{}
	for found, err := range audit.Follow(ctx, c.logs, c.selection, m) {
		if err != nil {
			return err
		} else if found == nil {
			fmt.Fprintf(c.stderr, "waiting for the first rollouts in %s\n", strings.Join(c.logs, ", "))
			continue
		}
		for _, s := range found.FlaggedByStep() {
			if printed[s.Step] != s {
				printed[s.Step] = s
				fmt.Fprintf(c.stdout, "step %d: %.0f of %d flagged (%.0f%%)\n", s.Step, s.Share*float64(s.Rollouts), s.Rollouts, 100*s.Share)
			}
		}
		last = found
		if _, raised := found.Alarm(c.alarm); raised {
			break
		}
		if _, err := found.Save(ctx, c.outDir); err != nil && ctx.Err() == nil {
			return err
		}
	}
	if last == nil {
		return ctx.Err()
	}
	fmt.Fprintln(c.stdout)
	return c.finish(context.WithoutCancel(ctx), last)
}
