// Command checkpoint is a newcomer's first program with package checkpoint. See .ci/adopt.
package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"

	"github.com/assay/assay/checkpoint"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	c := &checkpoint.Checkpoint{
		Info:    checkpoint.Info{Step: 7},
		Tensors: []checkpoint.Tensor{checkpoint.NewTensor("weight", []int{2}, []float32{1, 3.14159})},
	}
	frozen, err := checkpoint.Freeze(context.Background(), c, "frozen", checkpoint.FreezeOptions{})
	if err != nil {
		return err
	}
	file, err := checkpoint.Open(filepath.Join(frozen.Dir, "model.safetensors"))
	if err != nil {
		return err
	}
	defer file.Close()
	weight := file.Tensors()[0]
	values, err := weight.Float32s()
	if err != nil {
		return err
	}
	fmt.Println("checkpoint:", weight.DType, values)
	return nil
}
