package pinning

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/score/figure"
)

// FeaturesFile is the name that [Analysis.Save] and [SaveFeatures] give the features, for [LoadFeatures].
const FeaturesFile = "pinning_feats.safetensors"

const (
	reportFile      = "report.html"
	rankingFile     = "ranking.csv"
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
	for i, o := range outputs {
		if slices.ContainsFunc(outputs[:i], func(other output) bool { return other.path == o.path }) {
			return fmt.Errorf("two checkpoints have one name, so both would write %s", o.path)
		}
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

// Save writes the results into a folder: the ranking, the features, both tables,
// the figure, the summary and the report. Each of Others goes into ckpt_NAME inside it. The
// files appear together or not at all. A [Replot] has only the figure to write.
func (a *Analysis) Save(dir string) error {
	if a.features == nil {
		return writeTogether([]output{{filepath.Join(dir, figureFile), a.Figure().WritePNG}})
	}
	if slices.ContainsFunc(a.Others, func(b *Analysis) bool { return b == nil || b.features == nil }) {
		return errors.New("another checkpoint's analysis is missing, or is a replot, which has no features")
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

// outputs draws the figures, all at once, and lists one checkpoint's files.
func (a *Analysis) outputs(dir string) ([]output, error) {
	report := a.report()
	figures := map[*page.PNG]figure.Figure{&report.Densities: a.Figure()}
	if report.Measured {
		figures[&report.EvidenceImage] = a.evidenceFigure()
	}
	copyOf := func(png *page.PNG) func(io.Writer) error {
		return func(w io.Writer) error { _, err := w.Write(*png); return err }
	}
	outputs := []output{
		{figureFile, copyOf(&report.Densities)}, {FeaturesFile, a.features.write}, {dataFile, a.writeRows}, {pairSetFile, a.writePairSets},
		{summaryFile, a.writeSummary}, {rankingFile, a.writeRanking}, {reportFile, func(w io.Writer) error { return report.Write(w) }},
	}
	if len(a.Others) > 0 {
		figures[&report.CheckpointImage] = a.checkpointFigure()
		outputs = append(outputs, output{checkpointsFile, copyOf(&report.CheckpointImage)})
	}
	var drawing errgroup.Group
	for png, f := range figures {
		drawing.Go(func() error {
			var b bytes.Buffer
			err := f.WritePNG(&b)
			*png = b.Bytes()
			return err
		})
	}
	return apply(outputs, func(o output) output { return output{filepath.Join(dir, o.path), o.write} }), drawing.Wait()
}

// SaveFeatures writes features alone, one checkpoint's or several, where
// [Analysis.Save] would put them. It is how a shard ends. A shard's never replace
// those of a whole run or of another shard.
func SaveFeatures(dir string, checkpoints ...*Features) error {
	var outputs []output
	for i, f := range checkpoints {
		if err := f.check(); err != nil {
			return err
		}
		path := filepath.Join(folder(dir, i, f.Source), FeaturesFile)
		if err := checkReplace(path, f.ledger.Shard); err != nil {
			return err
		}
		outputs = append(outputs, output{path, f.write})
	}
	return writeTogether(outputs)
}
