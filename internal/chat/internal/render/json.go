package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// FromJSON reads a value as Python does: keys keep their order, and 1.0 is not 1.
func FromJSON(data []byte) (jinja.Value, error) {
	if !json.Valid(data) { // which also bounds the depth
		return jinja.Undefined(), errors.New("not valid JSON")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decode(decoder), nil
}

// decode reads a value that is known to be valid.
func decode(d *json.Decoder) jinja.Value {
	token, _ := d.Token()
	var value jinja.Value
	switch token {
	case json.Delim('['):
		for value = jinja.NewList(nil); d.More(); {
			value.AsList().Append(decode(d))
		}
	case json.Delim('{'):
		for value = jinja.NewDict(); d.More(); {
			key := decode(d).AsString()
			value.AsDict().Set(key, decode(d))
		}
	default:
		if n, ok := token.(json.Number); ok && !strings.ContainsAny(string(n), ".eE") {
			if _, err := n.Int64(); err != nil {
				return bigInteger(n)
			}
		}
		return jinja.FromGoValue(token)
	}
	_, _ = d.Token() // the closing bracket
	return value
}

// bigInteger holds an integer beyond 64 bits, which can be printed and no more.
func bigInteger(digits json.Number) jinja.Value { return jinja.NewCallable(string(digits), nil) }

func bigDigits(v jinja.Value) (string, bool) {
	if v.IsCallable() && v.AsCallable().Fn == nil {
		return v.AsCallable().Name, true
	}
	return "", false
}

// ToJSON writes a value from [FromJSON] as a template's tojson filter does.
func ToJSON(v jinja.Value) string {
	w := jsonWriter{comma: ", ", colon: ": "}
	w.write(v, 0)
	return w.String()
}

// A jsonWriter is Python's json.dumps.
type jsonWriter struct {
	strings.Builder
	comma, colon    string
	indent          *string
	ascii, sortKeys bool
	err             error
}

func (w *jsonWriter) write(v jinja.Value, depth int) {
	digits, big := bigDigits(v)
	switch {
	case depth > maxDepth || w.Len() > maxText:
		w.err = errTooLarge
	case big:
		w.WriteString(digits)
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool():
		w.WriteString(strconv.FormatBool(v.AsBool()))
	case v.IsInt():
		w.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		w.WriteString(strings.NewReplacer("inf", "Infinity", "nan", "NaN").Replace(formatFloat(v.AsFloat())))
	case v.IsString():
		w.quote(v.AsString())
	case v.IsList():
		w.members("[]", v.AsList().Len(), depth, func(i int) { w.write(v.AsList().Get(i), depth+1) })
	case isMapping(v):
		keys := v.AsDict().OrderedKeys()
		if w.sortKeys {
			slices.Sort(keys)
		}
		w.members("{}", len(keys), depth, func(i int) {
			w.quote(keys[i])
			w.WriteString(w.colon)
			w.write(v.AsDict().Data[keys[i]], depth+1)
		})
	default:
		w.err = fmt.Errorf("it gives tojson %s", kind(v))
	}
}

func (w *jsonWriter) members(brackets string, n, depth int, member func(i int)) {
	newLine := func(depth int) {
		if w.indent != nil && n > 0 {
			w.WriteString("\n" + strings.Repeat(*w.indent, depth))
		}
	}
	w.WriteByte(brackets[0])
	for i := 0; i < n && w.err == nil; i++ {
		if i > 0 {
			w.WriteString(w.comma)
		}
		newLine(depth + 1)
		member(i)
	}
	newLine(depth)
	w.WriteByte(brackets[1])
}

func (w *jsonWriter) quote(s string) {
	w.WriteByte('"')
	for _, r := range s {
		switch i := strings.IndexRune("\"\\\n\r\t\b\f", r); {
		case i >= 0:
			w.WriteByte('\\')
			w.WriteByte(`"\nrtbf`[i])
		case r < ' ' || w.ascii && r > '~':
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

// formatFloat is Python's repr of a float.
func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsNaN(f) || math.IsInf(f, 0):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size != 0 && size < 1e-4 || size >= 1e16:
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
