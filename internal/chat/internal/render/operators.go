package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// compute takes operands with operators between them, and works from the left.
func compute(args []value, _ keywords) (result value, err error) {
	result = args[0]
	for i := 1; i < len(args) && err == nil; i += 2 {
		result, err = operate(result, args[i].AsString(), args[i+1])
	}
	return result, err
}

func operate(a value, operator string, b value) (value, error) {
	times, whole := integer(b)
	switch {
	case operator == "~", operator == "+" && a.IsString() && b.IsString():
		x, errA := str(a)
		y, errB := str(b)
		if len(x)+len(y) > maxText {
			return value{}, errTooLarge
		}
		return jinja.NewString(x + y), cmp.Or(errA, errB)
	case operator == "+" && a.IsList() && b.IsList():
		if a.AsList().Len()+b.AsList().Len() > maxItems {
			return value{}, errTooLarge
		}
		return sameKind(a, slices.Concat(a.AsList().Items, b.AsList().Items)), nil
	case operator == "*" && a.IsString() && whole:
		if times > maxText/max(len(a.AsString()), 1) {
			return value{}, errTooLarge
		}
		return jinja.NewString(strings.Repeat(a.AsString(), max(times, 0))), nil
	case operator == "%" && a.IsString(), operator == "*" && (!a.IsNumber() || !b.IsNumber()):
		return value{}, unsupported("%s %s %s", kind(a), operator, kind(b))
	}
	return calculate(a, operator, b)
}

// calculate is [operate] for numbers.
func calculate(a value, operator string, b value) (value, error) {
	x, okA := number(a)
	y, okB := number(b)
	if !okA || !okB {
		return value{}, fmt.Errorf("it computes %s %s %s", kind(a), operator, kind(b))
	}
	if y == 0 && strings.ContainsAny(operator, "/%") {
		return value{}, errors.New("it divides by zero")
	}
	remainder := math.Mod(x, y)
	if remainder*y < 0 { // Python's has the divisor's sign
		remainder += y
	}
	result := map[string]float64{"+": x + y, "-": x - y, "*": x * y, "/": x / y, "//": math.Round((x - remainder) / y), "%": remainder}[operator]
	switch {
	case a.IsFloat() || b.IsFloat() || operator == "/":
		return jinja.NewFloat(result), nil
	case max(math.Abs(x), math.Abs(y), math.Abs(result)) >= 1<<53:
		return value{}, unsupported("arithmetic on integers beyond 53 bits")
	}
	return jinja.NewInt(int64(result)), nil
}

// sameKind returns the items as a tuple if v is one, and else as a list.
func sameKind(v value, items []value) value {
	if isTuple(v) {
		return tuple(items...)
	}
	return jinja.NewList(items)
}

func equal(a, b value) bool { return equalWithin(maxDepth, a, b) }

func equalWithin(depth int, a, b value) bool {
	same := func(a, b value) bool { return depth > 0 && equalWithin(depth-1, a, b) }
	x, okA := number(a)
	y, okB := number(b)
	switch {
	case okA && okB && (!a.IsInt() || !b.IsInt()):
		return x == y
	case a.IsList() && b.IsList():
		return isTuple(a) == isTuple(b) && slices.EqualFunc(a.AsList().Items, b.AsList().Items, same)
	case a.IsDict() && b.IsDict():
		return a.AsDict() == b.AsDict() || !isNamespace(a) && maps.EqualFunc(a.AsDict().Data, b.AsDict().Data, same)
	}
	digits, big := bigDigits(a)
	other, _ := bigDigits(b)
	return big && digits == other || a.Equals(b)
}

func compare(a, b value) (int, error) {
	x, okA := number(a)
	y, okB := number(b)
	switch {
	case okA && okB:
		return cmp.Compare(x, y), nil
	case a.IsString() && b.IsString():
		return strings.Compare(a.AsString(), b.AsString()), nil
	}
	return 0, unsupported("ordering %s and %s", kind(a), kind(b))
}

func contains(container, item value) (bool, error) {
	if container.IsString() {
		if !item.IsString() {
			return false, fmt.Errorf("it looks for %s in a string", kind(item))
		}
		return strings.Contains(container.AsString(), item.AsString()), nil
	}
	items, err := iterate(container)
	return slices.ContainsFunc(items, func(v value) bool { return equal(v, item) }), err
}

// attribute is a.b, for which a method comes before an item.
func attribute(args []value, _ keywords) (value, error) {
	if method, ok := bind(args[0], args[1].AsString()); ok {
		return method, nil
	}
	return index(args, nil)
}

// index is a[b], for which an item comes before a method.
func index(args []value, _ keywords) (value, error) {
	of, key := args[0], args[1]
	i, whole := integer(key)
	switch {
	case of.IsUndefined():
		return value{}, fmt.Errorf("it reads %s of an undefined value", brief(key))
	case of.IsDict() && key.IsString() && of.AsDict().Has(key.AsString()):
		return of.AsDict().Data[key.AsString()], nil
	case key.IsString():
		method, _ := bind(of, key.AsString())
		return method, nil
	case whole && (of.IsList() || of.IsString()):
		items, _ := iterate(of)
		if i < 0 {
			i += len(items)
		}
		if 0 <= i && i < len(items) {
			return items[i], nil
		}
	}
	return jinja.Undefined(), nil
}

// slice is a[start:stop:step].
func slice(args []value, _ keywords) (value, error) {
	switch of := args[0]; {
	case of.IsString():
		runes, err := pick([]rune(of.AsString()), args[1:])
		return jinja.NewString(string(runes)), err
	case of.IsList():
		items, err := pick(of.AsList().Items, args[1:])
		return sameKind(of, items), err
	default:
		return value{}, fmt.Errorf("it takes a slice of %s", kind(of))
	}
}

func pick[T any](items []T, bounds []value) (picked []T, _ error) {
	step, ok := integer(bounds[2])
	if !ok {
		step = 1
	}
	if step == 0 || slices.ContainsFunc(bounds, func(v value) bool { return !v.IsNone() && !v.IsInt() }) {
		return nil, errors.New("a slice has a bound that is no integer, or a step of 0")
	}
	ends := [2]int{0, len(items)}
	if step < 0 {
		ends = [2]int{len(items) - 1, -1}
	}
	low, high := min(ends[0], ends[1]), max(ends[0], ends[1])
	for i := range ends {
		if n, ok := integer(bounds[i]); ok {
			if n < 0 {
				n += len(items)
			}
			ends[i] = min(max(n, low), high)
		}
	}
	step = min(max(step, -len(items)-1), len(items)+1)
	for i := ends[0]; cmp.Compare(ends[1], i) == cmp.Compare(step, 0); i += step {
		picked = append(picked, items[i])
	}
	return picked, nil
}

var typeTests = map[string]func(value) bool{
	"defined":   func(v value) bool { return !v.IsUndefined() },
	"undefined": value.IsUndefined,
	"none":      value.IsNone,
	"boolean":   value.IsBool,
	"true":      func(v value) bool { return v.IsBool() && v.AsBool() },
	"false":     func(v value) bool { return v.IsBool() && !v.AsBool() },
	"integer":   func(v value) bool { _, big := bigDigits(v); return big || v.IsInt() },
	"float":     value.IsFloat,
	"number":    func(v value) bool { _, big := bigDigits(v); return big || v.IsNumber() || v.IsBool() },
	"string":    value.IsString,
	"mapping":   isMapping,
	"sequence":  isSequence,
	"iterable":  func(v value) bool { return isSequence(v) || isGenerator(v) },
}

func isSequence(v value) bool { return v.IsList() || isMapping(v) || v.IsString() || v.IsUndefined() }

// orderings gives the results of [compare] for which each test holds.
var orderings = map[string][]int{
	"<": {-1}, "lt": {-1}, "lessthan": {-1}, "<=": {-1, 0}, "le": {-1, 0},
	">": {1}, "gt": {1}, "greaterthan": {1}, ">=": {0, 1}, "ge": {0, 1},
}

// test takes the name of a test or a comparison, and then its operands.
func test(args []value, _ keywords) (value, error) {
	var holds bool
	var err error
	switch name := args[0].AsString(); {
	case len(args) == 2 && typeTests[name] != nil:
		holds = typeTests[name](args[1])
	case len(args) == 2 && (name == "odd" || name == "even"):
		var remainder value
		remainder, err = calculate(args[1], "%", jinja.NewInt(2))
		holds = equal(remainder, jinja.NewBool(name == "odd"))
	case len(args) != 3:
		err = unsupported("the test %q", name)
	case name == "==" || name == "eq" || name == "equalto":
		holds = equal(args[1], args[2])
	case name == "!=" || name == "ne":
		holds = !equal(args[1], args[2])
	case name == "in":
		holds, err = contains(args[2], args[1])
	case name == "sameas" && (args[2].IsBool() || args[2].IsNone()):
		holds = args[1].Equals(args[2])
	case orderings[name] != nil:
		var order int
		order, err = compare(args[1], args[2])
		holds = slices.Contains(orderings[name], order)
	default:
		err = unsupported("the test %q", name)
	}
	return jinja.NewBool(holds), err
}
