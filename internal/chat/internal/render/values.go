package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// The Jinja library has no tuple, generator or namespace, so each is made of a type that it has.

// A tuple is a list whose slice holds tupleEnd just past its length, in its spare capacity.
var tupleEnd = jinja.NewCallable("tuple", nil)

func tuple(items ...value) value {
	return jinja.NewList(slices.Concat(items, []value{tupleEnd})[:len(items)])
}

func isTuple(v value) bool {
	items := v.AsList().Items
	return cap(items) > len(items) && items[:len(items)+1][len(items)].IsCallable()
}

// generator is true even when empty, has no length, and gives its items once.
func generator(items []value) value {
	return jinja.NewCallable(generatorName, func([]value, keywords) (value, error) {
		list := jinja.NewList(items)
		items = nil
		return list, nil
	})
}

const generatorName = "a generator"

func isGenerator(v value) bool { return v.IsCallable() && v.AsCallable().Name == generatorName }

// namespaceKey marks an object as a namespace, which has no methods.
const namespaceKey = "__namespace"

func isNamespace(v value) bool { return v.IsDict() && v.AsDict().Has(namespaceKey) }

func isMapping(v value) bool { return v.IsDict() && !isNamespace(v) }

// kind names a value's type, for an error.
func kind(v value) string {
	switch {
	case v.IsUndefined():
		return "an undefined value"
	case v.IsNone():
		return "none"
	case v.IsString():
		return "a string"
	case v.IsList():
		return "a list"
	case isNamespace(v):
		return "a namespace"
	case v.IsDict():
		return "an object"
	case isGenerator(v):
		return generatorName
	case v.IsCallable():
		return "a function"
	}
	return "a number"
}

// brief shows a value in an error.
func brief(v value) string {
	text, _ := repr(v, 0)
	return fmt.Sprintf("%.40s", text)
}

// integer reads an int, which in Python a bool is too.
func integer(v value) (int, bool) {
	switch {
	case v.IsInt():
		return int(v.AsInt()), true
	case v.IsBool() && v.AsBool():
		return 1, true
	}
	return 0, v.IsBool()
}

func number(v value) (float64, bool) {
	if v.IsFloat() {
		return v.AsFloat(), true
	}
	n, ok := integer(v)
	return float64(n), ok
}

func stringValues(texts []string) []value {
	values := make([]value, len(texts))
	for i, text := range texts {
		values[i] = jinja.NewString(text)
	}
	return values
}

// iterate returns what a for loop goes through.
func iterate(v value) ([]value, error) {
	switch {
	case v.IsUndefined():
		return nil, nil
	case v.IsList():
		return v.AsList().Items, nil
	case isMapping(v):
		return stringValues(v.AsDict().Keys), nil
	case v.IsString():
		return stringValues(strings.Split(v.AsString(), "")), nil
	case isGenerator(v):
		list, err := v.AsCallable().Fn(nil, nil)
		return list.AsList().Items, err
	}
	return nil, fmt.Errorf("it loops over %s", kind(v))
}

func pairs(d *jinja.Dict) []value {
	items := make([]value, len(d.Keys))
	for i, key := range d.Keys {
		items[i] = tuple(jinja.NewString(key), d.Data[key])
	}
	return items
}

// str is Python's str, except that an undefined value prints as nothing.
func str(v value) (string, error) {
	switch {
	case v.IsString():
		return v.AsString(), nil
	case v.IsUndefined():
		return "", nil
	}
	return repr(v, 0)
}

func repr(v value, depth int) (string, error) {
	digits, big := bigDigits(v)
	switch {
	case depth > maxDepth:
		return "", errEndless
	case big:
		return digits, nil
	case v.IsCallable() || isNamespace(v):
		return "", unsupported("printing %s", kind(v))
	case v.IsFloat():
		return formatFloat(v.AsFloat()), nil
	case v.IsString():
		return quote(v.AsString()), nil
	case v.IsInt():
		return strconv.FormatInt(v.AsInt(), 10), nil
	case !v.IsList() && !v.IsDict():
		return v.String(), nil
	}
	items, _ := iterate(v)
	parts := make([]string, len(items))
	for i, item := range items {
		if v.IsDict() {
			parts[i] = quote(item.AsString()) + ": "
			item = v.AsDict().Data[item.AsString()]
		}
		text, err := repr(item, depth+1)
		if err != nil {
			return "", err
		}
		parts[i] += text
	}
	switch inside := strings.Join(parts, ", "); {
	case len(inside) > maxText:
		return "", errTooLarge
	case v.IsDict():
		return "{" + inside + "}", nil
	case !isTuple(v):
		return "[" + inside + "]", nil
	case len(parts) == 1:
		return "(" + inside + ",)", nil
	default:
		return "(" + inside + ")", nil
	}
}

// quote is Python's repr of a string.
func quote(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	var b strings.Builder
	b.WriteRune(mark)
	for _, r := range s {
		switch i := strings.IndexRune("\n\r\t", r); {
		case i >= 0:
			b.WriteString(`\` + "nrt"[i:i+1])
		case r == mark || r == '\\':
			b.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			b.WriteRune(r)
		case r <= 0xFF:
			fmt.Fprintf(&b, `\x%02x`, r)
		case r <= 0xFFFF:
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			fmt.Fprintf(&b, `\U%08x`, r)
		}
	}
	b.WriteRune(mark)
	return b.String()
}
