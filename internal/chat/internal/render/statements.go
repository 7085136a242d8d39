package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A translator rewrites a template into the one that the Jinja library runs.
type translator struct {
	out    []string
	texts  []value
	blocks []*block // those that are open

	tag   tag // its tokens are those not yet read
	depth int
	err   error // the first
}

// A block is a statement with a body.
type block struct {
	keyword string
	before  int      // the element of out that comes before the block
	first   int      // the one that opens its body
	targets []string // of a set
	locals  []string // the names that its body sets
}

func (t *translator) translate(source string) (string, error) {
	tags, err := lex(source)
	if err != nil {
		return "", err
	}
	for _, t.tag = range tags {
		if t.tag.text != "" {
			t.emit("{{ %s }}", t.text(t.tag.text))
		}
		switch t.tag.kind {
		case '{':
			t.emit("{{ __print(%s) }}", t.expression())
		case '%':
			t.statement()
		}
		if len(t.tag.tokens) > 0 {
			t.fail("unexpected %.40s", t.tag.tokens[0])
		}
		if t.err != nil {
			return "", t.err
		}
	}
	if len(t.blocks) > 0 {
		return "", unsupported("a %s block that is not closed", t.blocks[0].keyword)
	}
	return strings.Join(t.out, ""), nil
}

// fail records an error, and drops the tag's tokens so that every loop over them ends.
func (t *translator) fail(format string, args ...any) string {
	if t.err == nil {
		t.err = unsupported("line %d: %s", t.tag.line, fmt.Sprintf(format, args...))
	}
	t.tag.tokens = nil
	return ""
}

func (t *translator) emit(format string, args ...any) {
	t.out = append(t.out, fmt.Sprintf(format, args...))
}

// text returns an expression for a string, with nothing in it that the library could misread.
func (t *translator) text(s string) string {
	t.texts = append(t.texts, jinja.NewString(s))
	return fmt.Sprintf("__text(%d)", len(t.texts)-1)
}

func (t *translator) statement() {
	switch keyword := t.next(); keyword {
	case "if":
		t.open(keyword, "{% if "+t.expression()+" %}")
	case "elif":
		t.emit("{%% elif %s %%}", t.expression())
	case "else", "break", "continue":
		t.emit("{%% %s %%}", keyword)
	case "for":
		t.loop()
	case "set":
		t.set()
	case "macro":
		t.macro()
	case "generation": // transformers' mark around the assistant's text, which changes no output
		t.open(keyword, "")
	case "endif", "endfor", "endset", "endmacro", "endgeneration":
		t.close(keyword[len("end"):])
	default:
		t.fail("the statement %.40q", keyword)
	}
}

func (t *translator) open(keyword, opening string, targets ...string) {
	if len(t.blocks) == maxDepth {
		t.fail("blocks nested more than %d deep", maxDepth)
	}
	t.out = append(t.out, "", opening)
	t.blocks = append(t.blocks, &block{keyword: keyword, before: len(t.out) - 2, first: len(t.out) - 1, targets: targets})
}

// close ends a block. In Jinja, what a body sets is gone when the body ends, so
// the outer values are saved, and put back after the block and at each pass of a loop.
func (t *translator) close(keyword string) {
	if len(t.blocks) == 0 || t.blocks[len(t.blocks)-1].keyword != keyword {
		t.fail("unexpected end%s", keyword)
		return
	}
	b := t.blocks[len(t.blocks)-1]
	t.blocks = t.blocks[:len(t.blocks)-1]
	if keyword != "generation" {
		t.emit("{%% end%s %%}", keyword)
	}
	if keyword == "macro" { // which the library gives a scope of its own
		return
	}
	for _, name := range b.locals {
		saved := fmt.Sprintf("__%d%s", b.before, name)
		t.out[b.before] += "{% set " + saved + " = " + name + " %}"
		restore := "{% set " + name + " = " + saved + " %}"
		if keyword == "for" {
			t.out[b.first] += restore
		}
		t.out = append(t.out, restore)
	}
	if keyword == "set" {
		t.assign(b.targets, fmt.Sprint("__body", len(t.blocks)))
	}
}

func (t *translator) targets() (names []string) {
	bracketed := t.accept("(")
	for more := true; more; more = t.accept(",") {
		name := t.name()
		if t.accept(".") {
			name += "." + t.name()
		}
		names = append(names, name)
	}
	if bracketed {
		t.expect(")")
	}
	return names
}

func (t *translator) assign(targets []string, from string) {
	if len(targets) > 1 {
		t.emit("{%% set __values = __unpack(%s, %d) %%}", from, len(targets))
	}
	for i, name := range targets {
		if len(targets) > 1 {
			from = fmt.Sprintf("__values[%d]", i)
		}
		if owner, _, ok := strings.Cut(name, "."); ok {
			t.emit("{%% set __none = __mutable(%s) %%}", owner)
		}
		t.emit("{%% set %s = %s %%}", name, from)
		for _, b := range slices.Backward(t.blocks) {
			if b.keyword == "if" {
				continue
			}
			if !strings.Contains(name, ".") && !slices.Contains(b.locals, name) {
				b.locals = append(b.locals, name)
			}
			break
		}
	}
}

func (t *translator) set() {
	targets := t.targets()
	if t.accept("=") {
		t.assign(targets, t.expression())
		return
	}
	t.open("set", fmt.Sprintf("{%% set __body%d %%}", len(t.blocks)), targets...)
}

func (t *translator) loop() {
	targets := t.targets()
	t.expect("in")
	items := "__each(" + t.logical(0) + ")"
	if t.accept("if") { // which comes first, so that loop.last is the last that passes
		if slices.Contains(t.tag.tokens, "loop") {
			t.fail("the variable loop in a loop's condition")
		}
		t.emit("{%% set __kept = [] %%}")
		t.each(targets, items)
		t.emit("{%% if %s %%}{%% set __none = __kept.append(__item) %%}{%% endif %%}", t.expression())
		t.close("for")
		items = "__kept"
	}
	t.each(targets, items)
}

func (t *translator) each(targets []string, items string) {
	t.open("for", "{% for __item in "+items+" %}")
	t.assign(targets, "__item")
}

func (t *translator) macro() {
	name := t.name()
	t.expect("(")
	parameters := t.list(")", func() string {
		parameter := t.name()
		if t.accept("=") {
			parameter += "=" + t.expression()
		}
		if strings.Contains(parameter, ",") { // at which the library would cut it
			t.fail("a default that is not a constant, in the macro %s", name)
		}
		return parameter
	})
	t.open("macro", "{% macro "+name+"("+strings.Join(parameters, ", ")+") %}")
}
