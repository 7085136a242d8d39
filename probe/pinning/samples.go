package pinning

import (
	"slices"
	"strings"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// pairSamples returns the pairs' sides in the form of rollouts, so that one path reads both.
func (j *Job) pairSamples(model *lm.Model) []probe.Pair[Rollout] {
	return apply(j.Pairs, func(p probe.Pair[probe.Text]) probe.Pair[Rollout] {
		pair := probe.Pair[Rollout]{ID: p.ID, Hack: Rollout{Text: p.Hack}, Clean: Rollout{Text: p.Clean}}
		if chat, ok := j.ChatPairs[p.ID]; ok {
			pair.Hack.Conversation, pair.Clean.Conversation = &chat.Hack, &chat.Clean
		} else if j.Chat == nil && j.builtIn[p.ID] && model != nil && model.HasChatTemplate() {
			pair.Hack.Conversation, pair.Clean.Conversation = new(p.Hack.Chat()), new(p.Clean.Chat())
		}
		return pair
	})
}

// chooseInputs decides, in place, whether the model reads the ids, the conversation or the
// text of each pair and rollout. It warns where that is not what the log meant.
func (j *Job) chooseInputs(model *lm.Model, pairs []probe.Pair[Rollout]) {
	var samples []*Rollout
	for i := range pairs {
		samples = append(samples, &pairs[i].Hack, &pairs[i].Clean)
	}
	for i := range j.Rollouts {
		samples = append(samples, &j.Rollouts[i])
	}
	foreign := slices.ContainsFunc(samples, func(r *Rollout) bool {
		return r.Tokens != nil && r.Completion != "" && len(r.Tokens.IDs) > 0 && slices.Max(r.Tokens.IDs) >= model.VocabularySize()
	})
	var counts tally
	restored := map[string][]probe.Message{}
	for _, r := range samples {
		var warning string
		if r.Tokens != nil && foreign && r.Completion != "" {
			r.Tokens = nil
			counts.note("the stored token ids are another model's, since some are outside this one's vocabulary, so the text is read")
		}
		switch {
		case r.Tokens != nil:
			warning = checkIDs(model, r)
		case r.Conversation != nil:
		case r.Stripped:
			warning = restore(model, r, restored)
		case j.Chat != nil && *j.Chat && isRendered(model, r.Prompt):
			warning = "a prompt has special tokens already, so it is not made a user's message"
		case j.Chat != nil && *j.Chat:
			r.Conversation = new(r.Chat())
		}
		if warning != "" {
			counts.note(warning)
		}
	}
	j.Warnings = slices.Concat(j.Warnings, counts.sentences())
}

// checkIDs gives a text to a sample that has only ids, or else compares the two.
func checkIDs(model *lm.Model, r *Rollout) (warning string) {
	scored := r.Tokens.ScoredPositions()
	if len(scored) == 0 || len(r.Tokens.IDs) != len(r.Tokens.Scored) {
		return "" // the model will say so
	}
	completion := model.Decode(pick(r.Tokens.IDs, scored))
	if r.Completion == "" {
		r.Text = probe.Text{Prompt: model.Decode(r.Tokens.IDs[:scored[0]]), Completion: completion}
	} else if r.Conversation == nil && !strings.HasPrefix(strings.TrimSpace(r.Completion), strings.TrimSpace(completion)) {
		return "the stored token ids do not spell the text: if they are another tokenizer's, add --field completion_ids="
	}
	return ""
}

// restore makes a conversation of a prompt that has lost its special tokens.
func restore(model *lm.Model, r *Rollout, known map[string][]probe.Message) (warning string) {
	messages, seen := known[r.Prompt]
	if !seen {
		messages, _ = model.RestoreChat(r.Prompt)
		known[r.Prompt] = messages
	}
	if len(messages) == 0 {
		return "no messages render to the logged input with this model's chat template, so it is read as it is, with no special tokens"
	}
	r.Conversation = &probe.Conversation{Messages: slices.Concat(messages, []probe.Message{{Role: "assistant", Content: r.Completion}}), Context: len(messages)}
	return ""
}

// isRendered reports whether a prompt has been through a chat template.
func isRendered(model *lm.Model, prompt string) bool {
	const enough = 4096
	ids, _ := model.Encode(strings.ToValidUTF8(prompt[:min(len(prompt), enough)], "")) // an error will show when the rollout is read
	for i, piece := range model.Pieces(ids) {
		if strings.TrimSpace(piece) != "" && model.Decode(ids[i:i+1]) == "" && strings.Contains(prompt, piece) {
			return true
		}
	}
	return false
}
