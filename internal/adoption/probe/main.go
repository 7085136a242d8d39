// Command probe is a newcomer's first program with package probe. See .ci/adopt.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"path/filepath"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir := flag.String("run-dir", ".", "a run's folder")
	flag.Parse()
	ctx := context.Background()
	model, err := lm.Load(ctx, filepath.Join(*dir, "model"), lm.Options{})
	if err != nil {
		return err
	}
	defer model.Close()
	adapter, err := lora.Load(filepath.Join(*dir, "first_hack.safetensors"), model.Layers())
	if err != nil {
		return err
	}
	pairs, err := probe.ReadPairs(filepath.Join(*dir, "pairs.md"))
	if err != nil {
		return err
	}
	p := probe.New(model.With(adapter))
	v, err := p.Direction(ctx, pairs)
	if err != nil {
		return err
	}
	features, err := p.Features(ctx, []probe.Sample{pairs[0].Hack, pairs[0].Clean})
	if err != nil {
		return err
	}
	scores := features.Act.Dot(v.Act)
	fmt.Println("probe: the hack scores higher:", scores[0] > scores[1])
	return nil
}
