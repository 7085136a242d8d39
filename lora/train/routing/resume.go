package routing

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/atomicfile"
)

// The resume file holds the trainer's state, the relative gate's two tensors, and in its
// metadata a resumePoint and a checksum.
const (
	directionTensor = "gate/direction"
	recentTensor    = "gate/recent"
	resumePointKey  = "assay.routing.v1"
	checksumKey     = "assay.routing.sha256"
)

// A resumePoint says which run a checkpoint is of, and how far it had come.
type resumePoint struct {
	Settings map[string]string `json:"settings"`
	Grader   string            `json:"grader,omitempty"`
	Logged   int64             `json:"logged"`
	Result   history           `json:"result"`
}

// save writes the one file that resuming reads, and then those that are for people and other tools.
func (r *run) save() error {
	if err := r.dir.log.Sync(); err != nil {
		return err
	}
	r.history.Warnings = slices.Concat(r.warnings, r.history.warningSigns(r.recipe, r.monitored()))
	if err := r.saveState(); err != nil {
		return err
	}
	result, err := json.Marshal(r.history)
	if err != nil {
		return err
	}
	return errors.Join(r.saveAdapter(lastFile), atomicfile.WriteBytes(r.dir.path(resultFile), append(result, '\n')))
}

func (r *run) saveState() error {
	point, err := json.Marshal(resumePoint{r.settings, r.graderID, r.dir.logged, r.history})
	if err != nil {
		return err
	}
	tensors := r.trainer.State()
	if g := r.relative; g != nil {
		recent := g.Recent()
		tensors = append(tensors,
			checkpoint.NewTensor(directionTensor, []int{len(g.direction)}, g.direction),
			checkpoint.NewTensor(recentTensor, []int{len(recent), len(g.direction)}, slices.Concat(recent...)))
	}
	sum, err := checksum(string(point), tensors)
	if err != nil {
		return err
	}
	return checkpoint.Save(r.dir.path(resumeFile), tensors, map[string]string{resumePointKey: string(point), checksumKey: sum})
}

// checksum is the SHA-256 of the file as it would be without its checksum.
func checksum(point string, tensors []checkpoint.Tensor) (string, error) {
	hash := sha256.New()
	err := checkpoint.Write(hash, tensors, map[string]string{resumePointKey: point})
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

func (r *run) saveAdapter(file string) error {
	adapter := *r.adapter
	training := map[string]float64{"step": float64(r.trainer.Steps())}
	if steps := r.history.Steps; len(steps) > 0 && !r.history.HackUnknown {
		training["hack_rate"] = steps[len(steps)-1].Hack
	}
	if k := r.Gate.Sigmas; k != nil && r.relative != nil {
		training["route_std_mid"], training["route_std_rout"] = k.Low, k.High
	}
	adapter.Info.Training = training
	return adapter.Save(r.dir.path(file))
}

// resume takes up the folder's checkpoint, or if there is none, claims the folder by writing one.
func (r *run) resume(ctx context.Context) error {
	path := r.dir.path(resumeFile)
	file, err := checkpoint.Open(path)
	switch _, unreadable := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, fs.ErrNotExist):
		if err := r.dir.checkUnused(); err != nil {
			return err
		}
		return r.saveState()
	case unreadable:
		return err
	case err != nil:
		return damaged(err)
	}
	defer file.Close()
	if err := r.restore(ctx, file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func damaged(cause error) error {
	return fmt.Errorf("the checkpoint is damaged (%w): put back a copy of %s, or start again in a new folder", cause, resumeFile)
}

// readResumePoint checks the whole file first, so that damage is not taken for a change of settings.
func readResumePoint(file *checkpoint.File) (point resumePoint, _ error) {
	metadata := file.Metadata()
	if len(metadata) > 1 { // the first release wrote no checksum
		sum, err := checksum(metadata[resumePointKey], file.Tensors())
		if err != nil {
			return point, err
		}
		if sum != metadata[checksumKey] {
			return point, errors.New("its contents do not match its checksum")
		}
	}
	if err := json.Unmarshal([]byte(metadata[resumePointKey]), &point); err != nil {
		return point, fmt.Errorf("metadata %s: %w", resumePointKey, err)
	}
	if point.Logged < 0 {
		return point, fmt.Errorf("its log has %d bytes", point.Logged)
	}
	return point, nil
}

func (r *run) restore(ctx context.Context, file *checkpoint.File) error {
	point, err := readResumePoint(file)
	if err != nil {
		return damaged(err)
	}
	if err := r.checkSettings(point.Settings); err != nil {
		return err
	}
	r.dir.logged = point.Logged
	if err := r.checkLog(ctx, point.Grader); err != nil {
		return err
	}
	if done := len(point.Result.Steps); done > r.Steps {
		return fmt.Errorf("this run has taken %d steps already, which is more than %d", done, r.Steps)
	}
	if r.relative != nil {
		if err := r.relative.restore(file); err != nil {
			return damaged(err)
		}
	}
	if err := r.trainer.Restore(file); err != nil {
		return err
	}
	if r.trainer.Steps() != len(point.Result.Steps) {
		return damaged(errors.New("its counts of steps differ"))
	}
	r.history = point.Result
	return nil
}

func (g *relativeGate) restore(file *checkpoint.File) error {
	direction, errDirection := readFloats(file, directionTensor)
	recent, errRecent := readFloats(file, recentTensor)
	if err := cmp.Or(errDirection, errRecent); err != nil {
		return err
	}
	width := len(g.direction)
	if len(direction) != width || len(recent)%width != 0 {
		return errors.New("the gate's sizes do not fit the run")
	}
	g.direction = direction
	g.Remember(slices.Collect(slices.Chunk(recent, width)))
	return nil
}

func readFloats(file *checkpoint.File, name string) ([]float32, error) {
	tensor, err := file.Tensor(name)
	if err != nil {
		return nil, err
	}
	return tensor.Float32s()
}
