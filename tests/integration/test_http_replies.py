"""What a guest gets back from a web server, and what follows a redirect."""


def test_a_body_that_is_not_text_comes_as_bytes(world):
    out, _ = world.start().run(r"""
        out = [repr(http_post(f"http://open.test:{HTTP}/", body)["body"]) for body in ("é", b"\x89PNG\xff")]
    """)
    assert out == [repr("POST / é"), repr(b"POST / \x89PNG\xff")]


def test_credentials_do_not_follow_a_redirect_to_another_site(world):
    world.start(world.rule("open.test") + world.rule("localhost")).run("""
        own = {"authorization": "mine", "COOKIE": "a=b", "Accept": "text/csv"}
        for place in "/here", f"http://localhost:{HTTP}/there":
            out = http_get(f"http://open.test:{HTTP}/redirect?{place}", headers=own)
    """)
    names = "Authorization", "Cookie", "Accept"
    sent = {path: [headers[name] for name in names] for _, path, headers in world.http.seen}
    assert (sent["/here"], sent["/there"]) == (["mine", "a=b", "text/csv"], [None, None, "text/csv"])


def test_a_compressed_echo_of_a_secret_is_withheld(world):
    out, violations = world.start().run("""
        urls = [f"https://{host}:{HTTPS}/v1/gzipped-headers" for host in ("open.test", "api.test")]
        out = [attempt(lambda: http_get(url)["status"]) for url in urls]
    """)
    assert (out[0], violations) == (200, [])
    assert "compressed its response" in str(out[1])
