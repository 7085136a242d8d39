// Command cache is a newcomer's first program with package cache. See .ci/adopt.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/assay/assay/cache"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	loader, err := cache.NewLoader(cache.Options[string, int]{MaxEntries: 100})
	if err != nil {
		return err
	}
	defer loader.Close()
	for _, query := range []string{"Reset my password", " reset my  PASSWORD"} {
		answer, status, err := loader.GetOrLoad(context.Background(), cache.NormalizeQuery(query),
			func(context.Context) (int, error) { return len(query), nil })
		if err != nil {
			return err
		}
		fmt.Println("cache:", answer, status)
	}
	return nil
}
