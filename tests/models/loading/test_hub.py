"""A half-downloaded model is completed, and a download that fails gives its cause."""

import json
import shutil
import string
import threading

import huggingface_hub
import pytest
import torch
import transformers

from tests.models.loading.families import SQUARE, TEXT, VIT, compute_features, make_processor, save_family
from tests.models.loading.mock_hub import COMMIT, MockHub
from whyood import WhyoodError
from whyood.models.backbone import open_backbone, restore_backbone
from whyood.models.loading.hub import fetch_model
from whyood.models.objects import open_finder, restore_finder
from whyood.models.options import ModelOptions

WORDS = ["cat", "dog"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    model, processor = save_family("vit", root / "vit")
    model.save_pretrained(root / "sharded", max_shard_size="100KB")
    processor.save_pretrained(root / "sharded")
    model.save_pretrained(root / "bare")
    model.config.save_pretrained(root / "pickled")
    torch.save(model.state_dict(), root / "pickled" / "pytorch_model.bin")

    text = TEXT | {"max_position_embeddings": 32}
    config = transformers.OwlViTConfig(text_config=text, vision_config=VIT, projection_dim=32)
    transformers.OwlViTForObjectDetection(config).save_pretrained(root / "owl")
    make_processor("OwlViT", size=SQUARE).save_pretrained(root / "owl")
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = [*letters, "<|startoftext|>", "<|endoftext|>"]
    (root / "owl" / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (root / "owl" / "merges.txt").write_text("#version: 0.2\n")
    return root


@pytest.fixture
def hub(models, tmp_path, monkeypatch):
    """A mock hub that the hub's client is pointed at, with an empty cache and no token."""
    with MockHub(models) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


def download_without(models, name, pattern):
    """Download a model file by file, as transformers does, but for the files that match `pattern`."""
    files = sorted((models / name).iterdir())
    kept = [file.name for file in files if not file.match(pattern)]
    assert len(kept) < len(files)
    for file in kept:
        huggingface_hub.hf_hub_download(f"owner/{name}", file)


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


PARTS = [
    ("vit", "preprocessor_config.json"),
    ("vit", "model.safetensors"),
    ("sharded", "model-00002-*"),
    ("sharded", "model.safetensors.index.json"),
]


@pytest.mark.parametrize(("name", "lacking"), [*PARTS, ("vit", "*"), ("vit", "config.json")])
def test_a_backbone_is_completed_and_then_needs_no_hub(hub, models, name, lacking):
    download_without(models, name, lacking)
    backbone = open_backbone(f"owner/{name}", precision="float32")
    expected = compute_features(open_backbone(models / "vit", precision="float32"))
    torch.testing.assert_close(compute_features(backbone), expected)
    hub.requests.clear()
    assert open_backbone(f"owner/{name}").origin.revision == COMMIT
    assert hub.requests == []


@pytest.mark.parametrize(("name", "lacking"), PARTS)
def test_offline_the_missing_file_is_named(hub, models, monkeypatch, name, lacking):
    download_without(models, name, lacking)
    go_offline(monkeypatch)
    with pytest.raises(WhyoodError, match=f"only partly downloaded.*{lacking}.*HF_HUB_OFFLINE"):
        open_backbone(f"owner/{name}")


def test_offline_a_missing_processor_stops_only_those_who_need_it(hub, models, monkeypatch):
    download_without(models, "vit", "preprocessor_config.json")
    go_offline(monkeypatch)
    with pytest.raises(WhyoodError, match="only partly downloaded"):
        open_backbone("owner/vit", preprocess="size=64")
    state = open_backbone("owner/vit", preprocess="imagenet,size=64").state()
    assert restore_backbone(state, ModelOptions()).network.preprocess.size == (64, 64)


def test_the_hub_is_asked_once_for_a_processor_that_it_lacks(hub):
    with pytest.raises(WhyoodError, match="say how this model's inputs are made"):
        open_backbone("owner/bare")
    hub.requests.clear()
    open_backbone("owner/bare", preprocess="size=64")
    assert hub.requests == []


def test_pickled_weights_are_not_downloaded(hub):
    with pytest.raises(WhyoodError, match=r"has no model\.safetensors.*save it to a folder"):
        fetch_model("owner/pickled")
    assert not [path for path in hub.requests if path.endswith(".bin")]


@pytest.mark.parametrize("lacking", ["vocab.json", "merges.txt", "*[bs].[jt]*", "preprocessor_config.json"])
def test_an_object_model_is_completed(hub, models, monkeypatch, lacking):
    download_without(models, "owl", lacking)
    with monkeypatch.context() as patch:
        go_offline(patch)
        with pytest.raises(WhyoodError, match=r"only partly downloaded.*HF_HUB_OFFLINE"):
            open_finder("owner/owl", WORDS)
    queries = open_finder("owner/owl", WORDS).state()["queries"]
    tokens = transformers.AutoTokenizer.from_pretrained(models / "owl")([f"a photo of a {word}" for word in WORDS])
    model = transformers.OwlViTForObjectDetection.from_pretrained(models / "owl").owlvit.requires_grad_(False)
    torch.testing.assert_close(queries, model.get_text_features(torch.tensor(tokens["input_ids"])).pooler_output)
    assert not torch.allclose(*queries)


def test_names_are_never_read_by_an_empty_tokenizer(models, tmp_path):
    folder = shutil.copytree(models / "owl", tmp_path / "owl")
    finder = open_finder(str(folder), WORDS)
    for name in ("vocab.json", "merges.txt"):
        (folder / name).unlink()
    with pytest.raises(WhyoodError, match="lacks its tokenizer"):
        open_finder(str(folder), WORDS)
    transformers.CLIPTokenizer().save_pretrained(folder)
    with pytest.raises(WhyoodError, match=r"tokenizer of .* is empty"):
        open_finder(str(folder), WORDS)
    assert restore_finder(finder.state()).cache_key == finder.cache_key


def test_detections_from_other_queries_have_a_cache_of_their_own(models):
    finder = open_finder(str(models / "owl"), WORDS)
    finder_key = finder.cache_key
    finder._queries = finder._queries[[0, 0]]
    assert finder.cache_key != finder_key


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((401, "GatedRepo"), "it is gated; ask for access at .*/owner/vit, then log in with `hf auth login`"),
        ((403, "GatedRepo"), "it is gated, and your account has no access yet"),
        ((401, "RepoNotFound"), "it is private or doesn't exist.*HF_TOKEN"),
        ((404, "RepoNotFound"), "it is private or doesn't exist.*HF_TOKEN"),
        ((404, "RevisionNotFound"), "no longer has the revision"),
        ((401, "BadToken"), "doesn't accept your token"),
        ((403, None), "check that your token may read this model"),
        ((503, None), "answers with status 503"),
    ],
)
@pytest.mark.parametrize("lacking", ["*", "model.safetensors", "preprocessor_config.json"])
def test_a_refusal_gives_its_cause(hub, models, refusal, message, lacking):
    download_without(models, "vit", lacking)
    hub.refusal = refusal
    with pytest.raises(WhyoodError, match=message) as raised:
        open_backbone("owner/vit")
    assert "network" not in str(raised.value)


def test_a_timeout_that_means_never_still_downloads(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert (fetch_model("owner/sharded")[0] / "config.json").is_file()
    assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT == 10**9
