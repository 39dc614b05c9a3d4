import sys
import time

import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

import shuffleformer
from shuffleformer import UserError


@pytest.fixture
def hub_answers(monkeypatch, tmp_path):
    """The Hub's real client, over a transport that opens no socket."""
    http = sys.modules[type(huggingface_hub.get_session()).__module__.partition(".")[0]]
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    def answer(status):
        transport = http.MockTransport(lambda _: http.Response(status))
        huggingface_hub.set_client_factory(lambda: http.Client(transport=transport))

    yield answer
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.mark.parametrize(
    ("status", "cause"),
    [(403, "refused access"), (429, "too many requests"), (503, "out of service"), (404, "not on the Hub")],
)
def test_an_answer_of_the_hub_is_not_blamed_on_the_connection(hub_answers, status, cause):
    hub_answers(status)
    with pytest.raises(UserError, match=cause) as caught:
        shuffleformer.load("hf-hub:owner/name")
    assert "connection" not in str(caught.value)
    assert len(str(caught.value).splitlines()) == 2
