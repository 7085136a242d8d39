"""Stores what Python's tokenizers does, for the tests to compare with.

With no argument it writes cases.json and hub.json. With OUT [TEXTS.json] it
writes a file too large to keep: every code point in several contexts, or else
the texts in a JSON array. Check that one with

    ASSAY_TEST_DOWNLOAD=1 go test ./internal/tokenizer -run TestPublished -sweep OUT
"""

import json
import sys
import zlib
from array import array
from base64 import b64encode
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]
HERE = Path(__file__).parent
HUB = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2",
       "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
TEXTS = [
    "",
    " ",
    "Hello, world!! It's 12345.6 -- DON'T, we'Ll; it'\u017f x_y",
    "  def f(x):\r\n\treturn x  \n\n \n",
    "<s>a <s> b</s><s>  <mask>  c<mask>d<m> cat cats CAT \u2581x",
    "Größe İı ΟΔΟΣ é e\u0301 ﬁ ² ½ Ⅷ ٣٤ Å\u212b 한\u1112\u1161\u11ab 中文。かな",
    "a\u0085b\u00a0c\u180ed\u200be\u2028f\u3000g\x1c\x00\x7f\ufeff\ufffd\ue000\u00ad",
    "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f कि क\u093c\u0958 \U0010ffff",
    # Newer than some of Python's tables, or than Go's.
    "a\u1c89b\U00010d40c\U0002ebf0d\U00011de0e\u2e4f\u32ff\ua7cb \U00011935\U00011930 a\u1df6\u0323",
    # What x/text normalises otherwise.
    "a" + "\u0301\u0323" * 17 + " \U00010061\u0301",
]
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "Qwen": QWEN,
    "Llama 3": QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|"),
    "cases and marks": r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[\p{P}\p{S}]+|\p{Han}",
    "nested class": r" ?[^(\s|[.,!?…。])]+",
    "shorthands": r"\w+|\d|[^\W\h]|\P{L}{2}|\s+$",
    "empty matches": r"l*",
}
BYTES = [f"<0x{b:02X}>" for b in range(256)]


def step(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def byte_level(prefix: bool = False, regex: bool = True) -> Json:
    return step("ByteLevel", add_prefix_space=prefix, use_regex=regex, trim_offsets=True)


def metaspace(scheme: str, cut: bool) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=cut)


def bert(accents: bool | None = None, lower: bool = True) -> Json:
    return step("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=accents, lowercase=lower)


def precompiled(replacements: dict[str, str]) -> Json:
    """SentencePiece's table, with a block of 256 units for each node of its trie."""
    keys = [key.encode() for key in replacements]
    nodes = sorted({key[:n] for key in keys for n in range(len(key) + 1)})
    units, texts = array("I", [0] * 256 * (len(nodes) + 1)), b""
    for i, node in enumerate(nodes):
        children = 256 * (i + 1)
        at = 256 * (nodes.index(node[:-1]) + 1) ^ node[-1] if node else 0
        units[at] = (at ^ children) << 10 | (node in keys) << 8 | (node[-1] if node else 0)
        if node in keys:
            units[children] = 1 << 31 | len(texts)
            texts += replacements[node.decode()].encode() + b"\0"
    return step("Precompiled", precompiled_charsmap=b64encode(array("I", [4 * len(units)]).tobytes() + units.tobytes() + texts).decode())


def added(content: str, *flags: str) -> Json:
    every = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"id": 0, "content": content, **{flag: flag in flags for flag in every}}


def template(*tokens: str, **ids: int) -> Json:
    single = [{"Sequence" if t == "A" else "SpecialToken": {"id": t, "type_id": 0}} for t in tokens]
    special = {t: {"id": t, "ids": [i], "tokens": [t]} for t, i in ids.items()}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=special)


def trained(words: pre_tokenizers.PreTokenizer, size: int, first: list[str], **settings: Any) -> Json:
    tok = Tokenizer(models.BPE())
    tok.pre_tokenizer = words
    tok.train_from_iterator(TEXTS[:6], trainers.BpeTrainer(vocab_size=size, special_tokens=first, show_progress=False, **settings))
    return dict(json.loads(tok.to_str())["model"])


def transparent() -> dict[str, Json]:
    """Pipelines for a model whose decoded ids are the words themselves, each followed by ¦."""
    pre = {f"pattern: {name}": split({"Regex": regex}) for name, regex in PATTERNS.items()}
    for behavior in ("Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"):
        pre |= {f"{behavior}, invert {i}": split({"String": " "}, behavior, i) for i in (False, True)}
    pre |= {kind: step(kind) for kind in ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "Punctuation")}
    pre |= {f"Digits, individual {i}": step("Digits", individual_digits=i) for i in (False, True)}
    pre |= {"ByteLevel with a prefix": byte_level(prefix=True), "Metaspace": metaspace("always", True)}
    norm = {kind: step(kind) for kind in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents")}
    norm |= {"uncased BERT": bert(), "cased BERT": bert(lower=False), "BERT with accents": bert(accents=False)}
    norm |= {"Strip": step("Strip", strip_left=True, strip_right=True)}
    norm |= {"Replace": step("Replace", pattern={"Regex": r"\s{2,}"}, content="$0")}
    cases = {name: {"pre_tokenizer": p} for name, p in pre.items()} | {name: {"normalizer": n} for name, n in norm.items()}
    tokens = [added("<s>", "rstrip"), added("<mask>", "lstrip"), added("<m"), added("<m>"), added("  ")]
    extra: Json = {"normalizer": step("Lowercase"), "added_tokens": [*tokens, added("Cat", "normalized", "single_word")]}
    return {name: {"model": "transparent", **c} for name, c in (cases | {"added tokens": extra}).items()}


def whole() -> dict[str, Json]:
    marks = [added(t, "special") for t in ("<s>", "</s>")]
    unmark = step("Replace", pattern={"String": "▁"}, content=" ")
    llama2: Json = {
        "model": "pieces", "added_tokens": marks, "post_processor": template("bos", "A", bos=1),
        "decoder": step("Sequence", decoders=[unmark, step("ByteFallback"), step("Fuse"), step("Strip", content=" ", start=1, stop=0)]),
    }  # fmt: skip
    mark = step("Sequence", normalizers=[step("Prepend", prepend="▁"), step("Replace", pattern={"String": " "}, content="▁")])
    gpt2: Json = {"model": "bytes", "added_tokens": [*marks, added("ö\u00dfe")], "pre_tokenizer": byte_level(), "decoder": byte_level()}
    return {
        "Llama 2": llama2 | {"normalizer": mark},
        "Llama 2, normalised marks": llama2 | {"normalizer": mark, "added_tokens": [added("<s>", "normalized")]},
        "Llama 2 with Metaspace": llama2 | {"pre_tokenizer": metaspace("first", False)},
        "fused unknowns": llama2 | {"model": "fused", "pre_tokenizer": metaspace("always", True), "decoder": metaspace("always", True)},
        "word endings": {"model": "endings", "pre_tokenizer": step("Whitespace"), "decoder": step("BPEDecoder", suffix="</w>")},
        "no decoder, no unknown token": {"model": "bytes", "pre_tokenizer": step("WhitespaceSplit")},
        "RoBERTa": gpt2 | {"post_processor": step("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2],
                                                  trim_offsets=True, add_prefix_space=False)},
        "Llama 3": gpt2 | {
            "model": "whole words",
            "pre_tokenizer": step("Sequence", pretokenizers=[split({"Regex": PATTERNS["Llama 3"]}), byte_level(regex=False)]),
            "post_processor": step("Sequence", processors=[byte_level(), template("bos", "A", bos=1)]),
        },
        "XLM-R": {
            "model": "unigram", "added_tokens": marks, "decoder": metaspace("always", True),
            "normalizer": precompiled({"ﬁ": "fi", "e\u0301": "é", "²": "2", "\u00ad": "", "\u00a0": " ", "\u0323": "."}),
            "pre_tokenizer": step("Sequence", pretokenizers=[step("WhitespaceSplit"), metaspace("always", True)]),
        },
        "Unigram with bytes": llama2 | {"model": "unigram bytes", "pre_tokenizer": metaspace("first", False)},
        "BERT": {
            "model": "wordpiece", "added_tokens": marks, "normalizer": bert(), "pre_tokenizer": step("BertPreTokenizer"),
            "post_processor": step("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
            "decoder": step("WordPiece", prefix="##", cleanup=True),
        },
    }  # fmt: skip


def all_models() -> dict[str, Json]:
    first, alphabet = ["<unk>", "<s>", "</s>"], pre_tokenizers.ByteLevel.alphabet()
    raw = trained(pre_tokenizers.ByteLevel(add_prefix_space=False), 290, first, initial_alphabet=alphabet)
    pieces: Json = trained(pre_tokenizers.Metaspace(split=False), 370, first + BYTES) | {"unk_token": "<unk>", "fuse_unk": True}
    endings = trained(pre_tokenizers.Whitespace(), 150, first, continuing_subword_prefix="##", end_of_word_suffix="</w>")
    words = trained(pre_tokenizers.BertPreTokenizer(), 130, first, continuing_subword_prefix="##")["vocab"]
    scored = [[t, -1 - zlib.crc32(t.encode()) % 8] for t in pieces["vocab"] if t not in BYTES]
    return {
        "unigram": step("Unigram", vocab=scored, unk_id=0),
        "unigram bytes": step("Unigram", vocab=scored + [[t, 0] for t in BYTES], unk_id=0, byte_fallback=True),
        "transparent": step("BPE", vocab={t: i for i, t in enumerate(BYTES)}, merges=[], byte_fallback=True, end_of_word_suffix="¦"),
        "bytes": raw,
        "whole words": raw | {"vocab": raw["vocab"] | {"Ġreturn": len(raw["vocab"]), "123": len(raw["vocab"]) + 1}, "ignore_merges": True},
        "pieces": pieces | {"byte_fallback": True, "merges": [" ".join(pair) for pair in pieces["merges"]]},
        "fused": pieces,
        "endings": endings | {"unk_token": "<unk>"},
        "wordpiece": step("WordPiece", vocab=words, unk_token="<unk>", continuing_subword_prefix="##", max_input_chars_per_word=5),
    }


def assemble(pipeline: Json, known: dict[str, Json]) -> Json:
    shown = {"decoder": step("ByteFallback")} if pipeline["model"] == "transparent" else {}
    return pipeline | shown | {"model": known[pipeline["model"]]}


def checksums(tok: Tokenizer, texts: list[str]) -> list[int]:
    tok.no_padding()
    tok.no_truncation()
    return [zlib.crc32(array("I", tok.encode_batch_fast([text])[0].ids)) for text in texts]


def hub_cases(texts: list[str]) -> list[Json]:
    return [{"name": n, "checksums": checksums(Tokenizer.from_file(hf_hub_download(n, "tokenizer.json")), texts)} for n in HUB]


def sweep(texts: list[str], known: dict[str, Json]) -> list[Json]:
    qwen = {"model": "transparent", "normalizer": step("NFC"), "pre_tokenizer": split({"Regex": QWEN})}
    file = assemble(qwen, known)
    return [*hub_cases(texts), {"name": "Qwen's words", "file": file, "checksums": checksums(Tokenizer.from_str(json.dumps(file)), texts)}]


def write(path: Path, **parts: Any) -> None:
    path.write_text(json.dumps(parts, ensure_ascii=False, separators=(",", ":")).replace('{"name"', '\n{"name"') + "\n")


def main() -> None:
    known = all_models()
    if sys.argv[1:]:
        chars = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
        every = ["".join(f"e{c}\u0323 {c}1'{c}x\n" for c in chars[i : i + 64]) for i in range(0, len(chars), 64)]
        texts = json.loads(Path(sys.argv[2]).read_text()) if sys.argv[2:] else every
        write(Path(sys.argv[1]), texts=texts, cases=sweep(texts, known))
        return
    cases = []
    for name, pipeline in (transparent() | whole()).items():
        file = assemble(pipeline, known)
        tok = Tokenizer.from_str(json.dumps(file))
        ids = [tok.encode(text).ids for text in TEXTS]
        case: Json = {"name": name, "file": file | {"model": pipeline["model"]}, "decoded": tok.decode_batch(ids)}
        if pipeline["model"] != "transparent" or "added_tokens" in pipeline:
            case |= {"ids": ids, "reversed": tok.decode_batch([row[::-1] for row in ids])}
        cases.append(case)
    write(HERE / "cases.json", texts=TEXTS, models=known, cases=cases)
    write(HERE / "hub.json", texts=TEXTS, cases=hub_cases(TEXTS))


if __name__ == "__main__":
    main()
