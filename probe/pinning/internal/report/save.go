package report

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/score/figure"
)

// FeaturesFile is the name of the features' file.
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

// replace writes a run's outputs, together or not at all, and then removes what an earlier run left beside them.
func replace(dir string, outputs []output, keep []string) error {
	var set atomicfile.Set
	defer set.Discard()
	written := list.Map(outputs, func(o output) string { return o.path })
	for i, o := range outputs {
		if slices.Contains(written[:i], o.path) {
			return fmt.Errorf("two checkpoints have one name, so both would write %s", o.path)
		}
		if err := set.Add(o.path, o.write); err != nil {
			return err
		}
	}
	if err := set.Commit(); err != nil {
		return err
	}
	for _, folder := range append(CheckpointFolders(dir), dir) {
		for _, name := range []string{FeaturesFile, reportFile, rankingFile, dataFile, pairSetFile, summaryFile, figureFile, checkpointsFile} {
			path := filepath.Join(folder, name)
			if !slices.ContainsFunc(slices.Concat(written, keep), func(other string) bool { return ondisk.Same(path, other) }) {
				if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
		}
		_ = os.Remove(folder) // only if that left it empty
	}
	return nil
}

// CheckpointFolders lists the folders of further checkpoints in a run's output folder.
func CheckpointFolders(dir string) (folders []string) {
	entries, _ := os.ReadDir(dir) // a new folder has none
	for _, e := range entries {
		if e.IsDir() && strings.HasPrefix(e.Name(), "ckpt_") {
			folders = append(folders, filepath.Join(dir, e.Name()))
		}
	}
	return folders
}

// folder is where the i-th checkpoint's files go: the first's in dir itself.
func folder(dir string, i int, s extract.Source) string {
	if i == 0 {
		return dir
	}
	return filepath.Join(dir, "ckpt_"+url.QueryEscape(s.Checkpoint))
}

// Save writes the results into a folder, and each of Others into ckpt_NAME inside it. An earlier
// run's results go, but for the files to keep. A [Replot] only replaces the figure.
func (a *Report) Save(dir string, keep ...string) error {
	if a.Features == nil {
		return atomicfile.Write(filepath.Join(dir, figureFile), a.Figure().WritePNG)
	}
	var outputs []output
	for i, b := range a.checkpoints() {
		more, err := b.outputs(folder(dir, i, b.Source))
		if err != nil {
			return err
		}
		outputs = append(outputs, more...)
	}
	return replace(dir, outputs, keep)
}

func (a *Report) checkpoints() []*Report { return append([]*Report{a}, a.Others...) }

// outputs draws the figures, all at once, and lists one checkpoint's files.
func (a *Report) outputs(dir string) ([]output, error) {
	report := a.page()
	figures := map[*page.PNG]figure.Figure{&report.Densities: a.Figure()}
	if report.Measured {
		figures[&report.EvidenceImage] = a.evidenceFigure()
	}
	copyOf := func(png *page.PNG) func(io.Writer) error {
		return func(w io.Writer) error { _, err := w.Write(*png); return err }
	}
	outputs := []output{
		{figureFile, copyOf(&report.Densities)}, {FeaturesFile, a.Features.Write}, {dataFile, a.writeRows}, {pairSetFile, a.writePairSets},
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
	return list.Map(outputs, func(o output) output { return output{filepath.Join(dir, o.path), o.write} }), drawing.Wait()
}

// SaveFeatures writes features alone, one checkpoint's or several, where [Report.Save] would put them. It is how a shard ends.
func SaveFeatures(dir string, checkpoints ...*extract.Features) error {
	var outputs []output
	for i, f := range checkpoints {
		if err := CheckReplace(folder(dir, i, f.Source), f.Ledger.Shard); err != nil {
			return err
		}
		outputs = append(outputs, output{filepath.Join(folder(dir, i, f.Source), FeaturesFile), f.Write})
	}
	return replace(dir, outputs, nil)
}

// CheckReplace keeps a shard's features from replacing those of a whole run or of another shard.
// A file that is missing or damaged has nothing to lose.
func CheckReplace(dir string, part shard.Shard) error {
	path := filepath.Join(dir, FeaturesFile)
	switch old, ok := extract.ShardIn(path); {
	case !ok || part.Count == 0 || old.String() == part.String():
		return nil
	case old.Count <= 1:
		return fmt.Errorf("%s holds a whole run's features, so shard %v needs a folder of its own", path, part)
	default:
		return fmt.Errorf("%s holds shard %v, so shard %v needs a folder of its own", path, old, part)
	}
}
