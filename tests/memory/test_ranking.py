from datetime import date, datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from benthic.memory.index import LocalModels, SessionIndex
from benthic.memory.index._query import Query

SENTENCES = [
    "我下周要去北京出差",
    "东京的北边有很多山",
    "我喜欢用Python写爬虫程序",
    "我家养了一只猫",
    "数据库迁移失败了，需要回滚",
    "来週は京都へ旅行に行きます",
    "東京都に住んでいます",
    "毎朝コーヒーを飲みます",
    "すしがだいすきです",
    "서울에서 회의가 있습니다",
    "ฉันชอบกินข้าวผัด",
    "We bought two kayaks",
    "Meet me at the Café Müller",
    "Rename parseHttpHeader and max_retry_count",
    "I write C++ at work",
    "Plan C is the fallback",
    "To be or not to be",
    "Ship it 🚀",
    "Встреча в Москве",
    "Reverted 9f3c2ab41d07e6b5a8c1f0e2d3b4a5968778695a, see 77e01bc",
    "It died with ECONNREFUSED in src/billing/tax_rules.py",
    "Upgrade PostgreSQL to 16.4",
    "Room 164 is free",
]


@pytest.fixture(scope="module", params=["one thread", "a thread each"])
def sentences(request, tmp_path_factory):
    index = SessionIndex(tmp_path_factory.mktemp("index"))
    for text in SENTENCES:
        index.add("ann", "t" if request.param == "one thread" else text, [text])
    return index


@pytest.fixture
def index(tmp_path):
    return SessionIndex(tmp_path)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("北京", "北京出差"),
        ("python", "Python写"),
        ("ＰＹＴＨＯＮ爬虫", "Python写"),
        ("猫", "一只猫"),
        ("我的猫叫什么？", "一只猫"),
        ("数据库为什么要回滚", "迁移"),
        ("京都の旅行", "京都へ"),
        ("東京", "東京都"),
        ("ｺｰﾋｰ", "コーヒー"),
        ("すし", "すし"),
        ("서울", "서울에서"),
        ("ข้าวผัด", "ข้าวผัด"),
        ("What did we buy?", "bought"),
        ("kayaking", "kayaks"),
        ("cafe muller", "Café"),
        ("http header", "parseHttpHeader"),
        ("parsehttpheader", "parseHttpHeader"),
        ("retry", "max_retry_count"),
        ("c++", "C++"),
        ("not to be", "To be"),
        ("🚀", "🚀"),
        ("москве", "Москве"),
        ("9f3c2ab", "Reverted"),
        ("9F3C2AB41D07E6B5A8", "Reverted"),
        ("77e01bc5d2aa90", "Reverted"),
        ("ECONNREF", "It died"),
        ("tax_ru", "It died"),
        ("tax_rules.py", "It died"),
        ("maxRetry", "max_retry_count"),
        ("postgres", "PostgreSQL"),
        ("16.4", "PostgreSQL"),
        ('"kayaks" AND (NOT* -', "kayaks"),
    ],
)
def test_the_best_hit(sentences, query, expected):
    assert expected in sentences.search("ann", query)[0].text


@pytest.mark.parametrize("query", ["9f3c2ac", "9f3", "kaya", "planet", "Did we discuss giraffes?"])
def test_what_is_not_a_match(tmp_path, query):
    index = SessionIndex(tmp_path)
    index.add("ann", "t", ["We discussed the plan for our kayaks in 9f3c2ab41d"])
    assert index.search("ann", query) == []


def test_other_forms_of_a_word_are_found_in_any_language(index):
    forms = {
        "часовой пояс": "Ошибка из-за часового пояса",
        "Häuser": "Das Haus ist verkauft",
        "chevaux": "Il a vendu son cheval",
        "cantar": "Ayer cantamos en la plaza",
        "configurações": "Mudei a configuração",
        "gatti": "Il gatto dorme",
        "boeken": "Ik heb het boek gelezen",
        "bilarna": "Vi köpte en bil i går",
        "talossa": "Ostimme talon",
        "kitaplar": "Kitabı okudum",
        "książki": "Czytam książkę",
        "άνθρωποι": "Ένας άνθρωπος ήρθε",
        "المكتبات": "ذهبت إلى مكتبة",
        "लड़कों": "लड़का आया",
    }
    for text in forms.values():
        index.add("ann", text, [text])
    found = {query: [hit.text for hit in index.search("ann", query)] for query in forms}
    assert found == {query: [text] for query, text in forms.items()}


def test_an_exact_identifier_comes_before_a_longer_one_and_before_its_parts(index):
    ranked = ["Set max_retry now", "Set max_retry_delay now", "Set retry to the max now"]
    for text in ranked:
        index.add("ann", text, [text])
    assert [hit.text for hit in index.search("ann", "max_retry")] == ranked


def test_the_users_turn_comes_before_a_long_reply_unless_the_query_asks_for_the_reply(index):
    advice = "Keep your backups encrypted, and test that you can restore them. " * 3
    filler = "There is a lot more that could be said about this in general. " * 40
    for thread, turn in enumerate(["Our backups run at 02:30", "Hello there", "Rename the branch"]):
        reply = filler if thread else advice + filler
        index.add("ann", str(thread), [HumanMessage(turn), AIMessage(reply)])
    assert [hit.role for hit in index.search("ann", "When are my backups?")] == ["user", "assistant"]
    assert index.search("ann", "What did you say about backups?")[0].role == "assistant"
    assert [hit.role for hit in index.search("ann", "encrypted")] == ["assistant", "user"]


def test_words_that_are_close_together_in_a_long_message_count_more(index):
    filler = "and so on " * 100
    index.add("ann", "together", [f"disk full {filler} {filler}"])
    index.add("ann", "apart", [f"disk {filler} {filler} full"])
    assert index.search("ann", "disk full")[0].thread_id == "together"


def test_a_date_finds_nothing_on_a_subject_that_was_never_discussed(index):
    said = ["We discussed lunch last week", "我们上周吃了面"]
    index.add("ann", "t", said, at=datetime.now() - timedelta(days=7))
    for query in ("giraffes last week", "What did we discuss about giraffes last week?", "上周 长颈鹿"):
        assert index.search("ann", query) == []
    for query in ("last week", "What did we work on last week?", "我们上周讨论了什么"):
        assert len(index.search("ann", query)) == 2


def test_chinese_is_ranked_by_how_much_a_message_is_about_the_word(index):
    ranked = [
        "北京很大，我爱北京",
        "我去过北京",
        "昨天开会讨论了很多事情，其中有人顺便提到了北京的天气和交通",
        "南京很热",
    ]
    for text in ranked:
        index.add("ann", text, [text])
    assert [hit.text for hit in index.search("ann", "北京")] == ranked


def test_an_answer_is_found_by_its_question_but_stays_below_it(index):
    index.add(
        "ann", "t", ["Hello", "Nice day", "Which editor do you use?", "Helix, mostly", "Good", "Bye", "Ciao"]
    )
    assert [hit.text for hit in index.search("ann", "editor")][:2] == [
        "Which editor do you use?",
        "Helix, mostly",
    ]


def test_a_message_between_matches_is_not_the_best_hit(index):
    index.add("ann", "t", ["Hello", "Any apples?", "Perhaps", "Or pears"])
    assert index.search("ann", "apples pears")[0].text != "Perhaps"


def test_a_named_speaker_comes_first(index):
    for name in ("Ines", "Omar"):
        index.add("ann", name, [HumanMessage("I adopted a dog", name=name)])
    for name in ("Ines", "Omar"):
        assert index.search("ann", f"What did {name} adopt?")[0].name == name
        assert [hit.name for hit in index.search("ann", name)] == [name]


def test_an_agents_name_does_not_hide_a_word(index):
    index.add("ann", "1", ["research on whales"])
    index.add("ann", "2", [AIMessage("songs of whales", name="research_agent")])
    assert index.search("ann", "whale research")[0].thread_id == "1"


def test_a_date_in_the_query_counts(index):
    for month in (3, 6, 9):
        index.add("ann", str(month), ["We planned the release"], at=datetime(2023, month, 10))
    index.add("ann", "recent", ["Lunch"], at=datetime.now() - timedelta(days=1))
    for query in ("release in June", "release, 10 June 2023", "2023-06 release", "2023年6月 release"):
        assert index.search("ann", query)[0].thread_id == "6"
    assert [hit.thread_id for hit in index.search("ann", "What did we discuss yesterday?")] == ["recent"]


@pytest.mark.parametrize("query", ["May I march on?", "port 8080", "30 February 2023", "v12023"])
def test_what_is_not_a_date(query):
    assert Query(query).periods(range(2023, 2024), date(2024, 1, 1)) == []


def test_the_excerpt_of_a_long_message_shows_the_match(index):
    filler = "filler " * 900
    index.add("ann", "t", [filler.join(["", "a striped zebra ", "9f3c2ab41d ", "пояса ", ""])])
    for query, shown in {"zebras": "zebra", "9f3c2ab": "9f3c2ab41d", "пояс": "пояса"}.items():
        [hit] = index.search("ann", query)
        assert shown in hit.excerpt and len(hit.excerpt) <= 400 < len(hit.text)


@pytest.fixture(scope="module")
def models():
    return LocalModels()


class TestLocalModels:
    """These download two MiniLM models, once."""

    def test_finds_by_meaning_whenever_a_message_was_added(self, models, where):
        plain, index = SessionIndex(where), SessionIndex(where, models=models)
        plain.add("ann", "pet", [HumanMessage("Our puppy chewed the sofa", id="1")])
        index.add("ann", "food", ["I can't eat peanuts"])
        index.add("ann", "work", ["The invoice is overdue " * 500])
        index.add("bob", "his", ["dog"])
        assert plain.search("ann", "dog") == []
        assert index.search("ann", "dog")[0].thread_id == "pet"
        assert index.search("ann", "allergies")[0].thread_id == "food"
        plain.add("ann", "pet", [HumanMessage("I play the cello", id="1")])
        assert index.search("ann", "musical instrument")[0].thread_id == "pet"

    def test_other_scripts_rank_as_without_models(self, models, index, tmp_path):
        index.add("ann", "t", SENTENCES)
        assert SessionIndex(tmp_path, models=models).search("ann", "北京") == index.search("ann", "北京")

    def test_the_reranker_gives_the_scores_on_its_model_card(self, models):
        passages = [
            "Berlin had a population of 3,520,031 registered inhabitants"
            " in an area of 891.82 square kilometers.",
            "Berlin is well known for its museums.",
        ]
        scores = models._rerank("How many people live in Berlin?", passages)
        assert scores.tolist() == pytest.approx([8.607, -4.320], abs=0.01)

    def test_a_missing_folder_is_not_taken_for_a_name_to_download(self, tmp_path):
        with pytest.raises(NotADirectoryError, match="no model folder"):
            LocalModels(tmp_path / "minilm")
