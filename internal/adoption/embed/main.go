// Command embed is a newcomer's first program with package embed. See .ci/adopt.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/assay/assay/embed"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	embedder := embed.NewMemo(embed.Hashing{}, 100)
	vectors, err := embedder.Embed(context.Background(), []string{"reset my password", "forgot my password"})
	if err != nil {
		return err
	}
	var cosine float32
	for i := range vectors[0] {
		cosine += vectors[0][i] * vectors[1][i]
	}
	fmt.Printf("embed: cosine %.2f\n", cosine)
	return nil
}
