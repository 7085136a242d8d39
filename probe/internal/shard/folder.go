package shard

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"github.com/assay/assay/internal/atomicfile"
)

// claimFile says which Slurm task last began a shard in its folder.
const claimFile = ".shard.json"

type claim struct {
	Task  string `json:"task"`
	Shard Shard  `json:"shard"`
}

func slurmTask() string { return os.Getenv("SLURM_ARRAY_TASK_ID") }

// For is [Parse] for a task that writes into dir. A Slurm task that
// is run again in a smaller array, as by --array=2, takes the shard that it began
// there, which [Prepare] recorded.
func For(text, dir string) (Shard, error) {
	shard, err := Parse(text)
	var earlier claim
	data, _ := os.ReadFile(filepath.Join(dir, claimFile)) // most folders have none
	if text == "auto" && json.Unmarshal(data, &earlier) == nil && earlier.Task == slurmTask() && earlier.Shard.Count > shard.Count {
		return earlier.Shard, earlier.Shard.Check()
	}
	return shard, err
}

// Prepare finds out, before the long work, whether dir can be written.
func Prepare(dir string, shard Shard) error {
	path := filepath.Join(dir, claimFile)
	if shard.Count > 1 && slurmTask() != "" {
		return atomicfile.Write(path, func(w io.Writer) error { return json.NewEncoder(w).Encode(claim{slurmTask(), shard}) })
	}
	var trial atomicfile.Set
	defer trial.Discard()
	return trial.Add(path, func(io.Writer) error { return nil })
}
