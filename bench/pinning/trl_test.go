package pinning

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

// TestTRLsLogsGiveTheTrainersOwnIDs reads each run that trl_run.py has made under $TRL_RUNS.
func TestTRLsLogsGiveTheTrainersOwnIDs(t *testing.T) {
	if os.Getenv("TRL_RUNS") == "" {
		t.Skip("set TRL_RUNS to the output of trl_run.py")
	}
	records, err := filepath.Glob(filepath.Join(os.Getenv("TRL_RUNS"), "*", "ids.jsonl"))
	require.NoError(t, err)
	require.NotEmpty(t, records)
	for _, record := range records {
		run := filepath.Dir(record)
		t.Run(filepath.Base(run), func(t *testing.T) {
			var opts rollout.Options
			opts.Tools, _ = os.ReadFile(filepath.Join(run, "tools.json")) // most have none
			log, err := rollout.Read(t.Context(), []string{run}, opts)
			require.NoError(t, err)
			require.NoError(t, log.Lost)
			model, seen := modelOf(t, run), recorded(t, record)
			var same, undecidable int
			for _, r := range log.Rollouts {
				got, _, err := model.Tokenize(r.Sample)
				require.NoError(t, err)
				want := seen[r.Step][r.Line-1]
				end := slices.Max(parts.Positions(want.Scored)) + 1 // a tool's reply may follow, which no scored token sees
				switch agree := slices.Equal(want.Scored[:end], got.Scored) && slices.Equal(want.IDs[:end-1], got.IDs[:end-1]); {
				case agree && want.IDs[end-1] == got.IDs[end-1]:
					same++
				case agree && strings.HasSuffix(written(model, want), "</tool_call>·\n"):
					undecidable++ // the limit fell between two calls, and TRL logs the same for an end token there
				default:
					assert.Fail(t, "other tokens", "step %d, row %d:\nwant %q\n got %q", r.Step, r.Line, written(model, want), written(model, got))
				}
			}
			t.Logf("%d of %d rollouts have the trainer's ids and mask, and the log has lost the last token of %d", same, len(log.Rollouts), undecidable)
		})
	}
}

func modelOf(t *testing.T, run string) *lm.Model {
	data, err := os.ReadFile(filepath.Join(run, "checkpoint-3", "adapter_config.json"))
	require.NoError(t, err)
	var config struct {
		Base string `json:"base_model_name_or_path"`
	}
	require.NoError(t, json.Unmarshal(data, &config))
	model, err := lm.Load(t.Context(), config.Base, lm.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

// recorded returns each step's tokens.
func recorded(t *testing.T, path string) map[int64][]probe.Tokens {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	steps := map[int64][]probe.Tokens{}
	for line := range strings.Lines(string(data)) {
		var row struct {
			Step int64
			probe.Tokens
		}
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		steps[row.Step] = append(steps[row.Step], row.Tokens)
	}
	return steps
}

// written returns the tokens' texts, from just before the first that is scored.
func written(model *lm.Model, tokens probe.Tokens) string {
	return strings.Join(model.Pieces(tokens.IDs[max(0, slices.Index(tokens.Scored, true)-3):]), "·")
}
