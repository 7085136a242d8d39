// Command gen writes the amd64 assembly of package cpu, and its vector loops
// for arm64. It is a module of its
// own so that avo is not a dependency of the library. The Go twin of each
// routine, in kernels.go, says what it computes.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/mmcloughlin/avo/build"
)

func main() {
	neonPath := flag.String("neon", "", "the file for arm64; none if empty")
	build.ConstraintExpr("!purego")
	for _, target = range []isa{avx2, avx512} {
		tile("tile", target.vectors, fused)
		rowTile()
		int8Tile()
		limit("limit", fused, 1)
		transpose()
		move("move", func(s step) vector { return s.load("src") })
		move("accumulate", func(s step) vector { return add(s.load("dst"), s.load("src")) })
		widen()
		expand("expand8", 4, 3)
		expand("expand4", 2, 1)
		recur()
		maximum()
		atATime = target.atATime
		expAndSum()
		exponentials()
		atATime = nil
	}

	target = avx2 // these wait for memory, and would gain nothing from width
	arithmetic()
	reductions()
	quantise()

	target = avx512
	tile("halfTile", target.vectors/2, fused)
	tile("pairTile", target.vectors, dotPairs)
	limit("pairLimit", dotPairs, 2)
	narrow()
	interleave()
	flipSquare()
	build.Generate()

	if *neonPath == "" {
		return
	}
	if err := os.WriteFile(*neonPath, []byte(writeNEON()), 0o666); err != nil {
		log.Fatal(err)
	}
}
