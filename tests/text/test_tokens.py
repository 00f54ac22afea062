import argparse
import base64
import inspect
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.text.tokens import count_tokens


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("The agent reads the file, makes a small change and then runs the tests again. " * 50, 3.7, 5.2),
        (inspect.getsource(argparse), 3.3, 5),
        ("智能体先读取文件，然后修改代码并运行测试。" * 50, 0.8, 1.5),
        ("エージェントはファイルを読み、テストを実行します。" * 50, 0.8, 1.5),
        ("Агент читает файл и запускает тесты. " * 50, 2, 3.5),
        (base64.b64encode(random.Random(0).randbytes(3000)).decode(), 1.2, 2),
    ],
    ids=["English", "Python", "Chinese", "Japanese", "Russian", "base64"],
)
def test_characters_for_each_token(text, least, most):
    assert least <= len(text) / count_tokens(text) <= most


@given(st.text(st.characters(exclude_categories=())), st.text())
def test_any_text_counts_and_more_text_never_counts_less(start, more):
    assert bool(start) <= count_tokens(start) <= count_tokens(start + more)
