package render

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/ardanlabs/jinja"
)

// globals are the functions that a translated template can call.
var globals = map[string]function{
	"__compute":   compute,
	"__attribute": attribute,
	"__index":     index,
	"__slice":     slice,
	"__test":      test,
	"__filter":    filter,
	"__method":    method,
	"__tuple":     newTuple,
	"__dict":      newDict,
	"__mutable":   mutable,
	"__unpack":    unpack,

	"namespace":       namespace,
	"range":           newRange,
	"strftime_now":    strftimeNow,
	"raise_exception": raise,
	"dict":            refuse("the function dict"),
	"cycler":          refuse("the function cycler"),
	"joiner":          refuse("the function joiner"),
}

func refuse(what string) function {
	return func([]value, keywords) (value, error) { return value{}, unsupported("%s", what) }
}

func raise(args []value, _ keywords) (value, error) { //nolint:unparam // it is a function of templates
	message, _ := str(append(args, value{})[0])
	return value{}, errors.New(message)
}

func newTuple(args []value, _ keywords) (value, error) { return tuple(args...), nil } //nolint:unparam // it is a function of templates

func newDict(args []value, _ keywords) (value, error) {
	d := jinja.NewDict()
	for pair := range slices.Chunk(args, 2) {
		if !pair[0].IsString() {
			return value{}, unsupported("%s as an object's key", kind(pair[0]))
		}
		d.AsDict().Set(pair[0].AsString(), pair[1])
	}
	return d, nil
}

func namespace(args []value, kw keywords) (value, error) {
	if len(args) > 0 {
		return value{}, unsupported("a namespace made from an object")
	}
	ns := jinja.NewDict()
	ns.AsDict().Data = map[string]value{namespaceKey: jinja.None()}
	maps.Copy(ns.AsDict().Data, kw)
	ns.AsDict().Keys = []string{namespaceKey}
	return ns, nil
}

func mutable(args []value, _ keywords) (value, error) {
	if !isNamespace(args[0]) {
		return value{}, fmt.Errorf("it sets an attribute of %s", kind(args[0]))
	}
	return args[0], nil
}

func unpack(args []value, _ keywords) (value, error) {
	items, err := iterate(args[0])
	if err == nil && len(items) != int(args[1].AsInt()) {
		err = fmt.Errorf("it unpacks %d values into %d names", len(items), args[1].AsInt())
	}
	return jinja.NewList(items), err
}

func newRange(args []value, _ keywords) (value, error) {
	if len(args) == 1 {
		args = []value{jinja.NewInt(0), args[0]}
	}
	if len(args) == 2 {
		args = append(args, jinja.NewInt(1))
	}
	if len(args) != 3 || slices.ContainsFunc(args, func(v value) bool { return !v.IsInt() }) {
		return value{}, errors.New("range takes one to three integers")
	}
	var items []value
	stop, step := args[1].AsInt(), args[2].AsInt()
	for i := args[0].AsInt(); step >= 0 && i < stop || step < 0 && i > stop; i += step {
		if items = append(items, jinja.NewInt(i)); len(items) > maxItems {
			return value{}, errEndless
		}
	}
	return jinja.NewList(items), nil
}

var (
	directive = regexp.MustCompile(`%.?`)
	layouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%d": "02", "%B": "January", "%b": "Jan",
		"%A": "Monday", "%a": "Mon", "%H": "15", "%M": "04", "%S": "05", "%%": "%",
	}
)

func strftimeNow(args []value, _ keywords) (_ value, err error) {
	format, _ := str(append(args, value{})[0])
	now := time.Now()
	return jinja.NewString(directive.ReplaceAllStringFunc(format, func(d string) string {
		if layouts[d] == "" {
			err = unsupported("%s in strftime_now", d)
		}
		return now.Format(layouts[d])
	})), err
}
