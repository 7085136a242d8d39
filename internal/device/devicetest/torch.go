package devicetest

// TorchBF16 is how far PyTorch's bf16 features lie from its fp32 ones, which a
// device's must not exceed. The keys are folders of internal/testdata, and the
// values relative L2 errors over all rollouts, from bench/reference/pinning.py.
var TorchBF16 = map[string]struct{ Grad, Act float64 }{
	"pinning/qwen3": {0.0261, 0.0049}, "pinning/qwen2": {0.0341, 0.0102}, "pinning/llama": {0.0311, 0.0125}, "pinning/gpt2": {0.0194, 0.0034},
}
