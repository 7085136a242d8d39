// Proxy puts the cache in front of a JSON service or a vector search, over HTTP.
// See docs/proxy.md.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/cache/trace"
	"github.com/assay/assay/cache/valkey"
	"github.com/assay/assay/examples/internal/cli"
	"github.com/assay/assay/examples/internal/embedder"
)

// demo is what there is to search when no documents are given.
var demo = []string{
	"To reset your password, choose Forgot password on the login page.",
	"A refund reaches your card within five days of the return.",
	"Each invoice is under Billing, where you can also change the payment method.",
	"An API token expires after 90 days. Make a new one under Settings.",
	"To restore a backup, stop the node and import the latest snapshot.",
}

func main() { cli.Main("proxy", run) }

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	c, err := parse(args, stdout, stderr)
	if err != nil {
		return err
	}
	if c.shared.URL != "" {
		if c.Shared, err = valkey.New(c.shared); err != nil {
			return err
		}
	}
	texts := demo
	if c.docs != "" {
		var warnings []string
		if texts, warnings, err = trace.ReadTexts(c.docs); err != nil {
			return err
		}
		for _, warning := range warnings {
			fmt.Fprintln(stderr, "warning:", warning)
		}
	}
	if c.qdrant.URL != "" {
		collection, err := qdrant.New(c.qdrant)
		if err != nil {
			return err
		}
		defer collection.Close()
		c.Backend = collection
	}
	if c.log != "" {
		file, err := os.OpenFile(c.log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		if err != nil {
			return fmt.Errorf("--log: %w", err)
		}
		defer file.Close()
		c.Log = file
	}
	listener, err := net.ListenTCP("tcp", c.address)
	if err != nil {
		return err
	}
	defer listener.Close()

	bars := cli.Progress{Out: stderr}
	c.model.Progress = bars.Counter("downloading")
	var release func()
	if c.Embedder, release, err = embedder.Open(ctx, c.model); err != nil {
		return err
	}
	defer release()
	if c.Backend == nil && c.Service == nil {
		documents, err := proxy.EmbedDocuments(ctx, c.Embedder, texts, bars.Counter("embedding"))
		index := new(proxy.Index)
		if err := cmp.Or(err, index.Upsert(ctx, documents)); err != nil {
			return err
		}
		c.Backend = index
	}

	p, err := proxy.New(c.Options)
	if err != nil {
		return err
	}
	defer p.Close()
	fmt.Fprintf(stdout, "listening on http://%s\n", listener.Addr())
	return proxy.Serve(ctx, listener, p)
}
