package pinning

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/probe/rollout"
)

// claimFile says which Slurm task last began a shard in its folder.
const claimFile = ".shard.json"

type claim struct {
	Task  string `json:"task"`
	Shard Shard  `json:"shard"`
}

func slurmTask() string { return os.Getenv("SLURM_ARRAY_TASK_ID") }

// ShardFor is [rollout.ParseShard] for a task that writes into dir. A Slurm task that
// is run again in a smaller array, as by --array=2, takes the shard that it began
// there, which [Prepare] recorded.
func ShardFor(text, dir string) (Shard, error) {
	shard, err := rollout.ParseShard(text)
	var earlier claim
	data, _ := os.ReadFile(filepath.Join(dir, claimFile)) // most folders have none
	if text == "auto" && json.Unmarshal(data, &earlier) == nil && earlier.Task == slurmTask() && earlier.Shard.Count > shard.Count {
		return earlier.Shard, earlier.Shard.Check()
	}
	return shard, err
}

// Prepare finds out, before the long work, whether the results can go into dir. A
// shard's features never replace those of a whole run or of another shard.
func Prepare(dir string, shard Shard) error {
	path := filepath.Join(dir, FeaturesFile)
	if err := checkReplace(path, shard); err != nil {
		return err
	}
	if shard.Count > 1 && slurmTask() != "" {
		return atomicfile.Write(filepath.Join(dir, claimFile), func(w io.Writer) error { return json.NewEncoder(w).Encode(claim{slurmTask(), shard}) })
	}
	var trial atomicfile.Set
	defer trial.Discard()
	return trial.Add(path, func(io.Writer) error { return nil })
}

// checkReplace reads only the old file's header. One that is missing or damaged has nothing to lose.
func checkReplace(path string, shard Shard) error {
	var h featureHeader
	var readable bool
	if file, err := checkpoint.Open(path); err == nil {
		defer file.Close()
		readable = json.Unmarshal([]byte(file.Metadata()["pinning"]), &h) == nil
	}
	switch old := h.Ledger.Shard; {
	case !readable || shard.Count == 0 || old.String() == shard.String():
		return nil
	case old.Count <= 1:
		return fmt.Errorf("%s holds a whole run's features, so shard %v needs a folder of its own", path, shard)
	default:
		return fmt.Errorf("%s holds shard %v, so shard %v needs a folder of its own", path, old, shard)
	}
}
