import base64
import hashlib
import json
import uuid

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from warmline.text.tokens import MOST_CHARACTERS, estimate, estimate_value, fits, remembering

NOISE = hashlib.shake_128(b"warmline").digest(1200)


def drawn_from(alphabet):
    return "".join(alphabet[byte % len(alphabet)] for byte in NOISE)


def letters(first, last):
    return drawn_from([chr(code) for code in range(first, last + 1)])


def block(first):
    return "".join(chr(first + byte * 40) for byte in NOISE[:300])


# Each text with its count under o200k_base.
ORDINARY = {
    "english": (91, "The train leaves at noon, and we should be at the station a little before that. " * 5),
    "json": (
        481,
        json.dumps([{"id": n, "user_name": "Ada", "tags": ["new"], "paid": None} for n in range(20)]),
    ),
    "code": (90, "def total(items):\n    return sum(item.price for item in items if item.paid)\n\n" * 5),
    "numbers": (778, " ".join(str(byte**5 / 7) for byte in NOISE[:99])),
    "hex": (1348, NOISE.hex()),
    "uuids": (1126, " ".join(str(uuid.UUID(bytes=NOISE[n : n + 16])) for n in range(0, 800, 16))),
    "base64": (1081, base64.b64encode(NOISE).decode()),
}
HARD = {
    "base32": (1253, base64.b32encode(NOISE).decode()),
    "base85": (1113, base64.b85encode(NOISE).decode()),
    "letters": (628, drawn_from("abcdefghijklmnopqrstuvwxyz")),
    "genes": (619, drawn_from("ACGT")),
    "space": (581, drawn_from(" \t\r\n")),
    "newlines": (63, "\n" * 999),
    "indent": (9, " " * 999),
    "chinese": (27, "火车中午出发。我们应该提前一点到车站。别忘了带上护照和雨伞。"),
    "traditional": (30, "火車中午出發。我們應該提前一點到車站。別忘了帶上護照和雨傘。"),
    "japanese": (23, "電車は正午に出発しますので、少し早めに駅へ行きましょう。"),
    "korean": (20, "기차는 정오에 출발하니 조금 일찍 역에 도착해야 합니다."),
    "rare_han": (569, block(0x4E00)),
    "rare_hangul": (647, block(0xAC00)),
    "russian": (17, "Поезд отправляется в полдень, поэтому нам нужно прийти немного раньше."),
    "arabic": (18, "يغادر القطار عند الظهر ويجب نكون في المحطة قبل ذلك بقليل"),
    "hindi": (18, "ट्रेन दोपहर को निकलती है और हमें थोड़ा पहले स्टेशन पहुँचना चाहिए"),
    "thai": (21, "รถไฟออกตอนเที่ยง เราควรไปถึงสถานีก่อนเวลาเล็กน้อย"),
    "finnish": (20, "Juna lähtee keskipäivällä, joten meidän pitäisi olla asemalla vähän aikaisemmin."),
    "random_cyrillic": (900, letters(0x430, 0x44F)),
    "random_greek": (952, letters(0x3B1, 0x3C9)),
    "greek_capitals": (1185, letters(0x391, 0x3A1)),
    "random_armenian": (1425, letters(0x531, 0x556)),
    "random_hebrew": (858, letters(0x5D0, 0x5EA)),
    "random_arabic": (1132, letters(0x621, 0x64A)),
    "random_devanagari": (1595, letters(0x900, 0x97F)),
    "random_tamil": (1777, letters(0xB85, 0xBB9)),
    "random_thai": (1300, letters(0xE01, 0xE2E)),
    "random_myanmar": (1803, letters(0x1000, 0x109F)),
    "random_accents": (1679, letters(0x100, 0x17F)),
    "spaced_thaana": (3599, " ".join(letters(0x780, 0x7A5))),
    "spaced_symbols": (2662, " ".join(letters(0x2200, 0x22FF))),
    "manx": (28, "Ta'n traen faagail ec munlaa, as lhisagh shin ve ec y stashoon beggan roish shen"),
    "ossetian": (48, "Алы адӕймагӕн дӕр ис бар цардмӕ, сӕрибардзинадмӕ ӕмӕ ӕдасдзинадмӕ"),  # noqa: RUF001
    "pointed_hebrew": (37, "הַפְּגִישָׁה נִדְחֲתָה לְיוֹם שִׁשִּׁי"),
    "emoji": (189, "🙂🚂🧳🇫🇮👩‍👩‍👧🫠" * 9),
}


@pytest.mark.parametrize("kind", ORDINARY | HARD)
def test_no_kind_of_text_is_undercounted(kind):
    count, text = (ORDINARY | HARD)[kind]
    assert estimate(text) >= count


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_text_is_counted_closely(kind):
    count, text = ORDINARY[kind]
    assert estimate(text) <= 1.3 * count


@pytest.mark.parametrize("kind", ["chinese", "japanese", "russian", "arabic", "hindi", "thai", "finnish"])
def test_prose_in_other_languages_is_not_counted_much_more_than_twice(kind):
    count, text = HARD[kind]
    assert estimate(text) <= 2.3 * count


def test_only_the_empty_text_is_free():
    assert estimate("") == 0
    assert all(estimate(chr(code)) >= 1 for code in (*range(0x3100), 0xD800, 0x10FFFF))


def test_a_string_counts_as_it_is_and_anything_else_as_compact_json():
    assert estimate_value('say "hi"\n') == estimate('say "hi"\n')
    assert estimate_value({"a": [1, None, "é"]}) == estimate('{"a":[1,null,"é"]}')


@pytest.mark.parametrize("unit", [" ", "\n", "-", "e", "7", "é", " \n"])
def test_fits_agrees_with_the_estimate_on_the_cheapest_texts(unit):
    text = unit * 70_000
    assert estimate(text) * MOST_CHARACTERS >= len(text)
    assert fits(text, estimate(text))
    assert not fits(text, estimate(text) - 1)


FRAGMENTS = ["\n", "\r\n", "\r", "\n\n\n", " ", "\t", ".", '"}', "42", "Word", "é", "kila mtu ana haki yake"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
@example("Done.\n\r\n \n\nkila mtu ana\nhaki yake mwenyewe\n")
@example("A line that is longer than a chunk, and then some. " * 1400 + "\nEnd.")
def test_remembering_changes_no_estimate(text):
    drafts = [text, text + "\n" + text, text[1:], text]
    expected = [estimate(draft) for draft in drafts]
    with remembering():
        assert [estimate(draft) for draft in drafts] == expected
