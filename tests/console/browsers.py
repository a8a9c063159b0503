"""Chromium and Firefox behind one small interface, for what each browser does in its own way.

Playwright drives only its own build of Firefox, so the stock one is driven over WebDriver BiDi. Clicks and keys are
real input in both: a browser restores only what a person changed.
"""

import asyncio
import itertools
import json
import subprocess
from contextlib import asynccontextmanager, suppress

from playwright.async_api import Error as PlaywrightError, async_playwright
from websockets.asyncio.client import connect

from tests.support.processes import free_port, listening, require

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Under remote control Firefox turns most of its own traffic off. These are the rest.
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.update.enabled": False,
}


class BidiError(Exception):
    pass


class Tab:
    """An engine gives `goto`, `evaluate`, `press_at` and `type`."""

    async def until(self, expression):
        """Its value, once that is true on a page that has loaded."""
        async with asyncio.timeout(60):
            while True:
                with suppress(BidiError, PlaywrightError):  # A page is being replaced.
                    if value := await self.evaluate(f"document.readyState === 'complete' && ({expression})"):
                        return value
                await asyncio.sleep(0.02)

    async def text(self, selector):
        return " ".join((await self.until(f"document.querySelector({json.dumps(selector)})?.innerText")).split())

    async def ticked(self):
        return await self.evaluate("[...document.querySelectorAll('[aria-label]:checked')].map((e) => e.ariaLabel)")

    async def middle_of(self, selector):
        return await self.until(
            f"((e) => {{ e.scrollIntoView({{block: 'center'}}); const r = e.getClientRects()[0];"
            f"return [r.x + r.width / 2, r.y + r.height / 2] }})(document.querySelector({json.dumps(selector)}))"
        )

    async def click(self, selector, times=1):
        await self.press_at(await self.middle_of(selector), times)

    @asynccontextmanager
    async def leaving(self):
        """The block ends once another page, or the same one anew, is shown."""
        await self.evaluate("(window.left = true, addEventListener('pagehide', () => delete window.left), 0)")
        yield
        await self.until("!window.left")

    async def follow(self, selector, times=1):
        async with self.leaving():
            await self.click(selector, times)

    async def back(self):
        async with self.leaving():
            await self.evaluate("setTimeout(() => history.back())")

    async def reload(self):
        async with self.leaving():
            await self.evaluate("setTimeout(() => location.reload())")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.goto, self.evaluate, self.type, self._mouse = page.goto, page.evaluate, page.keyboard.type, page.mouse

    async def press_at(self, point, times):
        await self._mouse.click(*point, click_count=times)


class FirefoxTab(Tab):
    def __init__(self, send, context):
        self._send, self._context = send, context

    async def goto(self, url):
        await self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def evaluate(self, expression):
        expression, target = f"JSON.stringify(({expression}) ?? null)", {"context": self._context}
        answer = await self._send("script.evaluate", expression=expression, target=target, awaitPromise=False)
        if answer["type"] != "success":
            raise BidiError(answer["exceptionDetails"]["text"])
        return json.loads(answer["result"]["value"])

    async def press_at(self, point, times):
        move = {"type": "pointerMove", "x": round(point[0]), "y": round(point[1])}
        await self._act("pointer", [move, *[{"type": f"pointer{way}", "button": 0} for way in ("Down", "Up")] * times])

    async def type(self, text):
        await self._act("key", [{"type": f"key{way}", "value": key} for key in text for way in ("Down", "Up")])

    async def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        await self._send("input.performActions", context=self._context, actions=[source])


@asynccontextmanager
async def launched_chromium():
    program = require("chromium")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=QUIET) as browser,
    ):
        yield browser


@asynccontextmanager
async def chromium(_folder):
    """Yields a function that opens a tab with no cookies or storage."""

    @asynccontextmanager
    async def new_tab():
        async with await browser.new_context(ignore_https_errors=True) as context:
            yield ChromiumTab(await context.new_page())

    async with launched_chromium() as browser:
        yield new_tab


@asynccontextmanager
async def firefox(folder):
    """The same."""

    async def send(method, **params):
        await socket.send(json.dumps({"id": (number := next(numbers)), "method": method, "params": params}))
        while (answer := json.loads(await socket.recv())).get("id") != number:
            pass
        if answer["type"] == "error":
            raise BidiError(answer["message"])
        return answer["result"]

    @asynccontextmanager
    async def new_tab():
        user = await send("browser.createUserContext")
        try:
            yield FirefoxTab(send, (await send("browsingContext.create", type="tab", **user))["context"])
        finally:
            await send("browser.removeUserContext", **user)

    numbers, port = itertools.count(), free_port()
    settings = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _QUIET_FIREFOX.items())
    (folder / "user.js").write_text("".join(settings))
    command = [require("firefox-esr"), "--headless", "--profile", folder, "--remote-debugging-port", port]
    with listening(command, port, env={"HOME": str(folder)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        async with connect(f"ws://127.0.0.1:{port}/session", proxy=None, ping_interval=None, open_timeout=90) as socket:
            await send("session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}})
            yield new_tab
