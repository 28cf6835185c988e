import argparse
import logging
import os
import subprocess
from collections import defaultdict
from datetime import datetime

import numpy as np
import pytest
import safetensors.torch
import torch

import networks
from networks.architectures.histoformer import Histoformer
from networks.architectures.unet import UNetConfig
from tests.helpers import SMALL_NETWORKS, save, shared, small, small_removeweather

IMAGE = torch.rand(1, 3, 50, 70, generator=torch.Generator().manual_seed(0))
ODD = {
    "histoformer": lambda: Histoformer(UNetConfig(12, (2, 1, 3, 1), (3, 2, 1, 4), 2)),
    "removeweather": lambda: small_removeweather(depths=(2, 1, 3, 1), heads=(2, 1, 4, 8), tail_widths=(5, 7)),
    "row a": lambda: small_removeweather(task_blocks=False, task_generator=False, histogram=False, mixup=False),
    "row b": lambda: small_removeweather(task_generator=False, histogram=False, mixup=False),
    "row c": lambda: small_removeweather(histogram=False, mixup=False),
    "row d": lambda: small_removeweather(mixup=False),
}


@pytest.mark.parametrize("make", [*SMALL_NETWORKS.values(), *ODD.values()], ids=[*SMALL_NETWORKS, *ODD])
def test_settings_come_from_the_tensors_alone(make, tmp_path):
    network = make().eval()
    torch.save(network.state_dict(), tmp_path / "bare.pth")
    loaded = networks.load(tmp_path / "bare.pth")
    assert (type(loaded), loaded.config) == (type(network), network.config)
    assert torch.equal(loaded(IMAGE), network(IMAGE))
    # Distributed training fails on a weight that takes no part.
    loaded(IMAGE).sum().backward()
    assert [name for name, weight in loaded.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("name", SMALL_NETWORKS)
@pytest.mark.parametrize("size", [(1, 1), (9, 17), (61, 83)])
def test_any_size_comes_back_the_same(name, size):
    assert small(name)(torch.rand(1, 3, *size)).shape == (1, 3, *size)


@pytest.mark.parametrize("wrapper", [None, "params", "params_ema", "state_dict", "model", "G_A"])
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module.", "model.generator._orig_mod."])
def test_however_the_weights_are_wrapped(wrapper, prefix, tmp_path):
    network = small("compact")
    state = {prefix + key: value for key, value in network.state_dict().items()}
    torch.save({wrapper: state, "epoch": 3, "args": argparse.Namespace(lr=1)} if wrapper else state, tmp_path / "a.pth")
    safetensors.torch.save_file(state, tmp_path / "a.SafeTensors")
    for name in ("a.pth", "a.SafeTensors"):
        assert torch.equal(networks.load(tmp_path / name)(IMAGE), network(IMAGE))


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


OTHER = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3))).state_dict()
LAYOUTS = {
    "lightning": lambda state: {"state_dict": under("net.", state) | under("loss.vgg.", OTHER)},
    "beside a discriminator": lambda state: {"nets": [{"D": OTHER}, {"G": state}]},
    "beside its notes": lambda state: {**state, "best_psnr": torch.tensor(3.0), "stem.total_ops": torch.zeros(1)},
    "twice": lambda state: {"best": state, "last": dict(state)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["compact", "two-stage"])
def test_whatever_stands_beside_them(layout, name, tmp_path):
    torch.save(LAYOUTS[layout](small(name).state_dict()), tmp_path / "a.pth")
    assert torch.equal(networks.load(tmp_path / "a.pth")(IMAGE), small(name)(IMAGE))


class Settings(dict):
    """As EasyDict and Lightning's AttributeDict are."""


@pytest.mark.parametrize(("protocol", "zipped"), [(2, True), (4, True), (4, False), (5, True)])
def test_what_training_scripts_save_beside_them(protocol, zipped, tmp_path):
    notes = [
        np.float64(31.2),
        np.arange(3),
        tmp_path,
        Settings(lr=1),
        {1, 2},
        datetime.now(),
        defaultdict(list),
        b"\xff",
    ]
    notes += [torch.device("cpu"), torch.float16, torch.Size([1]), np.random.default_rng(0), torch.nn.L1Loss()]
    content = {"notes": notes, "weights": Settings(small("compact").state_dict())}
    content["weights"]["stem.bias"].note = "an attribute"
    if zipped:
        notes.append(torch.zeros(2, dtype=torch.uint16))
    torch.save(content, tmp_path / "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert torch.equal(networks.load(tmp_path / "a.pth")(IMAGE), small("compact")(IMAGE))


def test_a_module_that_was_saved_whole(tmp_path):
    torch.save({"model": small("compact")}, tmp_path / "a.pth")
    assert torch.equal(networks.load(tmp_path / "a.pth")(IMAGE), small("compact")(IMAGE))


AVERAGED = {
    "params_ema": lambda raw, mean: {"params": raw, "params_ema": mean},
    "state_dict_ema": lambda raw, mean: {"state_dict": raw, "state_dict_ema": under("module.", mean)},
    "model_ema": lambda raw, mean: raw | under("model_ema.", mean),
    "ema.ema_model": lambda raw, mean: {"model": raw, "ema": under("online_model.", raw) | under("ema_model.", mean)},
    "second": lambda raw, mean: {"first": raw, "second": under("module.", mean) | {"n_averaged": torch.tensor(9)}},
}


@pytest.mark.parametrize("key", AVERAGED)
def test_the_averaged_weights_are_preferred_and_recorded(key, tmp_path, caplog):
    plain, averaged = small("compact", 1), small("compact", 2)
    torch.save(AVERAGED[key](plain.state_dict(), averaged.state_dict()), tmp_path / "a.pth")
    with caplog.at_level("INFO"):
        checkpoint = networks.open_checkpoint(tmp_path / "a.pth")
    assert checkpoint.wrapper == key and f"averaged weights, under {key!r}" in caplog.text
    assert torch.equal(checkpoint.network(IMAGE), averaged(IMAGE))


def test_averaged_weights_that_cannot_be_used_are_not_passed_over_in_silence(tmp_path, caplog):
    network = small("compact")
    torch.save({"model": network.state_dict(), "ema": {"shadow_params": [*network.parameters()]}}, tmp_path / "a.pth")
    assert networks.open_checkpoint(tmp_path / "a.pth").wrapper == "model" and "taking the raw weights" in caplog.text


def test_two_sets_of_weights_are_named_and_one_can_be_chosen(tmp_path):
    first, second, path = small("compact", 1), small("compact", 2), tmp_path / "a#1.pth"
    torch.save({"teacher": first.state_dict(), "student": under("net.", second.state_dict())}, path)
    with pytest.raises(networks.CheckpointError, match=r"'teacher' and 'student\.net'.*--checkpoint-key"):
        networks.load(path)
    teacher, student = (networks.open_checkpoint(f"{path}#{key}") for key in ("teacher", "student"))
    assert torch.equal(student.network(IMAGE), second(IMAGE)) and teacher.identity != student.identity
    with pytest.raises(networks.CheckpointError, match="no network under 'critic'"):
        networks.load(f"{path}#critic")


def test_a_network_with_a_layer_more_than_ours_is_refused(tmp_path):
    torch.save(under("net.", small("compact").state_dict() | under("sharpen.", OTHER)), tmp_path / "a.pth")
    with pytest.raises(networks.CheckpointError, match="has tensors that it does not: sharpen"):
        networks.load(tmp_path / "a.pth")


def test_a_program_is_named_with_the_way_in(tmp_path):
    layer = torch.nn.Conv2d(3, 3, 1)
    torch.jit.trace(layer, IMAGE).save(tmp_path / "a.pt")
    torch.export.save(torch.export.export(layer, (IMAGE,)), tmp_path / "a.pt2")
    for name, way in (("a.pt", r"TorchScript.*torch\.jit\.load"), ("a.pt2", r"\.pt2 file.*torch\.export\.load")):
        with pytest.raises(networks.CheckpointError, match=way):
            networks.load(tmp_path / name)


DAMAGE = {
    "missing": lambda state, key: state.pop(key),
    "wrong shape": lambda state, key: state.update({key: torch.zeros(7, 5, 1, 1)}),
    "nan": lambda state, key: state[key].view(-1)[:1].fill_(torch.nan),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "key", ["patch_embed.proj.weight", "latent.0.attn_g.temperature", "decoder_level2.0.ffn.dwconv_5.weight"]
)
def test_a_damaged_tensor_is_named_as_its_authors_name_it(damage, key, tmp_path):
    state = torch.load(shared("checkpoints/histoformer-small.pth"))["params"]
    DAMAGE[damage](state, key)
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(networks.CheckpointError, match=rf"{key}.*Known networks: .*histoformer"):
        networks.load(tmp_path / "a.pth")


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_no_tensor_can_go_missing_unnoticed(name, tmp_path):
    state = small(name).state_dict()
    for key in list(state)[:: len(state) // 6]:
        torch.save({f"net.{other}": value for other, value in state.items() if other != key}, tmp_path / "a.pth")
        with pytest.raises(networks.CheckpointError, match=f"lacks {key}"):
            networks.load(tmp_path / "a.pth")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (torch.optim.Adam([torch.zeros(1)]).state_dict(), "optimiser's state"),
        ({"fc.weight": torch.zeros(2, 2)}, "not a known network.*fc.weight"),
        ([1, 2], "holds a list"),
    ],
)
def test_other_files_are_refused_with_the_cause(content, cause, tmp_path):
    torch.save(content, tmp_path / "a.pth")
    with pytest.raises(networks.CheckpointError, match=cause):
        networks.load(tmp_path / "a.pth")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_truncated_files(kept, tmp_path):
    torch.save(small("compact").state_dict(), tmp_path / "a.pth")
    for path in (tmp_path / "a.pth", save(small("compact"), tmp_path / "a.safetensors")):
        os.truncate(path, int(kept * path.stat().st_size))
        with pytest.raises(networks.CheckpointError, match="truncated"):
            networks.load(path)


@pytest.mark.parametrize(("protocol", "zipped"), [(2, True), (2, False), (4, True)])
@pytest.mark.parametrize("how", ["mkdir", "eval", "method", "process", "class"])
def test_a_pickles_code_never_runs(how, protocol, zipped, tmp_path):
    ran = str(tmp_path / "ran")
    calls = {
        "mkdir": (os.mkdir, (ran,)),
        "eval": (eval, (f"open({ran!r}, 'w')",)),
        "method": ((tmp_path / "ran").touch, ()),
        "process": (subprocess.Popen, (["touch", ran],)),
        "class": (logging.FileHandler, (ran,)),
    }

    class MakesAFile:
        def __reduce__(self):
            return calls[how]

    torch.save(
        {"params": MakesAFile()}, tmp_path / "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
    )
    with pytest.raises(networks.CheckpointError, match="no weights" if how == "class" else "would run code"):
        networks.load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
