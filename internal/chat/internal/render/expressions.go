package render

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Each function here reads one level of Jinja's grammar, from the loosest to
// the tightest, and returns its translation.

func (t *translator) expression() string {
	if t.depth++; t.depth > maxDepth {
		return t.fail("an expression nested more than %d deep", maxDepth)
	}
	defer func() { t.depth-- }()
	e := t.logical(0)
	for t.accept("if") {
		e = "(" + e + " if " + t.logical(0)
		if t.accept("else") {
			e += " else " + t.expression()
		}
		e += ")"
	}
	return e
}

// logical reads "or" at level 0, "and" at level 1, and "not" at level 2.
func (t *translator) logical(level int) string {
	if level == 2 {
		negations := 0
		for t.accept("not") {
			negations++
		}
		return "(" + strings.Repeat("not ", negations) + t.comparison() + ")"
	}
	operator := [...]string{"or", "and"}[level]
	operands := []string{t.logical(level + 1)}
	for t.accept(operator) {
		operands = append(operands, t.logical(level+1))
	}
	return strings.Join(operands, " "+operator+" ")
}

// comparison reads a < b < c as a < b and b < c.
func (t *translator) comparison() string {
	left := t.arithmetic(0)
	var terms []string
	for slices.Contains([]string{"==", "!=", "<", "<=", ">", ">=", "in", "not"}, t.peek()) {
		negation := ""
		if t.accept("not") {
			negation = "not "
		}
		operator := t.next()
		right := t.arithmetic(0)
		if len(right) > maxSource { // a chain repeats its middle
			return t.fail("comparisons nested too deep")
		}
		terms = append(terms, fmt.Sprintf("%s__test(%q, %s, %s)", negation, operator, left, right))
		left = right
	}
	if terms == nil {
		return left
	}
	return "(" + strings.Join(terms, " and ") + ")"
}

var precedence = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}}

func (t *translator) arithmetic(level int) string {
	if level == len(precedence) {
		return t.filtered()
	}
	terms := []string{t.arithmetic(level + 1)}
	for slices.Contains(precedence[level], t.peek()) {
		terms = append(terms, `"`+t.next()+`"`, t.arithmetic(level+1))
	}
	if len(terms) == 1 {
		return terms[0]
	}
	e := "__compute(" + strings.Join(terms, ", ") + ")"
	if level == 0 && strings.Contains(e, `__filter("safe"`) {
		return t.fail("adding to a string marked safe, which escapes the other as HTML")
	}
	return e
}

func (t *translator) filtered() string {
	var e string
	if t.accept("-") {
		e = `__compute(0, "-", ` + t.operand() + ")"
	} else {
		e = t.operand()
	}
	for {
		switch {
		case t.accept("|"):
			e = fmt.Sprintf("__filter(%q, %s%s)", t.name(), e, t.arguments())
		case t.accept("is"):
			e = t.test(e)
		default:
			return e
		}
	}
}

func (t *translator) test(subject string) string {
	negation := ""
	if t.accept("not") {
		negation = "not "
	}
	name, arguments := t.name(), t.arguments()
	// A test's one argument needs no brackets.
	if next := t.peek(); arguments == "" && next != "" && !slices.Contains([]string{"else", "or", "and", "if"}, next) &&
		(isName(next) || strings.ContainsAny(next[:1], `"'[{0123456789`)) {
		arguments = ", " + t.operand()
	}
	return fmt.Sprintf("(%s__test(%q, %s%s))", negation, name, subject, arguments)
}

func (t *translator) operand() string {
	e := t.primary()
	for {
		switch {
		case t.accept("."):
			name := t.next()
			switch {
			case strings.Trim(name, "0123456789") != "" && !isName(name):
				return t.fail("%.40q after a dot", name)
			case !isName(name):
				e = fmt.Sprintf("__index(%s, %s)", e, name)
			case t.peek() == "(":
				e = fmt.Sprintf("__method(%q, %s%s)", name, e, t.arguments())
			default:
				e = fmt.Sprintf("__attribute(%s, %q)", e, name)
			}
		case t.accept("["):
			e = t.subscript(e)
		case t.peek() == "(":
			e = "__call(" + e + t.arguments() + ")"
		default:
			return e
		}
	}
}

func (t *translator) subscript(of string) string {
	var bounds []string
	for more := true; more; more = t.accept(":") {
		bound := "none"
		if t.peek() != ":" && t.peek() != "]" {
			bound = t.expression()
		}
		bounds = append(bounds, bound)
	}
	t.expect("]")
	if len(bounds) == 1 {
		return "__index(" + of + ", " + bounds[0] + ")"
	}
	return "__slice(" + of + ", " + strings.Join(append(bounds, "none")[:3], ", ") + ")"
}

func (t *translator) primary() string {
	switch token := t.peek(); {
	case isString(token):
		var text strings.Builder
		for isString(t.peek()) {
			text.WriteString(unquote(t.next()))
		}
		return t.text(text.String())
	case token == "null": // an undefined name to Jinja, and none to the library
		return "__" + t.next()
	case isName(token):
		return t.name()
	case token != "" && unicode.IsDigit(rune(token[0])):
		return t.next()
	case t.accept("["):
		return "[" + strings.Join(t.list("]", t.expression), ", ") + "]"
	case t.accept("{"):
		return "__dict(" + strings.Join(t.list("}", t.pair), ", ") + ")"
	case t.accept("("):
		if t.accept(")") {
			return "__tuple()"
		}
		first := t.expression()
		if t.accept(",") {
			return "__tuple(" + strings.Join(append([]string{first}, t.list(")", t.expression)...), ", ") + ")"
		}
		t.expect(")")
		return "(" + first + ")"
	default:
		return t.fail("unexpected %.40q", token)
	}
}

func (t *translator) pair() string {
	key := t.expression()
	t.expect(":")
	return key + ", " + t.expression()
}

// arguments returns those in brackets, if any come next, each after a comma.
func (t *translator) arguments() string {
	if !t.accept("(") {
		return ""
	}
	return strings.Join(slices.Insert(t.list(")", t.argument), 0, ""), ", ")
}

func (t *translator) argument() (keyword string) {
	if tokens := t.tag.tokens; len(tokens) > 1 && tokens[1] == "=" {
		keyword = t.name() + t.next()
	}
	return keyword + t.expression()
}

// list reads items between commas, through the closing bracket.
func (t *translator) list(closing string, item func() string) (items []string) {
	for !t.accept(closing) && t.err == nil {
		items = append(items, item())
		if t.peek() != closing {
			t.expect(",")
		}
	}
	return items
}

func (t *translator) peek() string {
	if len(t.tag.tokens) == 0 {
		return ""
	}
	return t.tag.tokens[0]
}

func (t *translator) next() string {
	if len(t.tag.tokens) == 0 {
		return t.fail("a tag that ends too soon")
	}
	token := t.tag.tokens[0]
	t.tag.tokens = t.tag.tokens[1:]
	return token
}

func (t *translator) accept(token string) bool { return t.peek() == token && t.next() == token }

func (t *translator) expect(token string) {
	if !t.accept(token) {
		t.fail("%.40q where %s should be", t.peek(), token)
	}
}

func (t *translator) name() string {
	name := t.next()
	if !isName(name) || strings.HasPrefix(name, "__") {
		return t.fail("%.40q where a name should be", name)
	}
	return name
}

func isName(token string) bool {
	return token != "" && (token[0] == '_' || unicode.IsLetter(rune(token[0])))
}

func isString(token string) bool { return token != "" && (token[0] == '"' || token[0] == '\'') }
