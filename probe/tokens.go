package probe

import "fmt"

// Tokens is a language model's sample as ids and a mask. The loss is the mean
// negative log-likelihood of the scored tokens, and the others are context.
// Nothing predicts the first token, so it cannot be scored.
type Tokens struct {
	IDs    []int
	Scored []bool // one for each id

	// Breaks are the positions at which the model starts afresh, and sees nothing
	// of what came before. A sample has such parts if it is longer than the context,
	// or if its turns were not all written in one context. Most have none.
	Breaks []int `json:",omitempty"`
}

// Complete returns the sample in which a completion is scored, after a prompt that is not.
func Complete(prompt, completion []int) Tokens {
	t := Tokens{Scored: make([]bool, len(prompt)+len(completion))}
	t.IDs = append(append(t.IDs, prompt...), completion...)
	for i := range completion {
		t.Scored[len(prompt)+i] = true
	}
	return t
}

// key names the sample's file in a [Store].
func (t Tokens) key() string {
	mask := fmt.Sprint(t.Scored)
	if len(t.Breaks) > 0 {
		mask += fmt.Sprint(t.Breaks)
	}
	return "t" + digest(fmt.Sprint(t.IDs), mask)
}
