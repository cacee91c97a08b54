import codecs
import random
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gputide.core.errors import InputError
from gputide.core.text import decode
from reservations.web.borrowers import previews

ACCENTED = "éèàüößñçÅØ€\N{RIGHT SINGLE QUOTATION MARK}"
PLAIN = "abcXYZ019 ,;#=-\t\r\n"
OTHER_SCRIPTS = "жЯ漢字한ع🙂\x1b"
UNICODE_ENCODERS = {
    "UTF-8": lambda text: text.encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16, little-endian": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
in_each_unicode_encoding = pytest.mark.parametrize("encode", UNICODE_ENCODERS.values(), ids=UNICODE_ENCODERS)


def random_texts(alphabet):
    generator = random.Random(0)
    for length in [*range(40), 600, 3000]:
        for _ in range(10):
            yield "".join(generator.choices(alphabet, k=length))


def texts_with_one_accent():
    generator = random.Random(0)
    for text in random_texts(PLAIN):
        position = generator.randint(0, len(text))
        yield text[:position] + generator.choice(ACCENTED) + text[position:]


def test_an_empty_file_is_empty_text():
    assert decode(b"") == ""


@in_each_unicode_encoding
def test_unicode_text_of_any_length_reads_back(encode):
    for text in random_texts(PLAIN + ACCENTED + OTHER_SCRIPTS):
        assert decode(encode(text)) == text


@in_each_unicode_encoding
def test_one_accented_letter_reads_back_from_unicode(encode):
    for text in texts_with_one_accent():
        assert decode(encode(text)) == text


def test_windows_1252_is_never_taken_for_utf_16():
    for text in [*texts_with_one_accent(), "éé", "Größe;Maß", "àèéü"]:
        assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("text", ["Ã©", "§±¶", "# coding: cp1252\né", "É" * 50])
def test_valid_utf_8_is_never_taken_for_windows_1252(text):
    assert decode(text.encode()) == text


def test_bytes_that_fit_no_encoding_are_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        decode(b"\x81\x8d")


@in_each_unicode_encoding
@pytest.mark.parametrize("filler", ["a", "é", "漢", "🙂"])
@pytest.mark.parametrize("character", ["é", "\N{RIGHT DOUBLE QUOTATION MARK}", "🙂"])
def test_a_preview_that_is_cut_inside_a_character_reads_right(monkeypatch, encode, filler, character):
    text = filler * 20 + character + "z" * 20
    data = encode(text)
    output = SimpleNamespace(path="log.txt", size_bytes=len(data))
    for max_bytes in range(8, len(data)):
        monkeypatch.setattr(previews, "_MAX_BYTES", max_bytes)
        preview = previews.of_beginning(output, data)
        assert preview.kind == "text"
        assert text.startswith(preview.text)
        assert len(encode(preview.text)) >= max_bytes


def test_the_library_is_not_imported_until_something_is_decoded():
    program = "import sys, gputide.core.projects.detection, gputide.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "charset_normalizer" not in modules
