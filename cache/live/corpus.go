package live

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/cache/qdrant"
	"github.com/assay/assay/cache/trace"
)

// A corpus is the documents that a live run put in the backend, if any. Each
// one's content ends in its version, so a reply shows whether it is outdated.
type corpus struct {
	backend interface {
		proxy.Backend
		Upsert(context.Context, []proxy.Document) error
	}
	plain    []proxy.Document // by id, with no version
	versions []int
	close    func()
}

func seed(ctx context.Context, traces []trace.Trace, opts hitrate.Options, live Options) (c *corpus, err error) {
	c = &corpus{backend: new(proxy.Index), close: func() {}}
	if live.URL != embedded && live.seedURL == "" {
		return c, nil
	}
	if opts.Embedder == nil {
		return nil, errors.New("seeding needs an embedder")
	}
	// Embed first, so that a failure there deletes nothing.
	if c.plain, err = proxy.EmbedDocuments(ctx, opts.Embedder, firstDistinct(traces, live.docs), opts.Progress); err != nil {
		return nil, err
	}
	if live.seedURL != "" {
		collection, err := qdrant.New(qdrant.Options{URL: live.seedURL, Collection: live.collection, APIKey: os.Getenv("QDRANT_API_KEY"), TenantsShare: true})
		if err != nil {
			return nil, fmt.Errorf("live-seed: %w", err)
		}
		defer collection.Close() // only idle connections, so it stays usable
		c.backend, c.close = collection, collection.Close
		err = collection.Create(ctx, len(c.plain[0].Vector), live.replace || live.collection == scratchCollection)
		if errors.Is(err, fs.ErrExist) {
			err = fmt.Errorf("seeding would delete the collection %q; allow that with live-replace", live.collection)
		}
		if err != nil {
			return nil, err
		}
	}
	c.versions = slices.Repeat([]int{1}, len(c.plain))
	documents := make([]proxy.Document, len(c.plain))
	for id := range documents {
		documents[id] = c.current(id)
	}
	return c, c.backend.Upsert(ctx, documents)
}

func firstDistinct(traces []trace.Trace, limit int) (texts []string) {
	seen := map[string]bool{}
	for _, t := range traces {
		for _, e := range t.Events {
			if len(texts) < limit && !seen[e.Query] {
				seen[e.Query] = true
				texts = append(texts, e.Query)
			}
		}
	}
	return texts
}

func (c *corpus) current(id int) proxy.Document {
	d := c.plain[id]
	d.Content = fmt.Sprintf("%s v%d", d.Content, c.versions[id])
	d.Metadata = map[string]any{"version": c.versions[id]}
	return d
}

func (c *corpus) revise(ctx context.Context, id int) error {
	c.versions[id]++
	return c.backend.Upsert(ctx, []proxy.Document{c.current(id)})
}

// outdated reports whether a result is an earlier version of one of our documents.
func (c *corpus) outdated(resultID, content string) bool {
	id, err := strconv.Atoi(resultID)
	if err != nil || id < 0 || id >= len(c.versions) {
		return false
	}
	version, err := strconv.Atoi(strings.TrimPrefix(content, c.plain[id].Content+" v"))
	return err == nil && version < c.versions[id]
}
