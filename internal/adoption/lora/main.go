// Command lora is a newcomer's first program with package lora. See .ci/adopt.
package main

import (
	"fmt"
	"log"

	"github.com/assay/assay/lora"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	layers := []lora.Layer{{Name: "block.q_proj", In: 8, Out: 8}, {Name: "block.up_proj", In: 8, Out: 16}}
	queries := lora.Select(layers, "q_proj")
	adapter, err := lora.New(queries, lora.Options{Rank: 2})
	if err != nil {
		return err
	}
	if err := adapter.Save("adapter.safetensors"); err != nil {
		return err
	}
	if adapter, err = lora.Load("adapter.safetensors", queries); err != nil {
		return err
	}
	fmt.Println("lora:", adapter.Layers[0].Name, "has rank", adapter.Layers[0].Rank)
	return nil
}
