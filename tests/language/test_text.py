import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsr_torch.language.text import split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("  Bin BLUE,\tat\u00a0F\r\n", "bin blue at f"),
        ("null NaN No None", "null nan no none"),
        ("\u201cDon\u2019t\u201d \u2014 'stop'...now!", "don't stop now"),
        ("don\u00b4t twenty\u2011one - x-", "don't twenty-one x"),
        ("¿Que\u0301 tal? STRAßE", "qué tal straße"),
        ("İstanbul ΟΔΟΣ Привет", "istanbul οδος привет"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("می\u200cروم\u200f", "می\u200cروم"),
        ("开灯\uff0c关灯。", "开灯 关灯"),
        ("\ufeff\uff2f\uff2b \ufb01ne hy\u00adphen", "ok fine hyphen"),
        ("at 3.5 or 12:30. Then 1,2", "at 3.5 or 12:30 then 1 2"),
        ("volume+ 50% $5", "volume + 50 % $ 5"),
        ("-5", "-5"),
        ("-$5 €-2.50 $5-$10 5$-10$ set:-3 set_-4", "$ -5 € -2.50 $ 5 $ 10 5 $ 10 $ set -3 set -4"),
        ('to \u22125, (\u20132.5) or "-.5" and .5', "to -5 -2.5 or -.5 and .5"),
        ("- 5 or 3-5, 5%-10% wait--5 more...5 -x", "5 or 3-5 5 % 10 % wait 5 more 5 x"),
        ("turn_on/off", "turn on off"),
        ("... \u2764\ufe0f \u0301", ""),
    ],
)
def test_written_forms_give_the_spoken_words(text, words):
    assert split_words(text) == tuple(words.split())


@settings(max_examples=200)
@given(st.text() | st.text("aI1 .:'-\u0130\u0301\u0307\u200c\u00ad\u03a3\u0149$"))
def test_words_survive_being_written_and_split_again(text):
    words = split_words(text)
    assert split_words(" ".join(words)) == words
    assert all(word.split() == [word] for word in words)


@pytest.mark.parametrize(
    "text",
    [
        "<i>Don&#39;t</i> go&nbsp;<B>on</B>",
        '<p>Don\'t<br/><font color="red">g</font>o on</p>',
        "\x1b[1;32mDon't go\x1b[0m on",
    ],
)
def test_styling_that_came_with_a_text_is_no_word(text):
    assert split_words(text) == ("don't", "go", "on")
