// Package render runs a Jinja template as transformers runs it, or refuses it by name.
//
// The Jinja library runs the statements and holds the values, but silently
// departs from Python: in white space between tags, the printing of None,
// floats and lists, the precedence of tests, arguments that it ignores, and
// variables that outlive a loop's pass. So a template is first translated into
// one in which text, operators, filters and tests are calls of functions of
// ours, named with two leading underscores. What those do not implement is an error.
package render

import (
	"errors"
	"fmt"
	"maps"

	"github.com/ardanlabs/jinja"
)

// A template comes with a model, from anyone, so what it can use is bounded.
const (
	maxSource = 1 << 20   // bytes
	maxTokens = 4096      // of one tag
	maxDepth  = 200       // of blocks, brackets, macro calls and printed values
	maxSteps  = 1 << 25   // passes of loops, and calls
	maxItems  = 100_000   // of a range, as in Jinja's sandbox, and of a sum of lists
	maxText   = 256 << 20 // bytes of one string, and of all that is printed
)

// A Program is a compiled template. It is safe for concurrent use.
type Program struct {
	template *jinja.Template
	texts    []jinja.Value // the template's strings, which __text returns
}

// Compile compiles a template. Its errors are [errors.ErrUnsupported].
func Compile(source string) (*Program, error) {
	if len(source) > maxSource {
		return nil, unsupported("a template of more than %d bytes", maxSource)
	}
	t := &translator{}
	translated, err := t.translate(source)
	if err != nil {
		return nil, err
	}
	template, err := jinja.Compile(translated)
	if err != nil {
		return nil, unsupported("%v", err)
	}
	return &Program{template, t.texts}, nil
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

// Render runs the template.
func (p *Program) Render(variables map[string]jinja.Value) (string, error) {
	r := &run{}
	all := map[string]jinja.Value{}
	define := func(name string, f function) { all[name] = jinja.NewCallable(name, f) }
	for name, f := range globals {
		define(name, f)
	}
	define("__text", func(args []value, _ keywords) (value, error) { return p.texts[args[0].AsInt()], nil })
	define("__print", r.print)
	define("__each", r.each)
	define("__call", r.call)
	maps.Copy(all, variables)
	return p.template.RenderValues(all)
}

type (
	value    = jinja.Value
	keywords = map[string]value
	function = func(args []value, kw keywords) (value, error)
)

// A run counts what one rendering has used.
type run struct{ depth, steps, printed int }

func (r *run) print(args []value, _ keywords) (value, error) {
	text, err := str(args[0])
	if r.printed += len(text); r.printed > maxText {
		return value{}, errTooLarge
	}
	return jinja.NewString(text), err
}

func (r *run) each(args []value, _ keywords) (value, error) {
	items, err := iterate(args[0])
	if r.steps += len(items); r.steps > maxSteps {
		return value{}, errEndless
	}
	return jinja.NewList(items), err
}

func (r *run) call(args []value, kw keywords) (value, error) {
	if !args[0].IsCallable() || args[0].AsCallable().Fn == nil {
		return value{}, fmt.Errorf("it calls %s", kind(args[0]))
	}
	r.steps++
	r.depth++
	defer func() { r.depth-- }()
	if r.depth > maxDepth || r.steps > maxSteps {
		return value{}, errEndless
	}
	return args[0].AsCallable().Fn(args[1:], kw)
}

var (
	errTooLarge = fmt.Errorf("it makes a value of more than %d bytes", maxText)
	errEndless  = errors.New("it loops or nests without end")
)
