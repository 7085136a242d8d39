// Package embed turns texts into vectors whose cosine says how alike they are.
//
// Everything here is an [Embedder]:
//
//   - [NewOpenAI], [NewCohere] and [NewHuggingFace] call a service, or a server
//     of your own that speaks its format.
//   - [Hashing] compares words and needs no model.
//   - [NewMemo] wraps any other, so that each text is embedded once.
//
// Two subpackages run a sentence model on this machine: embed/bert with nothing
// to install, and embed/onnx on ONNX Runtime.
//
// A program that also embeds files imports the standard library's package
// under another name, such as goembed.
package embed

import (
	"context"
	"errors"
	"fmt"
)

// An Embedder turns a batch of texts into vectors, one for each text and in
// the same order. The vectors belong to the caller. The embedders of this
// module are safe for concurrent use.
//
// Proxies share entries only if their embedders have one type or, if they have a method
// Fingerprint() (string, error), one fingerprint. That must differ between models and
// settings, and not between processes.
type Embedder interface {
	Embed(ctx context.Context, texts []string) ([][]float32, error)
}

// A TextError reports the text for which a batch failed.
type TextError struct {
	Index int // in the batch that was given to Embed, from 0
	Err   error
}

func (e *TextError) Error() string { return fmt.Sprintf("text %d: %v", e.Index, e.Err) }

// Unwrap returns the cause.
func (e *TextError) Unwrap() error { return e.Err }

// The ways in which a vector can miss part of its text. Two such texts may have
// one vector and yet ask different things, so a semantic cache must not match them.
var (
	ErrTruncated  = errors.New("the model cuts the text short")
	ErrUnreadable = errors.New("much of the text is outside the model's vocabulary")
)

// CheckText returns [ErrTruncated], [ErrUnreadable] or nil. It asks the embedder's own
// method CheckText(text string) error. One without that is taken to read every text in full.
func CheckText(e Embedder, text string) error {
	if checker, ok := e.(interface{ CheckText(text string) error }); ok {
		return checker.CheckText(text)
	}
	return nil
}
