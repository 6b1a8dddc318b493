"""Writes tests/data/tokenizers: small tokenizers, and what the `tokenizers` library makes of text.

texts.json holds the texts. KIND/tokenizer.json is a tokenizer in the style of a published one,
trained on those texts. KIND/expected.json holds the library's results, also for some published
tokenizers, whose own files stay on the hub.
"""

import json
import random
import unicodedata
from itertools import pairwise
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

OUT = Path(__file__).resolve().parents[2] / "tests/data/tokenizers"
PUBLISHED = {
    "published_smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "published_gpt2": "openai-community/gpt2",
    "published_pythia": "EleutherAI/pythia-70m",
}

PROSE = [
    "The weaver threads the weft through the warp, and the cloth grows one row at a time.",
    "She's sure they'll say it isn't ready; I'M told WE'VE waited, and he'd agree you're right.",
    "In 2024 the mill wove 1234567 metres at 3.14159 each: ٣٤٥, ４５６, ½, x², Ⅷ.",
    "Der Weber prüft die Fäden. L'été, le métier à tisser s'arrête. ¿Qué tejió el niño?",
    "Ткач проверяет нити. Ο υφαντής ελέγχει το νήμα.",
    "织工检查每一根线。織り手は糸を確かめる。직공이 실을 살핀다.",
    "النساج يفحص الخيوط. האורג בודק חוטים. बुनकर धागे जाँचता है। ช่างทอตรวจด้าย",
    "Thread 🧵, family 👨\u200d👩\u200d👧, flag 🇳🇴, wave 👋🏽, heart ❤\ufe0f!",
    'def weave(rows):\n    for i in range(10):\n\t\tprint(f"{i:>3}")  # done\r\n\r\n    return\n',
    "if (a[i] <= 0x1F && *p++ != '\\n') { x >>= 2; }  // https://example.org/?q=1&r=2\n\n\n",
]
EDGES = [
    "",
    " ",
    "\n",
    "the",
    " the",
    "  the  weft   ",
    "a" + " " * 37 + "b \n \n\t \n  c",
    "a" * 41 + "." * 19,
    "no\u00a0break \u180e \u2003em\u3000wide\u0085next\u2028line\u200bzero\ufeff\x1c\x0b\x0c",
    "\x00nul\x04\x7f\x1b[0m\ufffd\U0010ffff",
    "e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \ufb01 \u1112\u1161\u11ab \u0958 \ufdfa \u0301",
    "가\u11a7 it'\u017f ▁already ▁▁marked Ġspelled <0x41>",
    "<s>the</s>",
    "<s> [INST] the weft [/INST]</s></s> warp<unk>",
    "<|im_start|>user\nthe weft<|im_end|>\n<|im_start|>assistant\n",
    "<|begin_of_text|>one<|endoftext|> two <|endoftext<|endoftext|>|> <think>three</think>",
    "a \t<left> b <right>\u3000\n c <both>  <both> d <right> <left>",
    "loom heirloom looms loom_ (loom) éloom loom\u0301 loom",
    "<ab<abc><ab> \ufb01n fin ｆｉｎ",
]
# Each aims at one family's pattern or added tokens.
FAMILY_TEXTS = [
    "a…b।c f(a|b) [x].y, z!? (so… 线。线，线、धागे। خيط۔ خيط، ) a\\s^b |  (c)\n.d",
    "+=\n/ camelCase HTTPServer DON'T we'Re ǅa a/b//\n1234 e\u0301E\u0301e 线Ab",
    "<bos><start_of_turn>user\n<b>a</b>\n\n\n\n\t\t\tb   ▁▁▁c<unused1><unused12><end_of_turn>\n",
    "<s><|user|>\n the weft <|end|>\n<|assistant|> warp</s> \n<|tool|> a<|endoftext|> b",
    "a<|extratoken_1|><|extratoken_12|> <|extratoken_13|><|padding|><pad>\n     b\u2000\u2000 c",
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOOM_WORDS = r" ?[^(\s|[.,!?…。，、।۔،])]+"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def random_text(rng: random.Random) -> str:
    """Runs of neighbouring characters, from Unicode 3.2 so that every library knows them."""
    text = ""
    while len(text) < 24:
        start = rng.randrange(rng.choice([0x80, 0x80, 0x800, 0x3400, 0x1D800]))
        run = (chr(start + rng.randrange(16)) for _ in range(rng.randint(1, 4)))
        text += "".join(c for c in run if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs"))
        text += rng.choice(["", "", " ", "  ", "\n", "'s", "7"])
    return text


def train(splitter: Any, alphabet: list[str], reserved: list[str], **options: Any) -> Any:
    """A BPE tokenizer whose vocabulary starts with `reserved`."""
    student = Tokenizer(models.BPE())
    student.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=640, initial_alphabet=alphabet, special_tokens=reserved, show_progress=False
    )
    # Without an alphabet, the later lines are left out so that their characters are unknown.
    corpus = PROSE + EDGES[3:8] * 3 if alphabet else PROSE[:5] + EDGES[3:8] * 3
    student.train_from_iterator(corpus, trainer)
    model = json.loads(student.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    # Tokens that no merge builds tell whether ignore_merges is obeyed.
    kept = merges[:-100] if options.get("ignore_merges") else merges
    return Tokenizer(models.BPE(model["vocab"], kept, **options))


def byte_level(splitter: Any, specials: list[str], **options: Any) -> Any:
    tokenizer = train(splitter, pre.ByteLevel.alphabet(), [], **options)
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def words_then_bytes(pattern: str, behavior: str = "isolated", *, invert: bool = False) -> Any:
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(pattern), behavior, invert=invert), spell])


def byte_pairs(splitter: Any, text: str, specials: list[str]) -> Any:
    """Merges each two neighbouring bytes of `text`, so that a word's wrong end changes the ids."""
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    merges = list(dict.fromkeys(pairwise(spell.pre_tokenize_str(text)[0][0])))
    tokens = specials + sorted(spell.alphabet()) + ["".join(pair) for pair in merges]
    tokenizer = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    return tokenizer


def template(tokenizer: Any, single: str) -> Any:
    names = [name for name in single.split() if name != "$A"]
    ids = [(name, tokenizer.token_to_id(name)) for name in names]
    return processors.TemplateProcessing(single=single, special_tokens=ids)


def sentencepiece(*, byte_fallback: bool = True, fuse_unk: bool = True) -> Any:
    specials = ["<unk>", "<s>", "</s>"]
    tokenizer = train(
        pre.Metaspace(split=False),
        [],
        specials + (BYTE_TOKENS if byte_fallback else []),
        unk_token="<unk>",
        byte_fallback=byte_fallback,
        fuse_unk=fuse_unk,
    )
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = template(tokenizer, "<s> $A")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


def with_every_merge(tokenizer: Any) -> Any:
    """As transformers converts a SentencePiece model: a token is built from any two parts of it."""
    description = json.loads(tokenizer.to_str())
    vocab = description["model"]["vocab"]
    cuts = ((token[:at], token[at:]) for token in vocab for at in range(1, len(token)))
    description["model"]["merges"] = [cut for cut in cuts if all(part in vocab for part in cut)]
    return Tokenizer.from_str(json.dumps(description))


def gpt2() -> Any:
    return byte_level(pre.ByteLevel(add_prefix_space=False), ["<|endoftext|>"])


def smollm2() -> Any:
    steps = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    return byte_level(pre.Sequence(steps), ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])


def llama3() -> Any:
    bos = "<|begin_of_text|>"
    tokenizer = byte_level(words_then_bytes(LLAMA3_WORDS), [bos], ignore_merges=True)
    steps = [processors.ByteLevel(), template(tokenizer, f"{bos} $A")]
    tokenizer.post_processor = processors.Sequence(steps)
    return tokenizer


def qwen() -> Any:
    """Qwen2's, Qwen3's and Qwen3-MoE's."""
    splitter = words_then_bytes(LLAMA3_WORDS.replace("{1,3}", ""))
    tokenizer = byte_level(splitter, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = norm.NFC()
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "</think>")])
    return tokenizer


def llama2() -> Any:
    tokenizer = sentencepiece()
    tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    tokenizer.add_tokens([AddedToken("[INST]", normalized=True)])
    return tokenizer


def mistral() -> Any:
    """Also Mixtral's, whose older copies are like Llama 2's."""
    tokenizer = sentencepiece()
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["[INST]", "[/INST]"])
    return tokenizer


def gemma() -> Any:
    """Gemma 3's. Those of Gemma 1 and 2 have fewer added tokens."""
    tokenizer = with_every_merge(sentencepiece())
    tokenizer.normalizer = norm.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<bos>", "<start_of_turn>", "<end_of_turn>"])
    runs = ["\n", "\n\n", "\n\n\n", "\t", "\t\t", "▁▁", "▁▁▁▁"]
    plain = [*runs, "<b>", "</b>", "<unused1>", "<unused12>"]
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in plain])
    tokenizer.post_processor = template(tokenizer, "<bos> $A")
    return tokenizer


def phi3() -> Any:
    tokenizer = with_every_merge(sentencepiece())
    tokenizer.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    roles = ["<|user|>", "<|assistant|>", "<|end|>"]
    tokenizer.add_special_tokens(["<|endoftext|>", *(AddedToken(r, rstrip=True) for r in roles)])
    tokenizer.add_tokens([AddedToken("</s>", rstrip=True, normalized=False)])
    tokenizer.post_processor = template(tokenizer, "$A")
    return tokenizer


def phi4_mini() -> Any:
    splitter = words_then_bytes(O200K_WORDS, "removed", invert=True)
    tokenizer = byte_pairs(splitter, FAMILY_TEXTS[1] + PROSE[1], ["<|endoftext|>"])
    roles = ["<|user|>", "<|assistant|>", "<|end|>"]
    tokenizer.add_special_tokens([AddedToken(role, rstrip=True) for role in roles])
    tokenizer.add_tokens([AddedToken("<|tool|>", rstrip=True, normalized=False)])
    return tokenizer


def gptj() -> Any:
    tokenizer = gpt2()
    tokenizer.add_tokens([AddedToken(f"<|extratoken_{n}|>", normalized=True) for n in (1, 12)])
    return tokenizer


def gpt_neox() -> Any:
    tokenizer = gpt2()
    tokenizer.normalizer = norm.NFC()
    tokenizer.add_special_tokens(["<|padding|>"])
    tokenizer.add_tokens([AddedToken(" " * n, normalized=True) for n in (24, 4, 3, 2)])
    return tokenizer


def bloom() -> Any:
    specials = ["<unk>", "<s>", "</s>", "<pad>"]
    return byte_pairs(words_then_bytes(BLOOM_WORDS), FAMILY_TEXTS[0] + PROSE[9], specials)


def added_token_flags() -> Any:
    tokenizer = byte_level(pre.Sequence([pre.Digits(), pre.ByteLevel(add_prefix_space=True)]), [])
    tokenizer.normalizer = norm.NFKC()
    tokenizer.add_special_tokens([AddedToken("<both>", lstrip=True, rstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("loom", single_word=True, normalized=False),
            AddedToken("\ufb01n", normalized=True),
            *["<ab", "<abc>", "   ", "织工"],
        ]
    )
    return tokenizer


def fused_unknowns() -> Any:
    tokenizer = sentencepiece(byte_fallback=False)
    tokenizer.normalizer = norm.Sequence([norm.NFD(), norm.Replace(Regex(r"\s{3,}"), "  ")])
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="always")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="always")
    tokenizer.post_processor = template(tokenizer, "<s> $A </s>")
    return tokenizer


def split_behaviors() -> Any:
    tokenizer = sentencepiece(byte_fallback=False, fuse_unk=False)
    tokenizer.normalizer = norm.NFKD()
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex(r"[^,\n]+"), "removed", invert=True),
            pre.Split("h", "merged_with_previous"),
            pre.Split("r", "merged_with_next"),
            pre.Split(Regex("[a.]"), "contiguous"),
            pre.Metaspace(prepend_scheme="never", split=False),
        ]
    )
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="never")
    return tokenizer


KINDS = [
    *(gpt2, smollm2, llama3, qwen, llama2, mistral),
    *(gemma, phi3, phi4_mini, gptj, gpt_neox, bloom),
    *(added_token_flags, fused_unknowns, split_behaviors),
]


def case(tokenizer: Any, text: str) -> dict[str, Any]:
    """`decoded` is left out where it equals the text, and `skipped` where it equals `decoded`."""
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    result = {"ids": ids}
    decoded = tokenizer.decode(ids, skip_special_tokens=False)
    skipped = tokenizer.decode(ids, skip_special_tokens=True)
    if decoded != text:
        result["decoded"] = decoded
    if skipped != decoded:
        result["skipped"] = skipped
    return result


def expected(tokenizer: Any, texts: list[str]) -> dict[str, Any]:
    # Random ids cut characters apart. Byte tokens are left out: the library discards the good
    # characters in a run of them that has a bad byte, which a stream cannot do.
    vocab = sorted(id_ for token, id_ in tokenizer.get_vocab().items() if token not in BYTE_TOKENS)
    noise = random.Random(1).choices(vocab[:1000], k=200)
    return {
        "vocab_size": vocab[-1] + 1,
        "first_with_special_tokens": tokenizer.encode(texts[0]).ids,
        "noise": {"ids": noise, "decoded": tokenizer.decode(noise, skip_special_tokens=False)},
        "cases": [case(tokenizer, text) for text in texts],
    }


def write(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n", encoding="utf-8")


def main() -> None:
    rng = random.Random(0)
    texts = PROSE + EDGES + [random_text(rng) for _ in range(30)] + FAMILY_TEXTS
    write(OUT / "texts.json", texts)
    for kind in KINDS:
        description = json.loads(kind().to_str())
        if kind in (gpt2, llama2):  # Published when a merge was still written as one string.
            description["model"]["merges"] = [" ".join(m) for m in description["model"]["merges"]]
        write(OUT / kind.__name__ / "tokenizer.json", description)
        tokenizer = Tokenizer.from_str(json.dumps(description))
        write(OUT / kind.__name__ / "expected.json", expected(tokenizer, texts))
    for folder, model in PUBLISHED.items():
        write(OUT / folder / "expected.json", expected(Tokenizer.from_pretrained(model), texts))


if __name__ == "__main__":
    main()
