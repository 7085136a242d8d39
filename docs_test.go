package assay_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pages returns the text of the README and of each page of the docs, by its path.
func pages(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"README.md", "docs/*.md", "docs/*/*.md"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, name := range paths {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

var fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

// given is what a snippet may use without making it.
const given = `
var (
	ctx     context.Context
	err     error
	line    []byte
	prompts []string
	hacked  []bool
	model   *lm.Model
	adapter *lora.Adapter
	reader  *lm.Reader
	sample  probe.Tokens
	gate    *monitor.Monitor
	samples []probe.Sample
	pairs   []probe.Pair[probe.Sample]
)`

func TestEveryGoSnippetOfTheDocsCompiles(t *testing.T) {
	compiled, public := compiledPackages(t)
	imports := []string{`import ("context"; "encoding/json"; "errors"; "fmt"; "log"; "net/http"; "os"; "time")`}
	for _, pkg := range public {
		if pkg.Path() != module+"checkpoint/figure" { // a snippet's figure is score's
			imports = append(imports, fmt.Sprintf("import %q", pkg.Path()))
		}
	}
	var snippets int
	for name, text := range pages(t) {
		for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
			if text[at[2]:at[3]] != "go" {
				continue
			}
			snippets++
			files := token.NewFileSet()
			source := fmt.Sprintf("package docs\n%s%s\nfunc _() {\n//line %s:%d\n%s}", strings.Join(imports, "\n"), given, name, 1+strings.Count(text[:at[4]], "\n"), text[at[4]:at[5]])
			file, err := parser.ParseFile(files, "", source, 0)
			if !assert.NoError(t, err) { //nolint:testifylint // the other snippets are still worth checking
				continue
			}
			config := types.Config{Importer: compiled, Error: func(err error) {
				if e, _ := errors.AsType[types.Error](err); !strings.HasSuffix(e.Msg, "not used") && !strings.HasPrefix(e.Msg, "declared and not used") {
					t.Error(err)
				}
			}}
			_, _ = config.Check("docs", files, []*ast.File{file}, nil) // its errors have been reported
		}
	}
	assert.Positive(t, snippets)
}

func TestADocOrAnExampleShowsEveryExportedFunctionAndMethod(t *testing.T) {
	docs := pages(t)
	delete(docs, filepath.FromSlash("docs/changelog.md"))
	shown := slices.AppendSeq([]string{"Error Unwrap String MarshalJSON UnmarshalJSON"}, maps.Values(docs)) // those speak for themselves
	_, public := compiledPackages(t)
	var functions []*types.Func
	for _, pkg := range public {
		tests, err := filepath.Glob(strings.TrimPrefix(pkg.Path(), module) + "/*_test.go")
		require.NoError(t, err)
		for _, name := range tests {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			shown = append(shown, example.FindAllString(string(text), -1)...)
		}
		for _, name := range pkg.Scope().Names() {
			if f, ok := pkg.Scope().Lookup(name).(*types.Func); ok {
				functions = append(functions, f)
			} else if named, ok := pkg.Scope().Lookup(name).Type().(*types.Named); ok && named.Obj().Name() == name && named.Obj().Exported() {
				functions = slices.AppendSeq(functions, named.Methods())
			}
		}
	}
	words := regexp.MustCompile(`[A-Z][A-Za-z0-9]*`).FindAllString(strings.ReplaceAll(strings.Join(shown, " "), "Example", ""), -1)
	for _, f := range functions {
		assert.True(t, !f.Exported() || slices.Contains(words, f.Name()), f.FullName())
	}
}

var example = regexp.MustCompile(`(?ms)^func Example.*?^}`)

func TestEveryLinkOfTheDocsLeadsToAFileAndAHeading(t *testing.T) {
	link, heading, punctuation := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	all := pages(t)
	for name, text := range all {
		for _, m := range link.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			target := name
			if m[1] != "" {
				target = filepath.FromSlash(path.Join(filepath.ToSlash(filepath.Dir(name)), m[1]))
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is missing", name, m[1])
				continue
			}
			anchors := []string{""}
			for _, h := range heading.FindAllStringSubmatch(all[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, m[2], "%s links to %s", name, target)
		}
	}
}
