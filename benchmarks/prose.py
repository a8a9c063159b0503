"""Markdown that has the make-up of real skills, in four languages. It means nothing.

The shares below follow 798 `SKILL.md` files of five public repositories. In 1,000 characters they have 21 line ends,
14 backticks, 5 double quotes, 0.3 backslashes and 2.6 characters outside ASCII, mostly dashes, arrows and box lines.
Their first 8 KB have about 390 different words, out of 21,000 in all.
"""

import random
from collections.abc import Iterator
from enum import Enum
from itertools import accumulate
from typing import NamedTuple


class Language(NamedTuple):
    title: str
    purpose: str
    """How every description starts, with a place for the skill's number."""
    query: str
    """A search that every description matches, and the one with the number best."""
    common: str
    syllables: str
    """The rarer words are made of these."""
    space: str = " "
    stops: str = ",."


ENGLISH = Language(
    "English",
    "Use for task {}, to check an order and report on it.",
    "check an order, task {}",
    "the to and a for of in with or is when use not if that file on it from this each as be user are by then only all"
    " before step check order report output data list after must name value error page first result change request"
    " review table field format version project source summary section example customer total refund account",
    "al an ar ble ca com con de di en er es fi for ge im in ing ion la le li lo ma men mi mo na ni or pa per po pro ra"
    " re ri ro sa si so sta ta ter ti to tra un va ver",
)
ACCENTED = Language(
    "accented Latin",
    "À utiliser pour la tâche {}, afin de vérifier une commande et d'en rendre compte.",
    "vérifier une commande, tâche {}",
    "de la le et à les des un une pour du en est dans être après avec étape fichier où données vérifier résultat déjà"
    " modèle créer requête commande für über prüfen Größe Änderung también página número configuração não",
    "al an ble ça ché com con de dé di en er fi for ge in la le lè li lo ma men mi mo na ño or pa per po pro ra re ré"
    " ri ro sa si so sta ta té ter ti tion to tra tü va ver",
)
RUSSIAN = Language(
    "Russian",
    "Используйте для задачи {}, чтобы проверить заказ и составить отчёт.",
    "проверить заказ, задача {}",
    "и в не на с для что по если из или к при это как файл каждый после перед шаг только все данные проверить заказ"
    " отчёт ошибка список значение результат запрос таблица версия проект пример клиент сумма возврат счёт",
    "ва ве во вы га да де до ен жи за ка ки ко ла ле ли ло ма ме ми мо на не ни но ный об ов от па пе по при про ра ре"
    " ри ро са се ско сто та те ти то ть че ция",
)
CHINESE = Language(
    "Chinese",
    "用于任务 {}，检查订单并生成报告。",
    "检查订单 任务 {}",
    "的 在 和 是 请 将 使用 如果 文件 每个 然后 或者 数据 检查 订单 报告 步骤 用户 错误 列表 结果 请求 表格 版本"
    " 项目 示例 客户 总额 退款 账户 之前 之后 必须 只有",
    " ".join(
        "安按本比边变标别部参操测查常成程持出处传创存达代单当导到得等地点调定动度端段对多发法方分服复改高格个更工构关管规果合"
        "后化换回机基级集计记加间建交接结解界进据开可空控口库类理力连量流路码面名明模目内能配片品平期启器前清区取权全认入上设"
        "生时实识始式事试收输数说搜索提题条通同统图推外完网为位文务息系显线相项消效写新信行形性修需序选验样页移义引应源运载证"
        "支知执值指制质置中重主注转状资自字组作"
    ),
    space="",
    stops="，。",
)
LANGUAGES = (ENGLISH, ACCENTED, RUSSIAN, CHINESE)


class Marks(Enum):
    """The widest characters that a text has beside its letters. Python stores and encodes each width differently."""

    NONE = ("-", "->", "|--", "[x]")
    TYPOGRAPHIC = ("—", "→", "├──", "✅")
    EMOJI = ("—", "→", "├──", "🚀")


_VOCABULARY = 25_000


class Writer:
    def __init__(self, language: Language, chance: random.Random) -> None:
        self._language, self._chance = language, chance
        self._words, self._names = self._endless(language), self._endless(ENGLISH)

    def _endless(self, language: Language) -> Iterator[str]:
        """Words by Zipf's law: the second is half as frequent as the first, and so on."""
        chance, syllables = self._chance, language.syllables.split()
        lengths = (2, 3, 3, 4) if language.space else (2,)
        words = language.common.split()
        words += ["".join(chance.choices(syllables, k=chance.choice(lengths))) for _ in range(_VOCABULARY)]
        weights = list(accumulate((rank + 2) ** -1.2 for rank in range(len(words))))
        while True:
            yield from chance.choices(words, cum_weights=weights, k=4096)

    def phrase(self, length: int) -> str:
        return self._language.space.join([next(self._words) for _ in range(length)])

    def sentence(self) -> str:
        comma, stop = self._language.stops
        return f"{self.phrase(5).capitalize()}{comma}{self._language.space}{self.phrase(6)}{stop}"

    def section(self, marks: Marks) -> str:
        """A heading and one block, which ends with an empty line."""
        dash, arrow, branch, tick = marks.value
        say, rows = self.phrase, range(self._chance.randint(3, 6))

        def name() -> str:
            return f"{next(self._names)}_{next(self._names)}"

        match self._chance.choices(("text", "list", "steps", "table", "code", "tree"), (8, 9, 4, 3, 7, 1))[0]:
            case "text":
                lines = [f'{self.sentence()} `{name()}` {dash} {say(4)} "{say(2)}". {self.sentence()}', ""]
                lines += [f"{self.sentence()} {self.sentence()}" for _ in rows]
            case "list":
                lines = [f"- **{say(2)}** {dash if row % 3 == 0 else '-'} {say(9)} `{name()}`" for row in rows]
            case "steps":
                lines = [f"{row + 1}. {self.sentence()} {arrow if row % 2 else ''} {say(4)}" for row in rows]
            case "table":
                lines = [f"| {say(1)} | {say(2)} | {tick} |", "|---|---|---|"]
                lines += [f"| `{name()}` | {say(7)} | {say(2)} |" for _ in rows]
            case "code":
                lines = ["```python", f"{name()} = {{", *(f'    "{name()}": {name()},' for _ in rows), "}"]
                lines += [f'print("{say(3)}\\n", {name()})', "```", "", self.sentence()]
            case _:
                lines = ["```", *(f"{branch} {name()}  # {say(4)}" for _ in rows), "```"]
        return "\n".join([f"## {say(3).capitalize()}", "", *lines, "", ""])
