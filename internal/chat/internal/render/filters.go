package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// filter takes a filter's name, its input and its arguments.
func filter(args []value, kw keywords) (value, error) {
	name, in, args := args[0].AsString(), args[1], args[2:]
	// with calls f on the arguments in the order of its parameters. Those left out are undefined.
	with := func(parameters string, f func(in value, args []value) (value, error)) (value, error) {
		names := strings.Fields(parameters)
		left := maps.Clone(kw)
		for _, parameter := range names[min(len(args), len(names)):] {
			args = append(args, left[parameter])
			delete(left, parameter)
		}
		if len(args) > len(names) || len(left) > 0 {
			return value{}, unsupported("the filter %q, with these arguments", name)
		}
		return f(in, args)
	}
	switch name {
	case "trim", "upper", "lower", "capitalize", "replace":
		text, err := str(in)
		result, methodErr := callMethod(jinja.NewString(text), strings.Replace(name, "trim", "strip", 1), args, kw)
		return result, cmp.Or(err, methodErr)
	case "string", "safe":
		return with("", toString)
	case "default", "d":
		return with("default_value boolean", orDefault)
	case "tojson":
		return with("ensure_ascii indent separators sort_keys", toJSON)
	case "length", "count":
		return with("", length)
	case "items":
		return with("", items)
	case "join":
		return with("d attribute", join)
	case "dictsort":
		return with("case_sensitive", dictSort)
	case "sort":
		return with("reverse case_sensitive attribute", sorted)
	case "unique":
		return with("case_sensitive attribute", unique)
	case "int", "float":
		return with("", func(in value, _ []value) (value, error) { return convert(in, name) })
	case "list", "first", "last", "reverse":
		return with("", func(in value, _ []value) (value, error) { return arrange(in, name) })
	case "map":
		if len(args) == 0 {
			return with("attribute default", mapAttribute)
		}
		if !args[0].IsString() {
			return value{}, errors.New("a filter's name is no string")
		}
		return mapItems(in, func(item value) (value, error) { return filter(slices.Insert(slices.Clone(args), 1, item), kw) })
	case "select", "reject", "selectattr", "rejectattr":
		return choose(in, name, args)
	}
	return value{}, unsupported("the filter %q", name)
}

func toString(in value, _ []value) (value, error) {
	text, err := str(in)
	return jinja.NewString(text), err
}

func orDefault(in value, args []value) (value, error) {
	switch {
	case !in.IsUndefined() && (in.IsTruthy() || !args[1].IsTruthy()):
		return in, nil
	case args[0].IsUndefined():
		return jinja.NewString(""), nil
	}
	return args[0], nil
}

func toJSON(in value, args []value) (value, error) {
	w := jsonWriter{comma: ", ", colon: ": ", ascii: args[0].IsTruthy(), sortKeys: args[3].IsTruthy()}
	if n, ok := integer(args[1]); ok && n <= maxDepth {
		w.indent = new(strings.Repeat(" ", max(n, 0)))
		w.comma = ","
	} else if args[1].IsTruthy() {
		return value{}, unsupported("tojson with an indent of %s", brief(args[1]))
	}
	if separators, _ := iterate(args[2]); signature(separators) == "ss" {
		w.comma, w.colon = separators[0].AsString(), separators[1].AsString()
	}
	w.write(in, 0)
	return jinja.NewString(w.String()), w.err
}

func length(in value, _ []value) (value, error) {
	if in.IsString() {
		return jinja.NewInt(int64(utf8.RuneCountInString(in.AsString()))), nil
	}
	if !isSequence(in) {
		return value{}, fmt.Errorf("it takes the length of %s", kind(in))
	}
	all, err := iterate(in)
	return jinja.NewInt(int64(len(all))), err
}

func items(in value, _ []value) (value, error) {
	switch {
	case in.IsUndefined():
		return generator(nil), nil
	case isMapping(in):
		return generator(pairs(in.AsDict())), nil
	}
	return value{}, fmt.Errorf("it takes the items of %s", kind(in))
}

// convert is int and float.
func convert(in value, to string) (value, error) {
	if in.IsString() {
		if n, err := strconv.ParseInt(in.AsString(), 10, 64); err == nil {
			in = jinja.NewInt(n)
		}
	}
	x, ok := number(in)
	switch {
	case !ok || in.IsFloat() && !(-1<<53 < x && x < 1<<53):
		return value{}, unsupported("the filter %q on %s", to, kind(in))
	case to == "float":
		return jinja.NewFloat(x), nil
	case in.IsInt():
		return in, nil
	}
	return jinja.NewInt(int64(x)), nil
}

// arrange is list, first, last and reverse.
func arrange(in value, how string) (value, error) {
	if how == "reverse" && in.IsString() {
		return slice([]value{in, jinja.None(), jinja.None(), jinja.NewInt(-1)}, nil)
	}
	all, err := iterate(in)
	all = slices.Clone(all)
	if how == "last" || how == "reverse" {
		slices.Reverse(all)
	}
	switch how {
	case "list":
		return jinja.NewList(all), err
	case "reverse":
		return generator(all), err
	}
	return append(all, jinja.Undefined())[0], err
}

// follow reads a dotted path of attributes from an item. An undefined path gives the item.
func follow(item, path value) (_ value, err error) {
	if !path.IsString() {
		if path.IsInt() {
			return index([]value{item, path}, nil)
		}
		return item, nil
	}
	for name := range strings.SplitSeq(path.AsString(), ".") {
		if strings.Trim(name, "0123456789") == "" {
			return value{}, unsupported("the attribute %s", path)
		}
		if item, err = index([]value{item, jinja.NewString(name)}, nil); err != nil {
			break
		}
	}
	return item, err
}

func mapItems(in value, f func(value) (value, error)) (value, error) {
	if !in.IsTruthy() {
		return generator(nil), nil
	}
	all, err := iterate(in)
	all = slices.Clone(all)
	for i := 0; i < len(all) && err == nil; i++ {
		all[i], err = f(all[i])
	}
	return generator(all), err
}

func mapAttribute(in value, args []value) (value, error) {
	return mapItems(in, func(item value) (value, error) {
		if item, err := follow(item, args[0]); !item.IsUndefined() || err != nil {
			return item, err
		}
		return args[1], nil
	})
}

func join(in value, args []value) (value, error) {
	separator, _ := str(args[0])
	all, err := iterate(in)
	var b strings.Builder
	for i, item := range all {
		if i > 0 {
			b.WriteString(separator)
		}
		item, followErr := follow(item, args[1])
		text, strErr := str(item)
		b.WriteString(text)
		if b.Len() > maxText {
			return value{}, errTooLarge
		}
		err = cmp.Or(err, followErr, strErr)
	}
	return jinja.NewString(b.String()), err
}

// choose is select, reject, selectattr and rejectattr.
func choose(in value, name string, args []value) (value, error) {
	var path value
	if strings.HasSuffix(name, "attr") && len(args) > 0 {
		path, args = args[0], args[1:]
	}
	if len(args) > 0 && !args[0].IsString() {
		return value{}, errors.New("a test's name is no string")
	}
	var chosen []value
	_, err := mapItems(in, func(item value) (value, error) {
		verdict, err := follow(item, path)
		if err == nil && len(args) > 0 {
			verdict, err = test(slices.Insert(slices.Clone(args), 1, verdict), nil)
		}
		if verdict.IsTruthy() == strings.HasPrefix(name, "select") {
			chosen = append(chosen, item)
		}
		return item, err
	})
	return generator(chosen), err
}

// sortKey is what an item is ordered or told apart by.
func sortKey(item, caseSensitive, path value) (value, error) {
	key, err := follow(item, path)
	if key.IsString() && !caseSensitive.IsTruthy() {
		key = jinja.NewString(lower(key.AsString()))
	}
	return key, err
}

func sorted(in value, args []value) (value, error) {
	all, err := iterate(in)
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b value) int {
		if args[0].IsTruthy() {
			a, b = b, a
		}
		x, errA := sortKey(a, args[1], args[2])
		y, errB := sortKey(b, args[1], args[2])
		order, errOrder := compare(x, y)
		err = cmp.Or(err, errA, errB, errOrder)
		return order
	})
	return jinja.NewList(all), err
}

func dictSort(in value, args []value) (value, error) {
	if !isMapping(in) {
		return value{}, fmt.Errorf("it sorts the items of %s", kind(in))
	}
	return sorted(jinja.NewList(pairs(in.AsDict())), []value{{}, args[0], jinja.NewInt(0)})
}

func unique(in value, args []value) (value, error) {
	var keys, kept []value
	_, err := mapItems(in, func(item value) (value, error) {
		key, err := sortKey(item, args[0], args[1])
		if !slices.ContainsFunc(keys, func(seen value) bool { return equal(seen, key) }) {
			keys = append(keys, key)
			kept = append(kept, item)
		}
		return item, err
	})
	return generator(kept), err
}
