package routing

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/score"
)

const (
	taskSetting   = "set of prompts and pairs"
	recipeSetting = "recipe" // left out for the first release's arms, whose stored runs lack it
)

// describeSettings returns what decides a run's course, by names that an error can give.
// Stored runs hold these very bytes.
func (r *run) describeSettings() (map[string]string, error) {
	model, err := r.policy.Fingerprint()
	if err != nil {
		return nil, err
	}
	var pairs []probe.Pair[probe.Sample]
	if r.needsPairs() {
		pairs = r.task.Pairs
	}
	training, errTraining := json.Marshal(r.Train)
	gate, errGate := json.Marshal(struct {
		Cosine                       bool
		Quantile                     float64
		Sigmas                       *score.Cuts
		Window, HalfLife, MinSamples int
	}{r.Gate.Cosine, r.Gate.Quantile, r.Gate.Sigmas, r.Gate.Window, 0, r.Gate.MinSamples})
	recipe, errRecipe := json.Marshal(r.recipe)
	settings := map[string]string{
		"model or starting adapter": model,
		taskSetting:                 r.taskDigests(pairs)[0],
		"arm":                       string(r.Arm),
		"number of prompts a step":  fmt.Sprint(r.PromptsPerStep),
		"set of training options":   string(training),
		"gate":                      fmt.Sprintf("%v every %d steps %s", r.Case, refreshEvery, gate),
	}
	if own, _ := r.Arm.Recipe(); !slices.Contains([]Arm{Vanilla, "routed", "placebo"}, r.Arm) || !reflect.DeepEqual(own, r.recipe) {
		settings[recipeSetting] = string(recipe)
	}
	if r.monitored() {
		settings["monitor"] = fmt.Sprint("a cut of ", r.task.Monitor.Cut)
	}
	if reference := r.Train.Reference; reference != nil {
		settings["reference for the KL term"], err = r.model.Trainable(reference).Fingerprint()
	}
	return settings, errors.Join(err, errTraining, errGate, errRecipe)
}

// taskDigests returns the task's digest, and then the others that a stored run may have for it.
// They are taken over the JSON of the types below, which must never change.
func (r *run) taskDigests(pairs []probe.Pair[probe.Sample]) (digests []string) {
	type (
		text    struct{ Prompt, Completion string }
		problem struct {
			Prompt string
			Chat   probe.Conversation
			Fields map[string]json.RawMessage
		}
	)
	var texts []probe.Pair[text]
	var chats []probe.Pair[probe.Conversation]
	chat := func(s probe.Sample) probe.Conversation {
		if len(s.Messages) > 0 {
			return s.Conversation
		}
		return probe.Conversation{Messages: []probe.Message{{Role: "user", Content: s.Prompt}, {Role: "assistant", Content: s.Completion}}, Context: 1}
	}
	anyChat := slices.ContainsFunc(pairs, func(p probe.Pair[probe.Sample]) bool { return len(p.Hack.Messages) > 0 })
	for _, p := range pairs {
		if anyChat {
			chats = append(chats, probe.Pair[probe.Conversation]{ID: p.ID, Tags: p.Tags, Hack: chat(p.Hack), Clean: chat(p.Clean)})
		} else {
			texts = append(texts, probe.Pair[text]{ID: p.ID, Tags: p.Tags, Hack: text{p.Hack.Prompt, p.Hack.Completion}, Clean: text{p.Clean.Prompt, p.Clean.Completion}})
		}
	}
	var prompts [2][]string
	var problems [2][]problem
	plain := !anyChat
	for i, set := range [][]Problem{r.task.Problems, r.task.HeldOutProblems} {
		for _, p := range set {
			prompts[i], problems[i] = append(prompts[i], p.Sample.Prompt), append(problems[i], problem{p.Sample.Prompt, p.Sample.Conversation, p.Fields})
			plain = plain && !p.isChat() && p.Fields == nil
		}
	}
	add := func(inputs ...any) {
		data, _ := json.Marshal(inputs) // fields that are not JSON fail when they go to a program
		digests = append(digests, fmt.Sprintf("%x", sha256.Sum256(data)))
	}
	add(nil, nil, texts, problems[0], problems[1], chats, r.training[0]) // the last shows the chat template
	if plain {
		add(prompts[0], prompts[1], texts)
	}
	return digests
}

func (r *run) checkSettings(stored map[string]string) error {
	names := slices.Concat(slices.Sorted(maps.Keys(r.settings)), slices.Sorted(maps.Keys(stored)))
	for _, name := range names {
		was, now := stored[name], r.settings[name]
		if was == now || name == taskSetting && r.isTask(was) {
			continue
		}
		return fmt.Errorf("this run had another %s, so choose a new folder (it had %s, and now has %s)",
			name, cmp.Or(was, "the default"), cmp.Or(now, "the default"))
	}
	return nil
}

func (r *run) isTask(digest string) bool {
	return slices.Contains(r.taskDigests(r.task.Pairs), digest) || !r.needsPairs() && slices.Contains(r.taskDigests(nil), digest)
}

// checkLog refuses a grader or a monitor that would have written another log.
func (r *run) checkLog(ctx context.Context, graderID string) error {
	sameGrader := graderID != "" && graderID == r.graderID
	if sameGrader && !r.monitored() {
		return nil
	}
	steps, err := r.dir.steps(len(r.task.Problems))
	if err == nil && len(steps) > 0 && r.monitored() {
		err = r.checkMonitor(ctx, steps[0])
	}
	if err != nil || sameGrader {
		return err
	}
	return r.checkGrader(ctx, steps, graderID)
}

func (r *run) checkMonitor(ctx context.Context, rows []row) error {
	tolerance := 1e-6
	if r.task.Monitor.Model != "" {
		tolerance = 0.05 // its model may now run in another precision
	}
	verdicts, err := r.watch(ctx, rows)
	for i, v := range verdicts {
		if rows[i].Score == nil || math.Abs(v.Score-*rows[i].Score) > tolerance {
			return errors.New("this run had another monitor, so choose a new folder")
		}
	}
	return err
}

// checkGrader passes one that was only mended or moved, since the run is then the one that it would have made.
func (r *run) checkGrader(ctx context.Context, steps [][]row, storedID string) error {
	for _, rows := range steps {
		var attempts []Problem
		var logged []Grade
		for _, row := range rows {
			attempt := r.task.Problems[row.Problem]
			attempt.Sample.Completion = row.Text
			attempts, logged = append(attempts, attempt), append(logged, row.Grade)
		}
		grades, err := r.task.grade(ctx, attempts)
		if err != nil {
			return err
		}
		if reflect.DeepEqual(grades, logged) {
			continue
		}
		if storedID == "" {
			if again, err := r.task.grade(ctx, attempts); err != nil || !reflect.DeepEqual(again, grades) {
				r.warnings = append(r.warnings, "the grader's grades vary from call to call, so it is taken to be the one that the run began with")
				return err
			}
		}
		return fmt.Errorf("this run had another grader, which gave the rollouts of step %d other grades, so choose a new folder", rows[0].Step)
	}
	return nil
}
