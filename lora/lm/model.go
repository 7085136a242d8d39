// Package lm runs a causal language model with a two-block adapter on it: to
// probe it, to sample from it, and to take the adapter's gradients. It reads
// Hugging Face models of the families that docs/reference/models.md lists, and gives
// PyTorch's values.
//
//	model, err := lm.Load(ctx, "Qwen/Qwen3-4B", lm.Options{})
//	adapter, err := lora.Load("run/first_hack.safetensors", model.Layers())
//	p := probe.New(model.With(adapter))
//
// [Adapted.Reader] reads the residual stream too, with or without an adapter,
// and [Adapted.Steer] adds to it.
//
// On the CPU, results are the same bit for bit with any number of threads, and
// a sequence's do not depend on what else is in the call.
package lm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/chat"
	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/hub"
	"github.com/assay/assay/internal/tokenizer"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm/internal/engine"
	"github.com/assay/assay/lora/lm/internal/family"
)

// A Device is where a model runs, if not on the CPU: see package lora/cuda. It
// serves one call at a time, and other models' calls wait. Its methods are String and Close.
type Device = device.Handle

// Precision is the type in which weights are held. A GPU also multiplies in it,
// as does a processor with fast bf16 products. Other processors multiply in fp32.
type Precision string

// The precisions. The zero value, or "auto", takes the device's best that is fine enough for the model.
const (
	FP32 Precision = "fp32"
	BF16 Precision = "bf16"
	Int8 Precision = "int8" // for the blocks' products, on amd64 processors; it gives no gradients
)

// Options configure [Load]. The zero value runs on all the CPU's cores.
type Options struct {
	Device    *Device // nil means the CPU
	Threads   int     // of the CPU; 0 means all cores
	Precision Precision

	// ActivationBytes bounds what a forward pass keeps for the backward pass.
	// The layers that do not fit are computed twice, which changes no result.
	// 0 means the device's default: 2 GiB on the CPU. It shrinks if memory is short.
	ActivationBytes int64

	// Memory caps the bytes that the whole process uses, with those on a GPU. 0 means
	// what the device has. Reading [probe.Act] goes block by block if the model does
	// not fit. Until Close, a cap also lowers the limit of Go's collector.
	Memory int64

	// Tokenizer is a tokenizer.json to use instead of the model's own.
	Tokenizer string

	// Progress, if set, is told of each download, in bytes. The total is −1 if unknown.
	Progress func(done, total int)
}

// A Model is a language model and its tokenizer. It is safe for concurrent
// use, and runs one call at a time, so a callback must not run the model.
type Model struct {
	name     string // as given to Load
	revision string
	warnings []string
	config   family.Config

	tokenizer     *tokenizer.Tokenizer
	tokenizerPath string
	textDigest    string            // how the files beside tokenizer.json change the ids; mostly empty
	named         map[string]string // the special tokens, such as eos_token

	// The chat templates are compiled at first use, so that one that we refuse
	// does not keep a model from plain text. Either may be nil.
	standardChat, toolChat func() (*chat.Template, error)

	files   *weightFiles
	tensors map[string]checkpoint.Tensor // by their names in transformers
	digest  func() ([]byte, error)       // of all the model's files

	device    *Device // whose lock also guards the network and closed
	precision Precision
	network   *engine.Network
	closed    bool
	checked   *lora.Adapter // the last adapter that passed checkEmbeddings
}

// Load opens a model's folder, or fetches it by its name on the Hugging Face
// Hub into the cache that Python uses. It checks the config, the tokenizer and
// every tensor's name and shape, but the weights are read at first use, so
// that mistakes show before the long work. The files stay open until Close.
//
// A family of models, or a setting that changes the mathematics, that is not
// implemented is an [errors.ErrUnsupported].
func Load(ctx context.Context, nameOrFolder string, opts Options) (*Model, error) {
	m := &Model{name: nameOrFolder}
	if err := m.chooseDevice(opts); err != nil {
		return nil, err
	}
	repo, err := hub.Open(nameOrFolder, hub.Options{Progress: opts.Progress})
	if err != nil {
		return nil, err
	}
	configPath, err := m.loadConfig(ctx, repo)
	if err != nil {
		return nil, err
	}
	if err := m.loadText(ctx, repo, opts); err != nil {
		return nil, err
	}
	if m.files, err = openWeights(ctx, repo); err != nil {
		return nil, err
	}
	var warnings []string
	if m.tensors, warnings, err = m.files.match(&m.config); err == nil {
		m.digest, err = m.files.newDigest([]string{configPath, m.tokenizerPath}, m.textDigest)
	}
	if err != nil {
		return nil, errors.Join(err, m.files.close())
	}
	m.revision = repo.Commit()
	m.warnings = slices.Concat(m.config.Warnings, m.warnings, warnings)
	m.choosePrecision(opts.Precision)

	d := device.Of(m.device)
	limits := d.Limits()
	limits.Bytes = cmp.Or(opts.ActivationBytes, limits.Bytes)
	m.network = engine.New(&m.config.Architecture, engine.Options{
		Device: d, OnHost: opts.Device == nil, Limits: limits, Memory: opts.Memory, DType: dtypes[m.precision], Int8: m.precision == Int8,
		Tensors: m.tensors, CheckFiles: m.files.unchanged,
	})
	return m, nil
}

// loadConfig reads config.json, and generation_config.json if there is one. It returns the first one's path.
func (m *Model) loadConfig(ctx context.Context, repo *hub.Repo) (string, error) {
	path, err := readFile(ctx, repo, "config.json", m.config.Read)
	if err != nil {
		return "", err
	}
	// Like transformers, go on without it.
	_, err = readFile(ctx, repo, "generation_config.json", m.config.ReadGeneration)
	if errors.Is(err, hub.ErrNotCached) || err != nil && !errors.Is(err, fs.ErrNotExist) {
		m.warnings = append(m.warnings, fmt.Sprintf("config.json gives the stop tokens, since generation_config.json cannot be read: %v", err))
	}
	return path, ctx.Err()
}

var dtypes = map[Precision]device.DType{FP32: device.Float32, BF16: device.BFloat16, Int8: device.Float32}

// chooseDevice also checks the options.
func (m *Model) chooseDevice(opts Options) error {
	if opts.ActivationBytes < 0 {
		return fmt.Errorf("ActivationBytes is %d, want a size or 0", opts.ActivationBytes)
	}
	if opts.Memory < 0 {
		return fmt.Errorf("the cap on memory is %d, want a size or 0", opts.Memory)
	}
	m.device = opts.Device
	if m.device == nil {
		d, err := cpu.New(opts.Threads)
		if err != nil {
			return err
		}
		m.device = device.NewHandle(d)
	}
	d := device.Of(m.device)
	switch dtype, named := dtypes[opts.Precision]; {
	case d == nil:
		return device.ErrNoDevice
	case !named && cmp.Or(opts.Precision, "auto") != "auto":
		return fmt.Errorf("precision %q: want auto, fp32, bf16 or int8", opts.Precision)
	case named && !slices.Contains(d.Precisions(), dtype), opts.Precision == Int8 && !device.MultipliesInt8(d):
		return fmt.Errorf("precision %s is %w on %s: use fp32, which reads bf16 weights too", opts.Precision, family.ErrUnsupported, d)
	}
	return nil
}

func (m *Model) choosePrecision(asked Precision) {
	prefersBF16 := device.Of(m.device).Precisions()[0] == device.BFloat16 && !m.config.NeedsFP32
	switch _, named := dtypes[asked]; {
	case named:
		m.precision = asked
	case prefersBF16:
		m.precision = BF16
	default:
		m.precision = FP32
	}
	if m.precision != FP32 && m.config.NeedsFP32 {
		m.warnings = append(m.warnings, string(m.precision)+" is too coarse for this family's published weights, and their features may be far off: use fp32")
	}
}

var errNotLoaded = errors.New("there is no model: get one from lm.Load")

// loaded tells a model from a nil or zero one.
func (m *Model) loaded() bool { return m != nil && m.tokenizer != nil }

// Close releases the model's files and memory, once a running call has ended.
func (m *Model) Close() error {
	if !m.loaded() {
		return nil
	}
	release, err := device.Acquire(context.Background(), m.device)
	if err != nil {
		return err
	}
	defer release()
	if m.closed {
		return nil
	}
	m.closed = true
	m.network.Close()
	return m.files.close()
}

// Layers lists the layers that an adapter can be put on, in the model's own
// order and by their names in transformers.
func (m *Model) Layers() []lora.Layer { return m.config.Layers() }

// Warnings names what Load found odd in the model's files, and went on with.
func (m *Model) Warnings() []string { return slices.Clone(m.warnings) }

// Revision returns the Hub's commit that the files came from, or "" for a folder.
func (m *Model) Revision() string { return m.revision }

// ContextLength returns the most tokens that a sequence may have.
func (m *Model) ContextLength() int { return m.config.Context }

// VocabularySize returns how many token ids the model has logits for.
func (m *Model) VocabularySize() int { return m.config.Vocabulary }

// EndTokens returns the ids that end a completion: the eos_token_id of
// generation_config.json, or else of config.json.
func (m *Model) EndTokens() []int { return slices.Clone(m.config.EOS) }

// Backend says where and in which precision the model runs, such as
// "cpu (avx2, 8 threads), fp32".
func (m *Model) Backend() string { return fmt.Sprintf("%s, %s", m.device, m.precision) }

// tensor returns a parameter by its name in transformers, or in its files. A tied head is the embedding.
func (m *Model) tensor(name string) (checkpoint.Tensor, bool) {
	name = m.config.Rename(name)
	t, ok := m.tensors[name]
	if !ok && name == m.config.Head+".weight" {
		t, ok = m.tensors[m.config.Embedding+".weight"]
	}
	return t, ok
}

func (m *Model) checkBlock(block int) error {
	if n := len(m.config.Blocks); block < 0 || block >= n {
		return fmt.Errorf("there is no block %d: the model has %d, counted from 0", block, n)
	}
	return nil
}

func (m *Model) checkTokens(tokens []int) error {
	if len(tokens) == 0 {
		return errors.New("no tokens")
	}
	if len(tokens) > m.config.Context {
		return m.tooLong()
	}
	if i := slices.IndexFunc(tokens, func(id int) bool { return id < 0 || id >= m.config.Vocabulary }); i >= 0 {
		return fmt.Errorf("token %d is outside the model's vocabulary of %d: is the tokenizer another model's?", tokens[i], m.config.Vocabulary)
	}
	return nil
}
