//go:build !purego

package cpu

const neonWidth = 16

// accelerated lists the assembly kernels that this processor runs. Every arm64 has NEON.
func accelerated() []*kernels {
	neon := portable()
	neon.name, neon.width, neon.tile = "neon", neonWidth, tileNEON
	neon.pairTile = nil
	return []*kernels{neon}
}

// tileNEON always computes six rows. If there are fewer, it repeats the last.
func tileNEON(t *tile) {
	var c, a [tileRows]*float32
	for p := range t.panels {
		for i := range tileRows {
			row := min(i, t.rows-1)
			c[i], a[i] = &t.c[row*t.cRow+p*neonWidth], &t.a[row*t.aRow]
		}
		panelNEON(&c, &a, &t.b[p*t.bPanel], t.depth, t.aCol, t.mode)
	}
}

// panelNEON reads all of c before it writes any, so rows may repeat.
//
//go:noescape
func panelNEON(c, a *[tileRows]*float32, b *float32, depth, aCol int, mode tileMode)
