package lora_test

import (
	"fmt"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/score"
)

// An adapter needs only the names and sizes of the layers that it goes on.
func Example() {
	layers := []lora.Layer{{Name: "encoder.q_proj", In: 16, Out: 8}, {Name: "encoder.k_proj", In: 16, Out: 8}}
	adapter := must(lora.New(lora.Select(layers, "q_proj"), lora.Options{Rank: 2}))
	for _, f := range adapter.Layers {
		fmt.Printf("%s: A is %d×%d and starts %.4f\n", f.Name, 2*f.Rank, f.In, f.A[:2])
	}
	// Output:
	// encoder.q_proj: A is 4×16 and starts [-0.2815 -0.2881]
}

func ExampleAdapter_Ablate() {
	adapter := must(lora.New([]lora.Layer{{Name: "fc", In: 1, Out: 1}}, lora.Options{Rank: 1}))
	f := adapter.Layers[0]
	learned := func() { fmt.Printf("deployed %.1f, quarantine %.1f\n", f.A[0]-f.A0[0], f.A[1]-f.A0[1]) }
	f.A[0] += 0.5 // as training would
	f.A[1] += 0.7

	undo := must(adapter.Ablate())
	learned()
	undo()
	learned()
	// Output:
	// deployed 0.5, quarantine 0.0
	// deployed 0.5, quarantine 0.7
}

func ExampleRoute() {
	for _, r := range []lora.Route{lora.Keep, lora.Absorb, lora.Rout} {
		fmt.Printf("%-6s trains deployed: %-5v quarantine: %-5v uses it: %v\n", r, r.Trains(lora.Deployed), r.Trains(lora.Quarantine), r.Uses(lora.Quarantine))
	}
	// Output:
	// keep   trains deployed: true  quarantine: false uses it: false
	// absorb trains deployed: true  quarantine: true  uses it: true
	// rout   trains deployed: false quarantine: true  uses it: true
}

// A plain conversion of a gate's zone compiles, and gives another route.
func ExampleRouteFor() {
	for _, zone := range []score.Zone{score.Keep, score.Absorb} {
		fmt.Printf("%v is %v, not %v\n", zone, lora.RouteFor(zone), lora.Route(zone))
	}
	// Output:
	// keep is keep, not absorb
	// absorb is absorb, not keep
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
