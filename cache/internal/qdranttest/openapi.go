package qdranttest

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
)

// An api is an OpenAPI 3.0 document. A nil api accepts everything.
type api struct {
	document any
	compiler *jsonschema.Compiler
}

const documentURL = "file:///openapi.json"

func loadAPI(t *testing.T) *api {
	t.Helper()
	path := os.Getenv("QDRANT_OPENAPI")
	if path == "" {
		t.Log("QDRANT_OPENAPI is not set, so the stand-in's traffic is not validated")
		return nil
	}
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	a := &api{compiler: jsonschema.NewCompiler()}
	a.document, err = jsonschema.UnmarshalJSON(bytes.NewReader(data))
	require.NoError(t, err)
	tighten(a.document)
	a.compiler.DefaultDraft(jsonschema.Draft4)
	require.NoError(t, a.compiler.AddResource(documentURL, a.document))
	return a
}

// tighten spells "nullable" as JSON Schema does, for which a bare one would
// accept anything, and forbids the fields that an object does not list.
func tighten(value any) {
	switch v := value.(type) {
	case []any:
		for _, element := range v {
			tighten(element)
		}
	case object:
		for _, field := range v {
			tighten(field)
		}
		if v["type"] == "object" && v["properties"] != nil && v["additionalProperties"] == nil {
			v["additionalProperties"] = false
		}
		if kind, typed := v["type"].(string); v["nullable"] == true && typed {
			v["type"] = []any{kind, "null"}
		} else if v["nullable"] == true && len(v) == 1 {
			v["type"] = "null"
		}
	}
}

// route returns the path, in the document, of a request's operation.
func route(r *http.Request, more ...string) []string {
	method, path, _ := strings.Cut(r.Pattern, " ")
	return append([]string{"paths", path, strings.ToLower(method)}, more...)
}

func (a *api) at(path []string) any {
	value := a.document
	for _, name := range path {
		fields, _ := value.(object)
		value = fields[name]
	}
	return value
}

func (a *api) checkRequest(r *http.Request, body []byte) error {
	if a == nil {
		return nil
	}
	parameters, _ := a.at(route(r, "parameters")).([]any)
	for name := range r.URL.Query() {
		if !slices.ContainsFunc(parameters, func(p any) bool { return p.(object)["name"] == name }) {
			return fmt.Errorf("%s has no parameter %q", r.Pattern, name)
		}
	}
	if a.at(route(r, "requestBody")) == nil && len(body) == 0 {
		return nil
	}
	return a.check(route(r, "requestBody", "content", r.Header.Get("Content-Type"), "schema"), body)
}

func (a *api) checkReply(r *http.Request, status int, body []byte) error {
	if a == nil {
		return nil
	}
	response := "200"
	if status != http.StatusOK {
		response = "4XX"
	}
	return a.check(route(r, "responses", response, "content", "application/json", "schema"), body)
}

func (a *api) check(path []string, body []byte) error {
	pointer := []string{documentURL + "#"}
	for _, name := range path {
		pointer = append(pointer, url.PathEscape(strings.ReplaceAll(name, "/", "~1")))
	}
	schema, err := a.compiler.Compile(strings.Join(pointer, "/"))
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(body))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}
