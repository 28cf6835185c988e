import argparse
import os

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


@pytest.mark.parametrize("wrapper", [None, "params", "params_ema", "state_dict", "model"])
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_however_the_weights_are_wrapped(wrapper, prefix, tmp_path):
    network = small("compact")
    state = {prefix + key: value for key, value in network.state_dict().items()}
    torch.save({wrapper: state, "epoch": 3, "args": argparse.Namespace(lr=1)} if wrapper else state, tmp_path / "a.pth")
    safetensors.torch.save_file(state, tmp_path / "a.SafeTensors")
    for name in ("a.pth", "a.SafeTensors"):
        assert torch.equal(networks.load(tmp_path / name)(IMAGE), network(IMAGE))


def test_the_averaged_weights_are_preferred_and_recorded(tmp_path):
    plain, averaged = small("compact", 1), small("compact", 2)
    torch.save({"params": plain.state_dict(), "params_ema": averaged.state_dict()}, tmp_path / "a.pth")
    checkpoint = networks.open_checkpoint(tmp_path / "a.pth")
    assert checkpoint.wrapper == "params_ema"
    assert torch.equal(checkpoint.network(IMAGE), averaged(IMAGE))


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
    with pytest.raises(networks.CheckpointError, match=rf"{key}.*Known networks: removeweather, histoformer"):
        networks.load(tmp_path / "a.pth")


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_no_tensor_can_go_missing_unnoticed(name, tmp_path):
    state = small(name).state_dict()
    for key in list(state)[:: len(state) // 6]:
        torch.save({other: value for other, value in state.items() if other != key}, tmp_path / "a.pth")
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


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickles_code_never_runs(zipped, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"params": MakesAFolder()}, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(networks.CheckpointError, match="would run code"):
        networks.load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()
