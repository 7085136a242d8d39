package pinning

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/score/figure"
)

// FeaturesFile is the name that [Analysis.Save] and [SaveFeatures] give the features, for [LoadFeatures].
const FeaturesFile = "pinning_feats.safetensors"

const (
	reportFile      = "report.html"
	dataFile        = "pinning_data.parquet"
	pairSetFile     = "pinning_pairset.parquet"
	summaryFile     = "pinning_summary.json"
	figureFile      = "pinning_q2.png"
	checkpointsFile = "pinning_checkpoints.png"
)

type output struct {
	path  string
	write func(io.Writer) error
}

func writeTogether(outputs []output) error {
	var set atomicfile.Set
	defer set.Discard()
	for _, o := range outputs {
		if err := set.Add(o.path, o.write); err != nil {
			return err
		}
	}
	return set.Commit()
}

// folder is where the i-th checkpoint's files go: the first's in dir itself.
func folder(dir string, i int, s Source) string {
	if i == 0 {
		return dir
	}
	return filepath.Join(dir, "ckpt_"+url.QueryEscape(s.Checkpoint))
}

// Save writes the results into a folder: the features, both tables, the figure,
// the summary and the report. Each of Others goes into ckpt_NAME inside it. The
// files appear together or not at all. A [Replot] has only the figure to write.
func (a *Analysis) Save(dir string) error {
	if a.features == nil {
		return writeTogether([]output{{filepath.Join(dir, figureFile), a.Figure().WritePNG}})
	}
	var outputs []output
	for i, b := range a.checkpoints() {
		more, err := b.outputs(folder(dir, i, b.Source))
		if err != nil {
			return err
		}
		outputs = append(outputs, more...)
	}
	return writeTogether(outputs)
}

func (a *Analysis) checkpoints() []*Analysis { return append([]*Analysis{a}, a.Others...) }

// images are the report's figures, as PNG.
type images struct{ densities, evidence, checkpoints bytes.Buffer }

func (a *Analysis) outputs(dir string) ([]output, error) {
	if a.features == nil {
		return nil, fmt.Errorf("checkpoint %q is a replot, which has no features", a.Source.Checkpoint)
	}
	var png images
	figures, buffers := []figure.Figure{a.Figure(), a.evidenceFigure()}, []*bytes.Buffer{&png.densities, &png.evidence, &png.checkpoints}
	copyOf := func(b *bytes.Buffer) func(io.Writer) error {
		return func(w io.Writer) error { _, err := w.Write(b.Bytes()); return err }
	}
	outputs := []output{
		{figureFile, copyOf(&png.densities)}, {FeaturesFile, a.features.write}, {dataFile, a.writeRows}, {pairSetFile, a.writePairSets},
		{summaryFile, a.writeSummary}, {reportFile, func(w io.Writer) error { return a.writeReport(w, &png) }},
	}
	if len(a.Others) > 0 {
		figures, outputs = append(figures, a.checkpointFigure()), append(outputs, output{checkpointsFile, copyOf(&png.checkpoints)})
	}
	errs := make([]error, len(figures))
	parallel(len(figures), func(i int) { errs[i] = figures[i].WritePNG(buffers[i]) })
	return apply(outputs, func(o output) output { return output{filepath.Join(dir, o.path), o.write} }), errors.Join(errs...)
}

// SaveFeatures writes features alone, one checkpoint's or several, where
// [Analysis.Save] would put them. It is how a shard ends. It refuses to replace
// another shard of the same job.
func SaveFeatures(dir string, checkpoints ...*Features) error {
	var outputs []output
	for i, f := range checkpoints {
		path, shard := filepath.Join(folder(dir, i, f.Source), FeaturesFile), f.ledger.Shard
		if old, err := loadFile(path); err == nil && old.ledger.Inputs == f.ledger.Inputs && old.ledger.Shard.Count == shard.Count && old.ledger.Shard != shard {
			return fmt.Errorf("%s holds shard %v, so shard %v needs a folder of its own", path, old.ledger.Shard, shard)
		}
		outputs = append(outputs, output{path, f.write})
	}
	return writeTogether(outputs)
}
