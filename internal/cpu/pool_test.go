package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
)

func TestLargeBuffersAreReleasedByFreeOrByClose(t *testing.T) {
	d := newDevice(portable(), 1)
	m, w := device.NewMatrix(d, 1024, 1024, nil), d.NewWeight(1024, 1024, device.BFloat16)
	d.NewWeight(1024, 1024, device.Float32)
	d.Zero(m)

	d.Free(m.Buffer)
	d.Free(w)
	assert.LessOrEqual(t, len(d.pool), 1)
	assert.Panics(t, func() { d.Zero(m) }, "and no fault, which would end the process")
	require.NoError(t, d.Close())
	assert.Empty(t, d.pool)
}
