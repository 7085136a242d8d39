package lmtest

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// A Small device says that it has little memory. It counts the layers' weights that are made on it, and how often one is filled.
type Small struct {
	device.Device
	Total        int64
	Made, Loaded int
	layers       map[device.Weight]bool
}

// Limits has passes that are shorter than the samples.
func (s *Small) Limits() device.Limits { return device.Limits{Tokens: 24, Total: s.Total} }

// NewStoredWeight counts.
func (s *Small) NewStoredWeight(out, in int, dtype device.DType, storage device.Storage) device.Weight {
	if s.Made++; s.layers == nil {
		s.layers = map[device.Weight]bool{}
	}
	w := s.Device.NewStoredWeight(out, in, dtype, storage)
	s.layers[w] = true
	return w
}

// SetWeight counts.
func (s *Small) SetWeight(w device.Weight, row int, src device.Matrix) {
	s.count(w, row)
	s.Device.SetWeight(w, row, src)
}

// SetWeightBF16 counts.
func (s *Small) SetWeightBF16(w device.Weight, row int, src []byte) {
	s.count(w, row)
	s.Device.SetWeightBF16(w, row, src)
}

// SetCodes counts.
func (s *Small) SetCodes(w device.Weight, row int, codes []byte, scales []float32) {
	s.count(w, row)
	s.Device.SetCodes(w, row, codes, scales)
}

// MultipliesInt8 is the device's own answer.
func (s *Small) MultipliesInt8() bool { return device.MultipliesInt8(s.Device) }

func (s *Small) count(w device.Weight, row int) {
	if s.layers[w] && row == 0 {
		s.Loaded++
	}
}

// CheckSweeps reads each family on a device where it fits, and again with the least memory that
// it asks for, so block by block and in several sweeps. It gives compare all the values of each.
func CheckSweeps(t *testing.T, families []Family, d device.Device, precision lm.Precision, compare func(t *testing.T, want, got []float32)) {
	t.Helper()
	for _, f := range families {
		t.Run(filepath.Base(string(f)), func(t *testing.T) {
			roomy, small := &Small{Device: d}, &Small{Device: d, Total: 1}
			want, err := f.readAct(t, roomy, precision)
			require.NoError(t, err)
			got, err := f.readAct(t, small, precision)
			for tries := 0; errors.Is(err, lm.ErrTooLarge) && tries < 2; tries++ { // once for each site
				var gigabytes float64
				_, err = fmt.Sscanf(err.Error(), lm.ErrTooLarge.Error()+": it needs about %g GB", &gigabytes)
				require.NoError(t, err)
				small.Total, small.Loaded = int64(gigabytes*1.01e9), 0
				got, err = f.readAct(t, small, precision)
			}
			require.NoError(t, err)
			assert.Greater(t, small.Loaded, 2*roomy.Loaded, "each site takes a sweep or more")
			compare(t, want, got)
		})
	}
}

// readAct returns, end to end, the features and a tap at each site of a steered model.
func (f Family) readAct(t *testing.T, d device.Device, precision lm.Precision) (values []float32, _ error) {
	t.Helper()
	model, adapter := f.Load(t, lm.Options{Device: device.NewHandle(d), Precision: precision})
	defer model.Close()
	for _, site := range []probe.Site{probe.Adapter, probe.Residual} {
		reader, err := steered(t, model, adapter).Reader(probe.Scope{Site: site, Read: probe.Act})
		require.NoError(t, err)
		taps := probe.Layers(reader.Layers()).Names()
		err = reader.Read(t.Context(), Samples(t), taps[len(taps)-1:], func(_ int, r probe.Reading) error {
			values = slices.Concat(values, r.Act, slices.Concat(r.Taps[0].Bottleneck...))
			return r.Skip
		})
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func steered(t *testing.T, model *lm.Model, adapter *lora.Adapter) *lm.Adapted {
	t.Helper()
	stream, err := model.With(nil).Reader(probe.Scope{Site: probe.Residual})
	require.NoError(t, err)
	vector := make([]float32, stream.Layers()[0].Rank)
	vector[1], vector[2] = 0.5, -0.25
	adapted, err := model.With(adapter).Steer(0, vector)
	require.NoError(t, err)
	vector[3] = 1
	adapted, err = adapted.Project(0, vector)
	require.NoError(t, err)
	return adapted
}
