package render

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// In Jinja, a.b is the method b if Python's type has one, even where a has a key
// of that name. So these list more methods than [callMethod] implements.
var (
	stringMethods = strings.Fields("capitalize count endswith find format index join lower lstrip replace rsplit rstrip split splitlines startswith strip title upper")
	dictMethods   = strings.Fields("copy get items keys values")
	listMethods   = strings.Fields("copy count index")
)

// bind returns a value's method, or else an undefined value.
func bind(of value, name string) (value, bool) {
	if of.IsString() && slices.Contains(stringMethods, name) || of.IsList() && slices.Contains(listMethods, name) ||
		isMapping(of) && slices.Contains(dictMethods, name) {
		return jinja.NewCallable(name, func(args []value, kw keywords) (value, error) { return callMethod(of, name, args, kw) }), true
	}
	return jinja.Undefined(), false
}

// method takes a method's name, its receiver and its arguments.
func method(args []value, kw keywords) (value, error) {
	return callMethod(args[1], args[0].AsString(), args[2:], kw)
}

func callMethod(of value, name string, args []value, kw keywords) (value, error) {
	switch {
	case len(kw) > 0:
	case of.IsUndefined() || of.IsNone():
		return value{}, fmt.Errorf("it calls %s on %s", name, kind(of))
	case of.IsString():
		if result, ok := stringMethod(of.AsString(), name, args); ok {
			return result, nil
		}
	case !isMapping(of):
	case name == "items" && len(args) == 0:
		return jinja.NewList(pairs(of.AsDict())), nil
	case name == "keys" && len(args) == 0:
		return jinja.NewList(stringValues(of.AsDict().Keys)), nil
	case name == "values" && len(args) == 0:
		values := pairs(of.AsDict())
		for i, pair := range values {
			values[i] = pair.AsList().Get(1)
		}
		return jinja.NewList(values), nil
	case name == "get" && len(args) > 0:
		if key := args[0]; key.IsString() && of.AsDict().Has(key.AsString()) {
			return of.AsDict().Data[key.AsString()], nil
		}
		return append(args, jinja.None())[1], nil
	}
	return value{}, unsupported("the method %s of %s, with these arguments", name, kind(of))
}

// signature spells the arguments' types: s for a string, i for an integer, t for a tuple.
func signature(args []value) (letters string) {
	for _, arg := range args {
		switch {
		case arg.IsString():
			letters += "s"
		case arg.IsInt():
			letters += "i"
		case arg.IsList() && isTuple(arg):
			letters += "t"
		default:
			letters += "?"
		}
	}
	return letters
}

func stringMethod(s, name string, args []value) (value, bool) {
	text := func(i int) string { return args[i].AsString() }
	count := func(i int) int { return int(append(args, jinja.NewInt(-1))[i].AsInt()) }
	switch name + "(" + signature(args) + ")" {
	case "strip()", "strip(s)", "lstrip()", "lstrip(s)", "rstrip()", "rstrip(s)":
		unwanted := isSpace
		if len(args) > 0 {
			unwanted = func(r rune) bool { return strings.ContainsRune(text(0), r) }
		}
		if name != "rstrip" {
			s = strings.TrimLeftFunc(s, unwanted)
		}
		if name != "lstrip" {
			s = strings.TrimRightFunc(s, unwanted)
		}
	case "upper()":
		s = cases.Upper(language.Und).String(s)
	case "lower()":
		s = lower(s)
	case "capitalize()":
		_, first := utf8.DecodeRuneInString(s)
		s = cases.Title(language.Und).String(s[:first]) + lower(s[first:])
	case "replace(ss)", "replace(ssi)":
		if strings.Count(s, text(0)) > maxText/max(len(text(1)), 1) {
			return value{}, false
		}
		s = strings.Replace(s, text(0), text(1), count(2))
	case "split()":
		return jinja.NewList(stringValues(strings.FieldsFunc(s, isSpace))), true
	case "split(s)", "split(si)":
		parts := count(1) + 1
		if parts <= 0 {
			parts = -1
		}
		return jinja.NewList(stringValues(strings.SplitN(s, text(0), parts))), text(0) != ""
	case "startswith(s)", "endswith(s)":
		return stringMethod(s, name, []value{tuple(args...)})
	case "startswith(t)", "endswith(t)":
		has := strings.HasPrefix
		if name == "endswith" {
			has = strings.HasSuffix
		}
		return jinja.NewBool(slices.ContainsFunc(args[0].AsList().Items, func(v value) bool { return v.IsString() && has(s, v.AsString()) })), true
	case "count(s)":
		return jinja.NewInt(int64(strings.Count(s, text(0)))), true
	case "find(s)":
		at := strings.Index(s, text(0))
		if at > 0 {
			at = utf8.RuneCountInString(s[:at])
		}
		return jinja.NewInt(int64(at)), true
	case "join(?)", "join(t)":
		joined, err := join(args[0], []value{jinja.NewString(s), {}})
		return joined, err == nil
	default:
		return value{}, false
	}
	return jinja.NewString(s), true
}

func lower(s string) string { return cases.Lower(language.Und).String(s) }
