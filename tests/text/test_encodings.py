from contextlib import suppress
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benthic.text import lines
from benthic.text.encodings import decode, is_binary
from benthic.text.replace import EditError, replace

SAMPLES = {
    "gbk": ["# 配置文件\nname = '测试'\n", "用户id不能为空", "你好，世界 " * 3000],
    "cp932": ["こんにちは", "// 設定ファイル\n"],
    "cp1252": ["Größe: 5 €", "“quoted”", "L'été dernier, nous étions à la campagne chez ma grand-mère."],
    "big5": ["這是一個繁體中文的測試檔案"],
    "euc_kr": ["안녕하세요 이것은 한국어 파일 입니다"],
    "euc_jp": ["これは日本語のファイルです"],
    "cp1251": ["Привет, мир", "Это простой текст"],
    "cp1250": ["Zażółć gęślą jaźń"],
    "utf-16-le": ["plain\n", "héllo 你好\n"],
    "utf-16-be": ["plain\n"],
    "utf-32": ["你好"],
}


@pytest.mark.parametrize(
    ("encoding", "text"), [(e, t) for e, texts in SAMPLES.items() for t in texts], ids=lambda v: v[:12]
)
def test_a_sentence_is_decoded(encoding, text):
    decoded = decode(text.encode(encoding))
    assert (decoded.text, decoded.sure) == (text, True)


def test_bytes_that_do_not_fit_say_so():
    decoded = decode("text".encode("utf-16") + b"\0")
    assert not decoded.sure and "unclear" in decoded.note


PARAGRAPHS = {
    "cp1250": "Soubor nelze otevřít, protože adresář neexistuje. Zkontrolujte prosím přístupová práva a "
    "volné místo. Změny budou uloženy později, až se spojení obnoví a uživatel přihlásí.",
    "cp1254": "Dosya açılamadı çünkü dizin bulunamadı. Lütfen erişim haklarını ve boş alanı denetleyin. "
    "Değişiklikler bağlantı kurulduğunda ve kullanıcı giriş yaptığında kaydedilecek.",
    "cp1255": "לא ניתן לפתוח את הקובץ כי התיקייה אינה קיימת. נא לבדוק את הנתיב ואת ההרשאות.",
    "koi8_r": "Не удалось открыть файл, потому что каталог не существует. Проверьте путь и права.",
    "cp874": "ไม่สามารถเปิดแฟ้มได้ เนื่องจากไม่พบโฟลเดอร์ กรุณาตรวจสอบเส้นทางและสิทธิ์การเข้าถึง",
    "cp1252": "id;name\n1;José\n2;Müller\n3;Søren\n4;François\n5;Niccolò\n6;João\n" + "7;25°C £5\n" * 50,
    "utf-16-le": "无法打开文件，因为目录不存在。请检查路径和访问权限，然后再试一次。\n",
    "utf-16-be": "ファイルを開けません。パスとアクセス権を確認してください。\n",
}


@pytest.mark.parametrize("encoding", PARAGRAPHS)
def test_a_paragraph_is_decoded_surely(encoding):
    data = PARAGRAPHS[encoding].encode(encoding)
    decoded = decode(data)
    assert (decoded.text, decoded.sure, is_binary(data)) == (PARAGRAPHS[encoding], True, False)


@given(st.binary(max_size=40))
def test_an_edit_keeps_the_bytes_around_it_whatever_is_guessed(data):
    with suppress(EditError):
        assert replace(b"<old>\n" + data, "<old>", "<new>")[0] == b"<new>\n" + data


@given(st.binary(max_size=40))
def test_any_bytes_can_be_decoded(data):
    decoded = decode(data)
    assert decoded.text.encode() or decoded.bom == data


def test_a_stray_nul_leaves_text_as_text():
    data = "first line of the log\nsecond\0 line, café\nthird line\n".encode()
    assert not is_binary(data) and decode(data).text == data.decode()
    assert is_binary(data + b"\1") and is_binary(data + bytes(8))


def test_binary_is_told_from_wide_text():
    assert (
        is_binary(b"\x7fELF\2\1\1\0\0\0\0\0\0\0\0\0")
        and is_binary(b"text\0more text")
        and is_binary(b"\1\0\2\0\3\0")
    )
    assert not is_binary("text".encode("utf-16-le"))


@given(
    st.text("aé\n\r\f", max_size=30),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(0, 6),
    st.integers(1, 6),
)
def test_a_streamed_window_equals_a_slice(text, encoding, offset, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", 3)
        patch.setattr(lines, "SNIFF_BYTES", 4)
        window = lines.window(lines.blocks(BytesIO(text.encode(encoding))), offset, limit)
    whole = [line.decode() for line in lines.unify(text).encode().splitlines(keepends=True)]
    assert window.text == "".join(whole[offset : offset + limit])
    assert window.total == len(whole) or (window.total is None and len(whole) > offset + limit)


@pytest.mark.parametrize(
    "text",
    [
        "# © 2024 Acme, Köln",
        "price: £5 or €6",
        "café – “déjà vu”",
        "Привет, мир",
        "你好，世界",
        "done ✔ 🎉",
    ],
)
def test_utf8_is_never_taken_for_another_encoding(text):
    whole = f"{text}\n".encode()
    for data in (whole, whole + "…".encode()[:-1], whole + b"caf\xe9\n"):
        assert decode(data).text.startswith(text), data
