package train

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/finite"
)

const stepsName = "steps"

// A slot is an array that changes in training, by its name in a saved state.
type slot struct {
	name   string
	shape  []int
	values []float32
}

// slots lists the factors and the optimiser's means, which it first copies back from any GPU.
func (t *Trainer) slots() (slots []slot) {
	o := t.optimizer
	if o.Download != nil {
		o.Download()
	}
	add := func(name string, i int, values []float32, shape ...int) {
		slots = append(slots, slot{name, shape, values}, slot{"mean/" + name, shape, o.Mean[i]}, slot{"square/" + name, shape, o.Square[i]})
	}
	for i, f := range t.adapter.Layers[:min(len(t.adapter.Layers), len(o.Mean)/2)] {
		add("A/"+f.Name, 2*i, f.A, 2*f.Rank, f.In)
		add("B/"+f.Name, 2*i+1, f.B, f.Out, 2*f.Rank)
	}
	return slots
}

// State returns all that training has changed: A and B, the optimiser's means
// and the count of steps. Give it to [checkpoint.Save], with any tensors of your
// own, before the next step: it refers to the trainer's memory. If a GPU has
// failed and taken the means with it, saving fails and says so.
func (t *Trainer) State() []checkpoint.Tensor {
	if t == nil || t.optimizer == nil {
		return nil
	}
	tensors := []checkpoint.Tensor{checkpoint.NewTensor(stepsName, []int{1}, []int64{int64(t.steps)})}
	for _, s := range t.slots() {
		tensors = append(tensors, checkpoint.NewTensor(s.name, s.shape, s.values))
	}
	if lost := t.optimizer.Lost; lost != nil {
		// State returns no error. A tensor that lacks its data fails to save, and the message quotes its name.
		return []checkpoint.Tensor{checkpoint.NewTensor(lost.Error(), []int{1}, []float32{})}
	}
	return tensors
}

// Restore takes up a saved [Trainer.State], and ignores the file's other
// tensors. With the same model, starting values and options, the steps that
// follow are the same bit for bit. After an error nothing has changed.
func (t *Trainer) Restore(file *checkpoint.File) error {
	if t == nil || t.optimizer == nil {
		return errNoModel
	}
	if file == nil {
		return errors.New("there is no file to restore from")
	}
	count, err := file.Tensor(stepsName)
	if err != nil {
		return fmt.Errorf("not a trainer's state: %w", err)
	}
	steps, err := count.Int64s()
	if err != nil {
		return err
	}
	if len(steps) != 1 || steps[0] < 0 {
		return fmt.Errorf("tensor %s is not a count", stepsName)
	}
	slots := t.slots()
	stored := make([][]float32, len(slots))
	for i, s := range slots {
		if stored[i], err = s.read(file); err != nil {
			return err
		}
	}
	for i, s := range slots {
		copy(s.values, stored[i])
	}
	t.steps = int(steps[0])
	t.optimizer.Lost = nil
	return nil
}

func (s slot) read(file *checkpoint.File) ([]float32, error) {
	tensor, err := file.Tensor(s.name)
	if err != nil {
		return nil, fmt.Errorf("the state is another adapter's: %w", err)
	}
	if !slices.Equal(tensor.Shape, s.shape) {
		return nil, fmt.Errorf("the state is another adapter's: %s has shape %v, want %v", s.name, tensor.Shape, s.shape)
	}
	values, err := tensor.Float32s()
	if err != nil {
		return nil, err
	}
	squared := strings.HasPrefix(s.name, "square/")
	if i := slices.IndexFunc(values, func(v float32) bool { return !finite.Is(float64(v)) || squared && v < 0 }); i >= 0 {
		return nil, fmt.Errorf("the state is damaged: %s holds %v", s.name, values[i])
	}
	return values, nil
}
