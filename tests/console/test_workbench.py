"""The workbench in Chromium, and its history in Firefox too."""

import json
import os

import pytest
from playwright.async_api import expect

from tests.console.test_browser import browser, page, press  # noqa: F401
from tests.console.test_navigation import new_tab, tab  # noqa: F401

PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True}
WIDTHS = pytest.mark.parametrize("page", [{}, PHONE], indirect=True, ids=["wide", "phone"])
NUMBERS = {"type": "object", "additionalProperties": {"type": "integer"}}
TOOLS = {"tools": [{"name": "any", "inputSchema": {"type": "object"}}, {"name": "count", "inputSchema": NUMBERS}]}


@pytest.fixture
async def use(page):  # noqa: F811
    async def use(button, first, second=""):
        for name, value in (("#first", first), ("#second", second)):
            await page.locator(name).fill(value if isinstance(value, str) else json.dumps(value, indent=2))
        await press(page, button)

    await page.goto(f"{page.base}/workbench")
    return use


@pytest.fixture
def look(page, request):  # noqa: F811
    """The page is never wider than the screen. With SCREENSHOTS set to a folder, a picture is left there."""

    async def look(name):
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        if folder := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=f"{folder}/{name}-{request.node.callspec.id}.png")

    return look


@pytest.mark.parametrize(
    "page", [{}, PHONE, {"java_script_enabled": False}], indirect=True, ids=["wide", "phone", "no-script"]
)
async def test_one_of_several_tools_is_chosen_in_the_page(page, use, look, request):  # noqa: F811
    async def choose(label, option):
        async with page.expect_navigation():
            await page.get_by_label(label).select_option(option)
            if request.node.callspec.id == "no-script":
                await page.get_by_role("button", name="Validate A against B").click()

    await use("Validate A against B", {"n": "one"}, TOOLS)
    await expect(page.get_by_role("alert")).to_have_text("B has several tools. Choose one, and validate again.")
    await expect(page.get_by_role("alert")).to_be_in_viewport()
    await expect(page.get_by_label("Tool in B")).to_be_in_viewport()
    await choose("Tool in B", "count")
    await expect(page.locator("#result")).to_contain_text('"one" is not of type "integer"')
    await look("tools")
    await choose("Tool in B", "any")
    await expect(page.locator("#result")).to_contain_text("as arguments against the inputSchema of any")
    await choose("Check A as", "result")
    await expect(page.locator("#result")).to_contain_text('"content" is a required property')


@WIDTHS
async def test_a_finding_leads_to_its_numbered_line(page, use, look):  # noqa: F811
    key = "😀" * 3 + "far" * 60
    lines = [f'  "k{number}": {number},' for number in range(2, 200)]
    lines[118] = f'  "{key}": "wrong",'
    await use("Validate A against B", "\n".join(["{", *lines, '  "last": 0', "}"]), NUMBERS)
    await page.get_by_role("link", name="line 120, column 190").click()
    area, gutter = page.locator("#first"), page.locator(".gutter pre").first
    await expect(area).to_be_focused()
    await expect(area).to_be_in_viewport(ratio=0.9)
    assert await area.evaluate("(a) => a.value.slice(a.selectionStart, a.selectionEnd)") == '"wrong"'
    await expect(gutter).to_contain_text("120")
    first, top = int((await gutter.inner_text()).split()[0]), (await gutter.bounding_box())["y"]
    text_top, scrolled = await area.evaluate("(a) => [a.getBoundingClientRect().y + 12 - a.scrollTop, a.scrollLeft]")
    assert top == pytest.approx(text_top + (first - 1) * 20, abs=1)
    assert scrolled > 500
    await look("finding")
    await page.keyboard.type("1")
    await expect(page.get_by_text("A or B has changed since this result.")).to_be_visible()
    await press(page, "Validate A against B")
    await expect(page.get_by_role("status")).to_contain_text("A fits B.")
    await expect(page.get_by_text("A or B has changed since this result.")).to_be_hidden()


@WIDTHS
async def test_differences_are_exact_labelled_and_in_view(page, use, look, request):  # noqa: F811
    first = r'{"jsonrpc": "2.0", "id": 1, "result": {"C#": 12345678901234567.89, "k": 1, "k": 2, "s": "\ud83d"}}'
    await use("Compare A with B", first, r'{"C#": 12345678901234567.01, "k": 2, "new": [1], "s": "\ud83e"}')
    a, b = ("A", "B") if request.node.callspec.id == "phone" else ("", "")
    rows = [" ".join(text.split()) for text in await page.locator("#result tbody tr").all_inner_texts()]
    assert [row.split() for row in rows] == [
        f"/C# changed {a} 12345678901234567.89 {b} 12345678901234567.01".split(),
        f"/k under an earlier use of a repeated key removed {a} 1".split(),
        f"/new added {b} [ 1 ]".split(),
        rf'/s changed {a} "\ud83d" {b} "\ud83e"'.split(),
    ]
    await expect(page.get_by_text("Ignored: the JSON-RPC envelope")).to_be_in_viewport()
    await look("differences")


@pytest.mark.parametrize("page", [PHONE], indirect=True, ids=["phone"])
async def test_every_kind_of_error_comes_into_view(page, use, look):  # noqa: F811
    alert = page.get_by_role("alert")
    await use("Validate A against B", {"amount": 5}, {"amount": 6})
    await expect(alert).to_contain_text("Expected a tool")
    await expect(alert).to_be_in_viewport(ratio=0.9)
    await look("problem")
    await use("Validate A against B", ["a"] * 225, {"items": {"type": "integer"}})
    await expect(page.get_by_role("heading", name="225 findings")).to_be_in_viewport()
    await expect(page.locator("#result")).to_contain_text("25 more")
    await page.context.clear_cookies()
    await page.get_by_role("button", name="Format").click()
    await expect(alert).to_have_text("You are signed out, so nothing was done.")
    await expect(alert).to_be_in_viewport(ratio=0.9)
    await expect(page.locator("#result")).to_have_count(0)


async def test_back_returns_to_each_step_and_from_another_page(tab):  # noqa: F811
    text = r'{"s":"cut \ud83d"}'

    async def shows(document, said):
        area, outcome = "document.querySelector('#first')", "document.querySelector('#outcome')"
        await tab.until(f"{area}?.value === {json.dumps(document)} && {outcome}.innerText.includes('{said}')")

    await tab.goto(f"{tab.base}/workbench")
    await tab.click("#first")
    await tab.type(text)
    await tab.click("[value=validate]")
    await shows(text, "surrogate")
    await tab.click("[value=format]")
    await shows(formatted := '{\n  "s": "cut \\ud83d"\n}\n', "Formatted")
    await tab.follow("nav a")
    await tab.back()
    await shows(formatted, "Formatted")
    await tab.reload()
    await shows(formatted, "Formatted")
    await tab.evaluate("history.back()")
    await shows(text, "surrogate")
