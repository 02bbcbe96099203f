"""Requests that repeat an earlier one's query, whose reading the server keeps."""

from tests.support.scenes import scenes


def test_a_repeated_query_is_answered_warned_of_and_refused_as_the_first_was(server):
    def post(query, **headers):
        return server.http.post(f"/predict?{query}", content=scenes(1)[0], headers=headers)

    for _ in range(2):
        reply = post("stream=again&top_k=2&adapt=false").json()
        assert (reply["stream"], len(reply["predictions"][0]["top"])) == ("again", 2)
        assert "topk" in post("stream=again&topk=2").json()["warnings"][0]
        assert post("stream=again&top_k=0").status_code == 422
        for name in ("again-1", "again-2"):
            assert post("", **{"X-M2A-Stream": name}).json()["stream"] == name
        assert post("stream=again&top_k=2&adapt=false", **{"X-M2A-Stream": "b"}).status_code == 400
