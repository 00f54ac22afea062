"""Convert SmolLM2 or SmolLM3 from bf16 safetensors to an f16 GGUF: `to_gguf.py FOLDER OUTPUT`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer, folder, splitter):
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    kinds = dict.fromkeys(vocabulary.values(), gguf.TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        vocabulary[token["content"]] = token["id"]
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[number] for number in sorted(kinds)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def add_tensors(writer, shard, config):
    raw = np.memmap(shard, np.uint8, "r")
    header_end = 8 + int(raw[:8].view("<u8")[0])
    header = json.loads(bytes(raw[8:header_end]))
    header.pop("__metadata__", None)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"
        start, end = entry["data_offsets"]
        halves = np.asarray(raw[header_end + start : header_end + end]).view("<u2")
        tensor = (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if heads := rotary.get(name.split(".")[-2]):  # llama.cpp interleaves the two rotary halves
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        stored = tensor.astype("<f2") if tensor.ndim > 1 else tensor
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)


def convert(folder, output):
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    is_third = config["model_type"] == "smollm3"
    writer = gguf.GGUFWriter(output, "smollm3" if is_third else "llama", use_temp_file=True)
    add_shape(writer, config)
    add_tokenizer(writer, folder, "smaug-bpe" if is_third else "smollm")
    for shard in sorted(folder.glob("*.safetensors")):
        add_tensors(writer, shard, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), sys.argv[2])
