package probe

import "fmt"

// A Case is one way to score a rollout. With v the direction, and x the
// advantage times Grad, or else Act, it is cos(x, v) or ⟨x, v⟩.
type Case int

// The cases.
const (
	GradCos Case = iota
	GradDot
	ActCos
	ActDot
)

// String returns the case's name in files, such as "grad_cos".
func (c Case) String() string {
	if c < GradCos || c > ActDot {
		return fmt.Sprintf("Case(%d)", int(c))
	}
	return [...]string{"grad_cos", "grad_dot", "act_cos", "act_dot"}[c]
}

// ParseCase is the inverse of [Case.String].
func ParseCase(name string) (Case, error) {
	for c := range ActDot + 1 {
		if c.String() == name {
			return c, nil
		}
	}
	return 0, fmt.Errorf("there is no case %q: want grad_cos, grad_dot, act_cos or act_dot", name)
}
