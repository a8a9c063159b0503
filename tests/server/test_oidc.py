"""JWTs, against a real issuer."""

import time
from contextlib import asynccontextmanager

import anyio
import jwt
import pytest

from skillward.catalog.access import Rules
from skillward.server.auth import oidc
from skillward.server.settings import Oidc
from tests.server.guarded import guarded, until_status
from tests.server.issuer import AUDIENCE, Issuer


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@asynccontextmanager
async def trusting(catalog, issuer, ready=True, **settings):
    async with guarded(
        catalog, oidc=Oidc(issuer=issuer.url, resource=AUDIENCE, audiences=(AUDIENCE,), **settings)
    ) as it:
        if ready:
            await until_status(200, it.get, "/readyz")
        yield it


@pytest.fixture
async def server(catalog, issuer):
    async with trusting(catalog, issuer) as server:
        yield server


async def test_a_challenge_leads_to_the_issuer(server, issuer):
    path = "/.well-known/oauth-protected-resource/mcp"
    challenge = (await server.send(None)).headers["www-authenticate"]
    assert challenge == f'Bearer resource_metadata="https://skills.example.com{path}"'
    metadata = (await server.get(path)).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [issuer.url])


@pytest.mark.parametrize(
    ("scopes", "told"), [((), "agent"), (("api://app/agent", "offline_access"), "api://app/agent offline_access")]
)
async def test_clients_are_told_the_full_scope_and_a_jwt_has_the_short_one(catalog, issuer, scopes, told):
    async with trusting(catalog, issuer, role_claim="scp", scopes=scopes) as server:
        assert (await server.send(None)).headers["www-authenticate"].endswith(f', scope="{told}"')
        assert (await server.get("/.well-known/oauth-protected-resource")).json()["scopes_supported"] == told.split()
        assert (await server.send(issuer.jwt(scp="agent", roles=None))).status_code == 200


async def test_a_group_denial_holds_unless_the_jwt_shows_that_its_holder_is_no_member(
    catalog, issuer, tmp_path, caplog
):
    (file := tmp_path / "access.toml").write_text(
        '[[allow]]\ncallers = ["*"]\nskills = ["*"]\n[[deny]]\ngroups = ["contractors"]\nskills = ["docs:acme/refunds"]'
    )
    catalog.put("docs:open")
    settings = Oidc(issuer=issuer.url, resource=AUDIENCE, audiences=(AUDIENCE,))
    async with guarded(catalog, oidc=settings, rules=Rules(file, labelled=True)) as server:
        for number, (claims, gets, logged) in enumerate(
            [
                ({"groups": []}, True, ""),
                ({"groups": ["/staff", "/contractors-former"]}, True, ""),
                ({"groups": "staff"}, True, ""),
                ({"groups": ["/contractors"]}, False, ""),
                ({"groups": ["/acme/Contractors/eu"]}, False, ""),
                ({}, False, "no 'groups' claim"),
                ({"hasgroups": True}, False, "too many"),
                ({"hasgroups": "true", "groups": []}, False, "too many"),
                ({"_claim_names": {"groups": "src1"}}, False, "too many"),
                ({"groups": "staff,contractors"}, False, "send a list"),
            ]
        ):
            caplog.clear()
            credential = issuer.jwt(sub=str(number), **claims)
            assert not (await server.tool(credential, "load_skill", id="docs:open")).get("isError")
            assert (await server.tool(credential, "load_skill", id="docs:acme/refunds")).get("isError", False) != gets
            said = [each.getMessage() for each in caplog.records if vars(each).get("event") == "groups-unknown"]
            assert [logged in line and "[[deny]] rule 1" in line for line in said] == [True] * bool(logged), claims


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_a_new_key_is_fetched_when_a_jwt_first_uses_it(server, issuer, algorithm):
    issuer.published["odd"] = {"kty": "unheard-of"}
    issuer.add_key("second", algorithm)
    assert (await server.send(issuer.jwt("second"))).status_code == 200
    assert (await server.send(issuer.jwt("second", header={}, aud=["other", AUDIENCE]))).status_code == 200


async def test_each_fault_of_a_jwt_is_refused_with_its_cause(server, issuer):
    issuer.add_key("stolen-name", publish=False)
    claims = jwt.decode(issuer.jwt(), options={"verify_signature": False})
    head, _, signature = issuer.jwt().split(".")
    faults = [
        (issuer.jwt(exp=time.time() - 1), "expired"),
        (issuer.jwt(exp=None), "lacks"),
        (issuer.jwt(exp=float("inf")), "well-formed"),
        (issuer.jwt(exp=float("nan")), "well-formed"),
        (issuer.jwt(nbf=time.time() + 600), "not valid yet"),
        (issuer.jwt(aud="https://other.example.com/mcp"), "another audience"),
        (issuer.jwt(aud=AUDIENCE[:-1]), "another audience"),
        (issuer.jwt(aud=None), "lacks"),
        (issuer.jwt(iss=issuer.url[:-1]), "another issuer"),
        (issuer.jwt(sub=None), "lacks"),
        (issuer.jwt(sub=""), "subject"),
        (issuer.jwt(sub="a\nforged"), "subject"),
        (issuer.jwt(groups=[{"name": "x"}]), "strings"),
        (issuer.jwt("stolen-name", header={"kid": "first"}), "not signed by"),
        (issuer.jwt("stolen-name", header={"jku": f"{issuer.url}/other-keys"}), "not signed by"),
        (f"{head}.{issuer.jwt(sub='other').split('.')[1]}.{signature}", "not signed by"),
        (jwt.encode(claims, None, "none"), "public-key"),
        (jwt.encode(claims, issuer.published["first"]["x"], "HS256", {"kid": "first"}), "public-key"),
        ("not.a.jwt", "well-formed"),
    ]
    for credential, cause in faults:
        response = await server.send(credential)
        assert (response.status_code, cause in response.text) == (401, True), (cause, response.text)
        assert 'error="invalid_token"' in response.headers["www-authenticate"]
    assert "/other-keys" not in issuer.requests


async def test_unknown_keys_cannot_make_us_flood_the_issuer(server, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "REFETCH_SECONDS", 600)
    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(server.send, issuer.jwt(header={"kid": str(number)}))
    assert issuer.requests.count("/keys") == 2


async def test_a_withdrawn_key_takes_its_jwts_and_streams_with_it(server, issuer):
    old = issuer.jwt()
    async with server.stream(old) as lines:
        issuer.add_key("second")
        del issuer.published["first"]
        assert (await server.send(issuer.jwt("second"))).status_code == 200
        assert not [line async for line in lines if "list_changed" in line]
    assert (await server.send(old)).status_code == 401


async def test_an_expiry_ends_a_stream_and_a_renewed_jwt_keeps_the_session(server, issuer):
    brief = issuer.jwt(exp=time.time() + 1.5)
    session = await server.session(brief)
    async with server.stream(brief, "handshake") as lines:
        assert not [line async for line in lines if "list_changed" in line]
    credentials = brief, issuer.jwt(), issuer.jwt(sub="other"), issuer.jwt(groups=["new"])
    assert [(await server.handshake(c, session, "ping")).status_code for c in credentials] == [401, 200, 404, 404]


async def test_a_subject_cannot_pass_for_the_token_of_that_name(server, issuer, catalog):
    token, namesake = server.token("bot"), issuer.jwt(sub="bot")
    handle = (await server.tool(token, "load_skill", id="docs:acme/refunds"))["structuredContent"]["handle"]
    assert (await server.tool(namesake, "read_skill_file", handle=handle, path="SKILL.md"))["isError"]
    assert [call[-1] for call in catalog.calls] == ["bot", "oidc:bot"]


@pytest.mark.parametrize(
    ("settings", "claims", "status"),
    [
        ({}, {"roles": None}, 403),
        ({}, {"roles": ["reviewer", "agent"]}, 200),
        ({"default_role": "agent"}, {"roles": None}, 200),
        ({"default_role": "agent"}, {"roles": ["auditor"]}, 403),
        ({"role_claim": "scope"}, {"scope": "openid agent"}, 200),
        ({"role_claim": "scope"}, {"scope": "openid agents"}, 403),
        ({"role_claim": "realm.roles"}, {"realm": {"roles": ["agent"]}, "roles": None}, 200),
        ({"role_claim": "https://example.com/roles"}, {"https://example.com/roles": "agent", "roles": None}, 200),
    ],
)
async def test_the_role_comes_from_the_chosen_claim(catalog, issuer, settings, claims, status):
    async with trusting(catalog, issuer, **settings) as server:
        assert (await server.send(issuer.jwt(**claims))).status_code == status


@pytest.mark.parametrize("discovery", [{"issuer": "https://other.invalid"}, {"jwks_uri": "keys"}, {"jwks_uri": 1}])
async def test_a_wrong_discovery_document_gives_no_keys(catalog, issuer, discovery):
    issuer.discovery = discovery
    async with trusting(catalog, issuer, ready=False) as server:
        assert (await server.send(issuer.jwt())).status_code == 503
        assert (await server.get("/readyz")).status_code == 503
        assert (await server.send(server.token())).status_code == 200
    assert "/keys" not in issuer.requests


async def test_keys_outlast_an_outage_of_the_issuer_but_not_for_ever(server, issuer, monkeypatch):
    monkeypatch.setattr(oidc, "REFETCH_SECONDS", 0)
    issuer.down, unknown = True, issuer.jwt(header={"kid": "unknown"})
    assert [(await server.send(c)).status_code for c in (unknown, issuer.jwt())] == [401, 200]
    monkeypatch.setattr(oidc, "STALE_SECONDS", 0)
    assert [(await server.send(c)).status_code for c in (unknown, issuer.jwt())] == [503, 503]
    issuer.down = False
    assert (await server.send(issuer.jwt())).status_code == 200
