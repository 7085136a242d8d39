package pinning

import (
	"context"
	"crypto/sha256"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/assay/assay/internal/digest"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/page"
	"github.com/assay/assay/probe/rollout"
)

// A Source names where features came from, for headings and messages. Any field may be empty.
type Source struct {
	Run        string `json:"run"`
	Checkpoint string `json:"checkpoint"`
	Metadata   string `json:"metadata"` // the checkpoint's, in words
	Model      string `json:"model"`
	Pairs      string `json:"pairs"`
}

// Provenance is what it takes to make features again. [NewJob] and [Extract] fill
// in all but the command. The first release's features have none.
type Provenance struct {
	Version  string `json:"version"` // of assay
	Command  string `json:"command"`
	Model    string `json:"model"`
	Revision string `json:"revision"` // the model's commit on the Hub; a folder has none
	Adapter  string `json:"adapter"`

	// Fingerprint is a digest of the model's files, the adapter, the precision and the scope.
	Fingerprint string `json:"fingerprint"`

	Logs  []rollout.File `json:"logs"`  // by a rollout's File
	Files []rollout.File `json:"files"` // the pairs' and the adapter's
}

const release = "0.2.0"

// version adds the commit to the release's number, if the build recorded it.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(build.Deps, &build.Main) {
			if module.Path == "github.com/assay/assay" && strings.HasPrefix(module.Version, "v") {
				return release + " (" + module.Version + ")"
			}
		}
	}
	return release
}

func hashFile(ctx context.Context, path string) (rollout.File, error) {
	sum, err := digest.File(ctx, path)
	return rollout.File{Path: path, SHA256: sum}, err
}

// hashPairs identifies the file that a reference to pairs names.
func hashPairs(ref string, pairs []probe.Pair[probe.Text]) (rollout.File, error) {
	if i := strings.LastIndex(ref, "#"); i >= 0 && !ondisk.Exists(ref) {
		ref = ref[:i]
	}
	if ref == probe.BuiltIn && !ondisk.Exists(ref) {
		return rollout.File{Path: ref, SHA256: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", pairs)))}, nil
	}
	return hashFile(context.Background(), ref)
}

// logName returns the path of a rollout's file.
func (f *Features) logName(file int) string {
	if logs := f.Provenance.Logs; file >= 0 && file < len(logs) {
		return logs[file].Path
	}
	return f.Source.Run
}

// place says where a rollout is, in as few words as tell it from the others.
func (f *Features) place(file, line int) string {
	if len(f.Provenance.Logs) > 1 {
		return fmt.Sprintf("line %d of %s", line, f.logName(file))
	}
	return fmt.Sprintf("line %d", line)
}

func (p Provenance) table() (t page.Table) {
	add := func(name, value string) {
		if value != "" {
			t = append(t, []string{name, value})
		}
	}
	add("model", p.Model)
	add("revision", p.Revision)
	add("adapter", p.Adapter)
	add("fingerprint", p.Fingerprint)
	for _, file := range p.Logs {
		add(string(file.Form)+" log", file.Path+", SHA-256 "+file.SHA256)
	}
	for _, file := range p.Files {
		add("input", file.Path+", SHA-256 "+file.SHA256)
	}
	add("assay", p.Version)
	add("command", p.Command)
	return t
}
